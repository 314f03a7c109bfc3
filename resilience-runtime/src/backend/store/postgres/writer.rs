//! Sends batches to PostgreSQL on a few connections, and tells what a failure means for their writes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use sqlx::Postgres;
use sqlx::error::DatabaseError;
use sqlx::postgres::{PgDatabaseError, PgSeverity};
use tokio::time::timeout;

use super::batch::Statement;
use crate::backend::key_store::{STORE_WAIT, Swap};
use crate::backend::sql::{Adapter, Pooled, is_stale, silence};
use crate::backend::store::group_commit::{Answers, Batch, BatchWriter, Failure, FailureKind, Limits};
use crate::backend::store::pools::{LOCK_WAIT, Pools};

/// Its statement limits its own waits for locks.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";

/// Fewer make larger batches, and more let a write go sooner.
const MAX_CONNECTIONS: u32 = 4;

/// Without the batch function each write is a subtransaction, and more than this slow the server's snapshots.
const MAX_SUBTRANSACTIONS: usize = 64;

/// A lock timeout, a deadlock, and a cancellation, as which a lock timeout is sometimes reported.
const TRANSIENT: [&str; 3] = ["55P03", "40P01", "57014"];

/// Errors of the session and of the statement, such as a read-only server or a missing table.
const NOT_OF_A_ROW: [&str; 2] = ["25", "42"];

/// A corrupt row or index. These abort their statement, which other internal errors need not have done.
const CORRUPTION: [&str; 2] = ["XX001", "XX002"];

const NO_SUCH_FUNCTION: &str = "42883";

#[derive(Debug)]
pub(super) struct Writer {
    pools: Arc<Pools<Postgres>>,
    has_function: AtomicBool,
    /// What a request read at that level could make the application's transactions fail.
    defaults_to_serializable: bool,
}

/// How many of the store's connections are for writes.
pub(super) fn connections(pools: &Pools<Postgres>) -> u32 {
    (pools.own.options().get_max_connections() / 2).clamp(1, MAX_CONNECTIONS)
}

impl Writer {
    pub(super) fn new(pools: Arc<Pools<Postgres>>, has_function: bool, defaults_to_serializable: bool) -> Self {
        Self { pools, has_function: has_function.into(), defaults_to_serializable }
    }

    /// A statement by itself takes one round trip, at the database's default level. Above `READ COMMITTED` it fails
    /// if it meets a row that is newer than its snapshot, and then runs again at that level.
    async fn commit(
        &self,
        session: &mut Pooled<Postgres>,
        statement: &Statement<'_>,
    ) -> sqlx::Result<Vec<Result<Swap, Failure>>> {
        if !self.defaults_to_serializable {
            let answers = statement.send(session.connection()).await;
            session.is_suspect = answers.is_err();
            if !answers.as_ref().is_err_and(is_stale) {
                return answers;
            }
        }
        session.begin(Some(BEGIN)).await?;
        let answers = statement.send(session.connection()).await?;
        session.commit().await.map_err(|error| error.cause)?;
        Ok(answers)
    }

    fn failure(&self, error: sqlx::Error, statement: &Statement<'_>) -> Failure {
        let code = error.as_database_error().and_then(DatabaseError::code).unwrap_or_default().into_owned();
        let kind = if CORRUPTION.contains(&&*code) && is_error_only(&error) {
            FailureKind::Rejected
        } else if !Postgres::is_refusal(&error) {
            FailureKind::InDoubt
        } else if TRANSIENT.contains(&&*code) {
            FailureKind::Locked
        } else if code == NO_SUCH_FUNCTION && statement.has_function {
            // The address now leads to a database without it.
            self.has_function.store(false, Relaxed);
            FailureKind::Rejected
        } else if NOT_OF_A_ROW.iter().any(|class| code.starts_with(class)) {
            FailureKind::Unwritten
        } else {
            FailureKind::Rejected
        };
        kind.because(error)
    }
}

/// A `FATAL` or a `PANIC` can come after the commit.
fn is_error_only(error: &sqlx::Error) -> bool {
    let error = error.as_database_error().and_then(|error| error.try_downcast_ref::<PgDatabaseError>());
    error.is_some_and(|error| error.severity() == PgSeverity::Error)
}

impl BatchWriter for Writer {
    type Session = Pooled<Postgres>;

    fn limits(&self) -> Limits {
        let rows = if self.has_function.load(Relaxed) { Limits::MAX_ROWS } else { MAX_SUBTRANSACTIONS };
        Limits { workers: connections(&self.pools), rows }
    }

    async fn open(&self) -> sqlx::Result<Pooled<Postgres>> {
        self.pools.session(LOCK_WAIT).await
    }

    async fn write(&self, mut session: Pooled<Postgres>, batch: &Batch) -> (Answers, Option<Pooled<Postgres>>) {
        let statement = Statement { batch, has_function: self.has_function.load(Relaxed) };
        // Not `within`: this can start on a caller's thread, whose shared timer belongs to another runtime.
        match timeout(STORE_WAIT, self.commit(&mut session, &statement)).await.ok() {
            Some(Ok(answers)) => (Ok(answers), Some(session)),
            // The connection is checked on its way back to the pool.
            Some(Err(error)) => (Err(self.failure(error, &statement)), None),
            None => {
                session.close();
                (Err(FailureKind::InDoubt.because(silence(STORE_WAIT))), None)
            }
        }
    }

    fn may_keep(&self, session: &Pooled<Postgres>) -> bool {
        self.pools.can_spare(session)
    }
}
