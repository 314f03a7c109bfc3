//! Statements, rows and errors in sea-orm's terms.

use std::sync::Arc;

use sea_orm::{
    ConnAcquireErr, ConnectionTrait, DatabaseTransaction, DbBackend, DbErr, QueryResult, RuntimeErr, Statement, Value,
};
use sqlx::postgres::{PgDatabaseError, PgRow, PgSeverity};

use crate::backend::sql::driver::Driver;
use crate::backend::sql::error::{SqlError, SqlErrorKind, SqlResult};
use crate::backend::sql::value::{Param, Row, Rows};

pub(super) async fn query(on: &DatabaseTransaction, sql: &str, params: &[Param<'_>]) -> SqlResult<Rows> {
    let rows = on.query_all_raw(statement(sql, params)?).await?;
    Ok(rows.into_iter().map(|row| Box::new(row) as Box<dyn Row>).collect())
}

pub(super) async fn execute(on: &DatabaseTransaction, sql: &str, params: &[Param<'_>]) -> SqlResult<u64> {
    Ok(on.execute_raw(statement(sql, params)?).await?.rows_affected())
}

fn statement(sql: &str, params: &[Param<'_>]) -> SqlResult<Statement> {
    let value = |param: &Param<'_>| match *param {
        Param::Number(number) => Ok(Value::from(number)),
        Param::Flag(flag) => Ok(flag.into()),
        Param::Text(text) => Ok(text.map(str::to_owned).into()),
        Param::Bytes(bytes) => Ok(bytes.map(<[u8]>::to_vec).into()),
        Param::Numbers(_) | Param::Flags(_) | Param::BytesList(_) => {
            Err(SqlError::refused("a body's connection takes no lists"))
        }
    };
    let values = params.iter().map(value).collect::<SqlResult<Vec<_>>>()?;
    Ok(Statement::from_sql_and_values(DbBackend::Postgres, sql, values))
}

fn pg_row(row: &QueryResult) -> SqlResult<&PgRow> {
    row.try_as_pg_row().ok_or_else(|| SqlError::new(SqlErrorKind::Unreadable, "the row is not PostgreSQL's"))
}

impl Row for QueryResult {
    fn number(&self, column: usize) -> SqlResult<Option<i64>> {
        pg_row(self)?.number(column)
    }

    fn text(&self, column: usize) -> SqlResult<Option<&str>> {
        pg_row(self)?.text(column)
    }

    fn bytes(&self, column: usize) -> SqlResult<Option<&[u8]>> {
        pg_row(self)?.bytes(column)
    }
}

impl From<DbErr> for SqlError {
    fn from(error: DbErr) -> Self {
        let kind = match &error {
            DbErr::Conn(RuntimeErr::SqlxError(cause))
            | DbErr::Exec(RuntimeErr::SqlxError(cause))
            | DbErr::Query(RuntimeErr::SqlxError(cause)) => {
                if let Some(answer) = cause.as_database_error().and_then(|it| it.try_downcast_ref::<PgDatabaseError>())
                {
                    return Self::of_postgres(answer.code(), answer.severity() != PgSeverity::Error, error.clone());
                }
                SqlErrorKind::InDoubt
            }
            DbErr::ConnectionAcquire(ConnAcquireErr::Timeout) => SqlErrorKind::PoolTimedOut,
            DbErr::ConnectionAcquire(ConnAcquireErr::ConnectionClosed) => SqlErrorKind::PoolClosed,
            _ => SqlErrorKind::InDoubt,
        };
        Self::new(kind, error)
    }
}

/// The error that sea-orm gave, or else the one that it would make of sqlx's.
pub(super) fn db_error(error: SqlError) -> DbErr {
    match error.cause.downcast_ref::<DbErr>() {
        Some(error) => error.clone(),
        None => DbErr::Query(RuntimeErr::SqlxError(Arc::new(sqlx::Postgres::error(error)))),
    }
}
