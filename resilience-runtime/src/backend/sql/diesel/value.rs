//! Statements and rows in diesel's terms.

use diesel::QueryResult;
use diesel::pg::Pg;
use diesel::query_builder::{AstPass, Query, QueryFragment, QueryId};
use diesel::row::Field;
use diesel::sql_types::{Array, BigInt, Binary, Bool, Nullable, Text, Untyped};
use diesel_async::{AsyncConnectionCore, AsyncPgConnection};
use futures_util::TryStreamExt;

use crate::backend::sql::driver::Reply;
use crate::backend::sql::error::{SqlError, SqlErrorKind, SqlResult};
use crate::backend::sql::value::{Param, Row, Rows};

/// diesel's own `sql_query` is prepared anew each time, which doubles its round trips.
pub(super) struct Statement<'a> {
    sql: &'a str,
    params: &'a [Param<'a>],
    is_cached: bool,
}

impl<'a> Statement<'a> {
    pub(super) fn cached(sql: &'static str, params: &'a [Param<'a>]) -> Self {
        Self { sql, params, is_cached: true }
    }

    pub(super) fn once(sql: &'a str) -> Self {
        Self { sql, params: &[], is_cached: false }
    }

    pub(super) fn execute(self, on: &'a mut AsyncPgConnection) -> Reply<'a, u64> {
        let changed = on.execute_returning_count(self);
        Box::pin(async move { Ok(changed.await? as u64) })
    }

    pub(super) fn query(self, on: &'a mut AsyncPgConnection) -> Reply<'a, Rows> {
        let rows = on.load(self);
        Box::pin(async move { Ok(rows.await?.map_ok(|row| Columns::copy(&row)).try_collect().await?) })
    }
}

impl QueryFragment<Pg> for Statement<'_> {
    fn walk_ast<'b>(&'b self, mut out: AstPass<'_, 'b, Pg>) -> QueryResult<()> {
        if !self.is_cached {
            out.unsafe_to_cache_prepared();
        }
        out.push_sql(self.sql);
        // diesel writes a placeholder for each parameter, and the text has its own already. So those go into a comment.
        out.push_sql("\n-- ");
        self.params.iter().try_for_each(|param| match param {
            Param::Number(number) => out.push_bind_param::<BigInt, _>(number),
            Param::Flag(flag) => out.push_bind_param::<Bool, _>(flag),
            Param::Text(text) => out.push_bind_param::<Nullable<Text>, _>(text),
            Param::Bytes(bytes) => out.push_bind_param::<Nullable<Binary>, _>(bytes),
            Param::Numbers(numbers) => out.push_bind_param::<Array<BigInt>, _>(numbers),
            Param::Flags(flags) => out.push_bind_param::<Array<Bool>, _>(flags),
            Param::BytesList(list) => out.push_bind_param::<Array<Nullable<Binary>>, _>(list),
        })
    }
}

/// The cache goes by the text.
impl QueryId for Statement<'_> {
    type QueryId = ();
    const HAS_STATIC_QUERY_ID: bool = false;
}

impl Query for Statement<'_> {
    type SqlType = Untyped;
}

/// A row's values in PostgreSQL's binary format. diesel lends one only for as long as its field lives.
struct Columns(Vec<Option<Vec<u8>>>);

impl Columns {
    fn copy<'a>(row: &impl diesel::row::Row<'a, Pg>) -> Box<dyn Row> {
        let value = |column: usize| Some(row.get(column)?.value()?.as_bytes().to_vec());
        Box::new(Self((0..row.field_count()).map(value).collect()))
    }
}

fn unreadable(cause: impl std::error::Error + Send + Sync + 'static) -> SqlError {
    SqlError::new(SqlErrorKind::Unreadable, cause)
}

impl Row for Columns {
    fn number(&self, column: usize) -> SqlResult<Option<i64>> {
        self.bytes(column)?.map(|bytes| bytes.try_into().map(i64::from_be_bytes)).transpose().map_err(unreadable)
    }

    fn text(&self, column: usize) -> SqlResult<Option<&str>> {
        self.bytes(column)?.map(str::from_utf8).transpose().map_err(unreadable)
    }

    fn bytes(&self, column: usize) -> SqlResult<Option<&[u8]>> {
        self.0.get(column).map(Option::as_deref).ok_or_else(|| unreadable(diesel::result::UnexpectedEndOfRow))
    }
}
