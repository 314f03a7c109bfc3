//! Parameters and rows in tokio-postgres's terms.

use tokio_postgres::SimpleQueryRow;
use tokio_postgres::types::{ToSql, Type};

use super::error::TokioPostgresError;
use crate::backend::sql::error::{SqlError, SqlErrorKind, SqlResult};
use crate::backend::sql::value::{Param, Row};

pub(super) fn bind<'a>(param: &'a Param<'a>) -> (&'a (dyn ToSql + Sync), Type) {
    match param {
        Param::Number(number) => (number, Type::INT8),
        Param::Flag(flag) => (flag, Type::BOOL),
        Param::Text(text) => (text, Type::TEXT),
        Param::Bytes(bytes) => (bytes, Type::BYTEA),
        Param::Numbers(numbers) => (numbers, Type::INT8_ARRAY),
        Param::Flags(flags) => (flags, Type::BOOL_ARRAY),
        Param::BytesList(list) => (list, Type::BYTEA_ARRAY),
    }
}

fn unreadable(error: tokio_postgres::Error) -> SqlError {
    SqlError::new(SqlErrorKind::Unreadable, TokioPostgresError::Query(error))
}

impl Row for tokio_postgres::Row {
    fn number(&self, column: usize) -> SqlResult<Option<i64>> {
        self.try_get(column).map_err(unreadable)
    }

    fn text(&self, column: usize) -> SqlResult<Option<&str>> {
        self.try_get(column).map_err(unreadable)
    }

    fn bytes(&self, column: usize) -> SqlResult<Option<&[u8]>> {
        self.try_get(column).map_err(unreadable)
    }
}

/// A script's rows come as text.
impl Row for SimpleQueryRow {
    fn number(&self, column: usize) -> SqlResult<Option<i64>> {
        self.text(column)?.map(str::parse).transpose().map_err(|error| SqlError::new(SqlErrorKind::Unreadable, error))
    }

    fn text(&self, column: usize) -> SqlResult<Option<&str>> {
        self.try_get(column).map_err(unreadable)
    }

    fn bytes(&self, _column: usize) -> SqlResult<Option<&[u8]>> {
        Err(SqlError::new(SqlErrorKind::Unreadable, "a script's rows have no bytes"))
    }
}
