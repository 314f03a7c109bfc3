//! What a database's error, or its silence, means.

use std::io;
use std::time::Duration;

use super::dialect::Dialect;
use crate::util::timer::within;

const STALE_SNAPSHOT: &str = "40001";
const ABORTED: &str = "25P02";

pub(crate) struct CommitError {
    pub(crate) cause: sqlx::Error,
    /// False only if the database said that it did not commit.
    pub(crate) may_have_committed: bool,
}

impl CommitError {
    pub(super) fn of<DB: Dialect>(cause: sqlx::Error) -> Self {
        Self { may_have_committed: !DB::is_refusal(&cause), cause }
    }
}

/// sqlx itself waits for ever on a connection that has gone silent.
pub(crate) async fn bounded<T>(limit: Duration, work: impl Future<Output = sqlx::Result<T>>) -> sqlx::Result<T> {
    within(limit, Box::pin(work)).await.ok_or_else(|| silence(limit))?
}

pub(crate) fn silence(limit: Duration) -> sqlx::Error {
    io::Error::new(io::ErrorKind::TimedOut, format!("the database gave no answer within {limit:?}")).into()
}

/// Whether this is a wait for other writers that ran out.
pub(crate) fn stayed_busy(error: &sqlx::Error) -> bool {
    matches!(error, sqlx::Error::Io(error) if error.kind() == io::ErrorKind::ResourceBusy)
}

#[cfg(feature = "postgres")]
pub(crate) fn locked() -> sqlx::Error {
    io::Error::new(io::ErrorKind::ResourceBusy, "another transaction holds a lock on the record or its table").into()
}

/// Whether another transaction has committed a change that this one, at its isolation level, may not see.
pub(crate) fn is_stale(error: &sqlx::Error) -> bool {
    has_code(error, STALE_SNAPSHOT)
}

/// Whether the transaction is open, and an earlier statement of it has failed.
pub(super) fn is_aborted(error: &sqlx::Error) -> bool {
    has_code(error, ABORTED)
}

pub(super) fn has_code(error: &sqlx::Error, code: &str) -> bool {
    error.as_database_error().is_some_and(|error| error.code().as_deref() == Some(code))
}
