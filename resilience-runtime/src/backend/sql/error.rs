//! What a database's error, or its silence, means. Drivers only hand over its code, so this is decided once.

use std::error::Error as StdError;
use std::time::Duration;
use std::{fmt, io};

use crate::backend::key_store::StoreError;
use crate::util::timer::within;

/// SQLSTATEs that do not say what became of a commit: those of the connection or a pooler, of the system and of the
/// server's own workings, "completion unknown", and those of a transaction that had ended already.
const INCONCLUSIVE: [&str; 6] = ["08", "58", "XX", "40003", "25P01", "3B001"];

/// SQLite's busy, locked, read-only, full and constraint. After an I/O error, a commit may yet be found in the log.
const SQLITE_REFUSALS: [u8; 5] = [5, 6, 8, 13, 19];

type Cause = Box<dyn StdError + Send + Sync>;

/// What a request gives.
pub type SqlResult<T> = Result<T, SqlError>;

/// A driver's error, and what it means.
#[derive(Debug)]
pub struct SqlError {
    pub(crate) kind: SqlErrorKind,
    /// The SQLSTATE, or SQLite's primary result code. `None` if the error is not the database's answer.
    pub(crate) code: Option<String>,
    pub(crate) cause: Cause,
}

/// What became of a statement that failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SqlErrorKind {
    /// It gave up waiting for another transaction's lock.
    Locked,
    /// Another transaction has committed a change that this one, at its isolation level, may not see.
    Stale,
    /// The transaction is open, and an earlier statement of it has failed.
    Aborted,
    /// It had no effect, for another reason.
    Refused,
    /// It ran, and a row of its answer cannot be read.
    Unreadable,
    /// The pool gave no connection in time.
    PoolTimedOut,
    /// The pool will never give a connection again.
    PoolClosed,
    /// It may have had its effect.
    InDoubt,
}

impl SqlError {
    /// An error that is not the database's answer.
    pub fn new(kind: SqlErrorKind, cause: impl Into<Cause>) -> Self {
        Self { kind, code: None, cause: cause.into() }
    }

    /// PostgreSQL's answer. `is_fatal` is for a severity above `ERROR`, which can come after the commit, as when the
    /// server stops while it waits for a standby.
    pub fn of_postgres(sqlstate: &str, is_fatal: bool, cause: impl Into<Cause>) -> Self {
        let kind = match sqlstate {
            _ if is_fatal => SqlErrorKind::InDoubt,
            "55P03" => SqlErrorKind::Locked,
            "40001" => SqlErrorKind::Stale,
            "25P02" => SqlErrorKind::Aborted,
            // A corrupt row or index aborts its statement, which other internal errors need not have done.
            "XX001" | "XX002" => SqlErrorKind::Refused,
            _ if INCONCLUSIVE.iter().any(|prefix| sqlstate.starts_with(prefix)) => SqlErrorKind::InDoubt,
            _ => SqlErrorKind::Refused,
        };
        Self { kind, code: Some(sqlstate.to_owned()), cause: cause.into() }
    }

    /// SQLite's answer.
    pub fn of_sqlite(extended_code: u32, cause: impl Into<Cause>) -> Self {
        let [primary, ..] = extended_code.to_le_bytes();
        let kind = match extended_code {
            // Not the other busy codes, which say that the transaction can no longer write.
            5 => SqlErrorKind::Locked,
            _ if SQLITE_REFUSALS.contains(&primary) => SqlErrorKind::Refused,
            _ => SqlErrorKind::InDoubt,
        };
        Self { kind, code: Some(primary.to_string()), cause: cause.into() }
    }

    /// What became of the statement.
    #[must_use]
    pub fn kind(&self) -> SqlErrorKind {
        self.kind
    }

    /// The error that this was made from.
    #[must_use]
    pub fn into_cause(self) -> Box<dyn StdError + Send + Sync> {
        self.cause
    }

    pub(crate) fn refused(reason: impl Into<Cause>) -> Self {
        Self::new(SqlErrorKind::Refused, reason)
    }

    pub(crate) fn locked(reason: &str) -> Self {
        Self::new(SqlErrorKind::Locked, io::Error::new(io::ErrorKind::ResourceBusy, reason))
    }

    pub(crate) fn pool_timed_out() -> Self {
        Self::new(SqlErrorKind::PoolTimedOut, "pool timed out while waiting for an open connection")
    }

    pub(crate) fn silence(limit: Duration) -> Self {
        let reason = format!("the database gave no answer within {limit:?}");
        Self::new(SqlErrorKind::InDoubt, io::Error::new(io::ErrorKind::TimedOut, reason))
    }

    pub(crate) fn may_have_written(&self) -> bool {
        matches!(self.kind, SqlErrorKind::InDoubt | SqlErrorKind::Unreadable)
    }

    /// Whether the database sent this error, so that the connection still works.
    pub(crate) fn is_answer(&self) -> bool {
        self.code.is_some()
    }

    pub(crate) fn has_code(&self, codes: &[&str]) -> bool {
        self.code.as_deref().is_some_and(|code| codes.contains(&code))
    }
}

impl fmt::Display for SqlError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cause.fmt(f)
    }
}

/// Gives the driver's own error, so that an application finds it among an error's sources.
impl From<SqlError> for Cause {
    fn from(error: SqlError) -> Self {
        error.cause
    }
}

impl From<SqlError> for StoreError {
    fn from(error: SqlError) -> Self {
        if error.may_have_written() { Self::new(error) } else { Self::unwritten(error) }
    }
}

/// Client libraries wait for ever on a connection that has gone silent.
pub(crate) async fn bounded<T>(limit: Duration, work: impl Future<Output = SqlResult<T>>) -> SqlResult<T> {
    within(limit, Box::pin(work)).await.ok_or_else(|| SqlError::silence(limit))?
}
