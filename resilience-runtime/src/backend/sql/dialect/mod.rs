//! What each database does its own way, written against [`Connection`](super::Connection).

mod operations;
mod postgres;
mod sqlite;

pub(crate) use self::operations::{Claim, Dialect, LockWait, RowSwap};
pub(crate) use self::postgres::swap_answer;
use super::driver::Database;

impl Database {
    pub(crate) fn dialect(self) -> &'static dyn Dialect {
        match self {
            Self::Postgres => &postgres::Postgres,
            Self::Sqlite => &sqlite::Sqlite,
        }
    }
}
