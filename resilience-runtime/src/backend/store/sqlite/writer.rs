//! Writes a batch to SQLite, which has one writer: the writes share its lock and one sync.

use std::sync::Arc;
use std::time::Duration;

use sqlx::{AssertSqlSafe, SqlSafeStr, Sqlite, query_as};
use tokio::time::{Instant, sleep};

use crate::backend::key_store::{BatchLimits, Fault, LOCK_WAIT, Reply, StoreError, SwapRequest};
use crate::backend::scheduler::{Answers, Batch, BatchWriter};
use crate::backend::sql::sqlite::{BUSY, result_code};
use crate::backend::sql::{Adapter, CommitError, LockWait, Pooled, write_permit};
use crate::backend::store::pools::Pools;

pub(super) const LIMITS: BatchLimits = BatchLimits { writes: 256, in_flight: 1 };

const SETTINGS: &str = "SELECT timeout, fullfsync, synchronous = 2
    FROM pragma_busy_timeout, pragma_fullfsync, pragma_synchronous";
const BETWEEN_TRIES: Duration = Duration::from_millis(1);

/// "Corrupt", "too big" and "constraint", which one write can cause.
const REJECTIONS: [u8; 3] = [11, 18, 19];

#[derive(Debug)]
pub(super) struct Writer {
    pub(super) pools: Arc<Pools<Sqlite>>,
}

impl BatchWriter for Writer {
    fn write<'a>(&'a self, batch: &'a mut Batch) -> Reply<'a, Answers> {
        Box::pin(async move { commit(self.begin().await?, batch.take()).await })
    }
}

impl Writer {
    /// SQLite's busy handler soon tries only ten times a second, and would seldom find a gap between the
    /// application's transactions. So each of its waits is cut short, and the connection's own timeout is put back.
    async fn begin(&self) -> sqlx::Result<Pooled<Sqlite>> {
        let give_up = Instant::now() + LOCK_WAIT;
        let permit = write_permit(&self.pools.own, LOCK_WAIT).await?;
        let mut session = self.pools.session(give_up - Instant::now()).await?;
        session.permit = permit;
        let (timeout, syncs_fully, has_default_sync): (i64, bool, bool) =
            query_as(SETTINGS).fetch_one(session.connection()).await?;
        if !syncs_fully {
            // On macOS a plain sync leaves the data in the drive's cache.
            Sqlite::run(session.connection(), "PRAGMA fullfsync = ON").await?;
        }
        if has_default_sync {
            // Without WAL, the default of FULL does not sync the removal of the journal, so a power failure can
            // roll the last commit back. With WAL the two levels are the same.
            Sqlite::run(session.connection(), "PRAGMA synchronous = EXTRA").await?;
        }
        let restore = format!("PRAGMA busy_timeout = {timeout}");
        loop {
            let begin = AssertSqlSafe(format!("PRAGMA busy_timeout = 3; BEGIN IMMEDIATE; {restore}"));
            match session.begin_with(Some(begin.into_sql_str())).await {
                Ok(()) => return Ok(session),
                Err(error) if result_code(&error) == Some(BUSY) && Instant::now() < give_up => {
                    sleep(BETWEEN_TRIES).await;
                }
                Err(error) => {
                    Sqlite::run(session.connection(), AssertSqlSafe(restore)).await?;
                    return Err(error);
                }
            }
        }
    }
}

async fn commit(mut session: Pooled<Sqlite>, requests: Vec<SwapRequest<'_>>) -> Result<Answers, StoreError> {
    let mut answers = Vec::with_capacity(requests.len());
    for SwapRequest { id, expected, write } in requests {
        match Sqlite::swap(session.connection(), id, expected, write, LockWait::OF_STORE).await {
            Ok(swap) => answers.push(Ok(swap)),
            // The row that was in the way is damaged.
            Err(error @ (sqlx::Error::Decode(_) | sqlx::Error::ColumnDecode { .. })) => {
                answers.push(Err(StoreError::unwritten(error)));
            }
            Err(error) => return Err(unwritten(error)),
        }
    }
    session.commit().await.map_err(
        |CommitError { cause, may_have_committed }| {
            if may_have_committed { StoreError::new(cause) } else { unwritten(cause) }
        },
    )?;
    session.release().await;
    Ok(answers)
}

fn unwritten(error: sqlx::Error) -> StoreError {
    let is_rejection = result_code(&error).is_some_and(|code| REJECTIONS.contains(&code));
    StoreError::of(if is_rejection { Fault::Rejected } else { Fault::Unwritten }, error)
}
