//! Runs the outbox's statements. sqlx binds and decodes only for a known database, so a macro writes this for each.

use sqlx::{Arguments, AssertSqlSafe, FromRow, Row as _, query_as_with, query_with};
use uuid::Uuid;

use super::statements::{self, Statements};
use crate::backend::sql::{Dialect, Reply};

/// The text of one of the [`Statements`].
type Sql = &'static str;

#[doc(hidden)]
#[derive(Clone, Copy)]
pub enum Param<'a> {
    Number(i64),
    Text(Option<&'a str>),
    Bytes(&'a [u8]),
    Ids(&'a [Uuid]),
    Numbers(&'a [i64]),
}

impl Param<'_> {
    pub(super) fn count(count: usize) -> Self {
        Self::Number(count.try_into().unwrap_or(i64::MAX))
    }
}

#[doc(hidden)]
pub struct Row {
    pub(super) id: Uuid,
    pub(super) format: i64,
    pub(super) topic: String,
    pub(super) stream: Option<String>,
    pub(super) payload: Vec<u8>,
    pub(super) enqueued_at: i64,
    pub(super) attempts: i64,
    pub(super) last_error: Option<String>,
}

/// What a claim did to a message.
#[doc(hidden)]
pub enum Change {
    Loaded(Row),
    /// It was too large to come with the claim.
    Leased(Uuid),
    /// With the lease that it was published under.
    Deleted(Uuid, i64),
}

/// A database that can hold an outbox: `sqlx::Sqlite` or `sqlx::Postgres`.
///
/// ```
/// use resilience::outbox::{Database, Outbox};
///
/// async fn open<DB: Database>(url: &str) -> Result<Outbox<DB>, Box<dyn std::error::Error>> {
///     Ok(Outbox::from_pool(sqlx::Pool::connect(url).await?).await?)
/// }
/// ```
pub trait Database: Dialect {
    #[doc(hidden)]
    const OUTBOX: Statements;

    /// Tells how many rows changed.
    #[doc(hidden)]
    fn change<'a>(on: &'a mut Self::Connection, sql: Sql, params: &[Param<'_>]) -> Reply<'a, u64>;

    #[doc(hidden)]
    fn leases<'a>(on: &'a mut Self::Connection, sql: Sql, params: &[Param<'_>]) -> Reply<'a, Vec<(Uuid, i64)>>;

    #[doc(hidden)]
    fn claim<'a>(on: &'a mut Self::Connection, sql: Sql, params: &[Param<'_>]) -> Reply<'a, Vec<Change>>;

    #[doc(hidden)]
    fn numbers<'a>(on: &'a mut Self::Connection, sql: Sql, params: &[Param<'_>]) -> Reply<'a, Vec<i64>>;

    #[doc(hidden)]
    fn topics<'a>(on: &'a mut Self::Connection, sql: Sql, params: &[Param<'_>]) -> Reply<'a, Vec<(Uuid, String)>>;

    #[doc(hidden)]
    fn rows<'a>(on: &'a mut Self::Connection, sql: Sql, params: &[Param<'_>]) -> Reply<'a, Vec<Row>>;

    /// Its numbers go into the text, so that it and its planner settings are one request.
    #[doc(hidden)]
    fn peek(on: &mut Self::Connection, after: i64, limit: usize) -> Reply<'_, Vec<i64>>;

    /// All rows, the dead ones, and the age of the oldest of the others.
    #[doc(hidden)]
    fn counts(on: &mut Self::Connection) -> Reply<'_, (i64, i64, Option<i64>)>;
}

macro_rules! database {
    ($database:ty, $statements:expr, $ids:expr, $numbers:expr) => {
        const _: () = {
            type Connection = <$database as sqlx::Database>::Connection;

            fn bind(params: &[Param<'_>]) -> sqlx::Result<<$database as sqlx::Database>::Arguments> {
                let mut arguments = <$database as sqlx::Database>::Arguments::default();
                for param in params {
                    match *param {
                        Param::Number(number) => arguments.add(number),
                        Param::Text(text) => arguments.add(text),
                        Param::Bytes(bytes) => arguments.add(bytes),
                        Param::Ids(ids) => arguments.add($ids(ids)),
                        Param::Numbers(numbers) => arguments.add($numbers(numbers)),
                    }
                    .map_err(sqlx::Error::Encode)?;
                }
                Ok(arguments)
            }

            async fn fetch<C: for<'r> FromRow<'r, <$database as sqlx::Database>::Row> + Send + Unpin, T>(
                on: &mut Connection,
                sql: Sql,
                arguments: sqlx::Result<<$database as sqlx::Database>::Arguments>,
                convert: fn(C) -> sqlx::Result<T>,
            ) -> sqlx::Result<Vec<T>> {
                let rows = query_as_with(sql, arguments?).fetch_all(on).await?;
                rows.into_iter().map(convert).collect()
            }

            impl Database for $database {
                const OUTBOX: Statements = $statements;

                fn change<'a>(on: &'a mut Connection, sql: Sql, params: &[Param<'_>]) -> Reply<'a, u64> {
                    let arguments = bind(params);
                    Box::pin(async move { Ok(query_with(sql, arguments?).execute(on).await?.rows_affected()) })
                }

                fn leases<'a>(on: &'a mut Connection, sql: Sql, params: &[Param<'_>]) -> Reply<'a, Vec<(Uuid, i64)>> {
                    Box::pin(fetch(on, sql, bind(params), |(id, lease)| Ok((uuid(id)?, lease))))
                }

                fn claim<'a>(on: &'a mut Connection, sql: Sql, params: &[Param<'_>]) -> Reply<'a, Vec<Change>> {
                    Box::pin(fetch(on, sql, bind(params), change))
                }

                fn numbers<'a>(on: &'a mut Connection, sql: Sql, params: &[Param<'_>]) -> Reply<'a, Vec<i64>> {
                    Box::pin(fetch(on, sql, bind(params), |(number,)| Ok(number)))
                }

                fn topics<'a>(
                    on: &'a mut Connection,
                    sql: Sql,
                    params: &[Param<'_>],
                ) -> Reply<'a, Vec<(Uuid, String)>> {
                    Box::pin(fetch(on, sql, bind(params), |(id, topic)| Ok((uuid(id)?, topic))))
                }

                fn rows<'a>(on: &'a mut Connection, sql: Sql, params: &[Param<'_>]) -> Reply<'a, Vec<Row>> {
                    Box::pin(fetch(on, sql, bind(params), row))
                }

                fn peek(on: &mut Connection, after: i64, limit: usize) -> Reply<'_, Vec<i64>> {
                    let sql = Self::OUTBOX.peek.replace("$1", &after.to_string()).replace("$2", &limit.to_string());
                    let peek = sqlx::raw_sql(AssertSqlSafe(sql));
                    Box::pin(async move { peek.fetch_all(on).await?.iter().map(|row| row.try_get(0)).collect() })
                }

                fn counts(on: &mut Connection) -> Reply<'_, (i64, i64, Option<i64>)> {
                    Box::pin(sqlx::query_as(Self::OUTBOX.counts).fetch_one(on))
                }
            }
        };
    };
}

#[cfg(feature = "sqlite")]
database!(sqlx::Sqlite, statements::SQLITE, json_array, json_numbers);
#[cfg(feature = "postgres")]
database!(sqlx::Postgres, statements::POSTGRES, bytea_array, std::convert::identity);

#[cfg(feature = "sqlite")]
fn json_array(ids: &[Uuid]) -> String {
    let quoted: Vec<_> = ids.iter().map(|id| format!("\"{}\"", id.simple())).collect();
    format!("[{}]", quoted.join(","))
}

#[cfg(feature = "sqlite")]
fn json_numbers(numbers: &[i64]) -> String {
    format!("[{}]", numbers.iter().map(i64::to_string).collect::<Vec<_>>().join(","))
}

#[cfg(feature = "postgres")]
fn bytea_array(ids: &[Uuid]) -> Vec<[u8; 16]> {
    ids.iter().map(|id| id.into_bytes()).collect()
}

fn uuid(bytes: Vec<u8>) -> sqlx::Result<Uuid> {
    Uuid::try_from(bytes).map_err(|error| sqlx::Error::Decode(error.into()))
}

type Columns = (Vec<u8>, i64, String, Option<String>, Vec<u8>, i64, i64, Option<String>);

fn row((id, format, topic, stream, payload, enqueued_at, attempts, last_error): Columns) -> sqlx::Result<Row> {
    Ok(Row { id: uuid(id)?, format, topic, stream, payload, enqueued_at, attempts, last_error })
}

type ChangeColumns = (Vec<u8>, i64, Option<i64>, Option<String>, Option<String>, Option<Vec<u8>>, i64, i64);

/// A deleted message has no format.
fn change((id, lease, format, topic, stream, payload, enqueued_at, attempts): ChangeColumns) -> sqlx::Result<Change> {
    match (format, topic.zip(payload)) {
        (Some(format), Some((topic, payload))) => {
            row((id, format, topic, stream, payload, enqueued_at, attempts, None)).map(Change::Loaded)
        }
        (Some(_), None) => uuid(id).map(Change::Leased),
        (None, _) => Ok(Change::Deleted(uuid(id)?, lease)),
    }
}
