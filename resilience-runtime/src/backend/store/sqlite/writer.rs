//! Writes a batch to SQLite, which has one writer: the writes share its lock and one sync.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::backend::key_store::{BatchLimits, Fault, LOCK_WAIT, Reply, StoreError, SwapRequest};
use crate::backend::scheduler::{Answers, Batch, BatchWriter};
use crate::backend::sql::{LockWait, RowSwap, Session, SqlError, SqlErrorKind, SqlResult};
use crate::backend::store::pools::Pools;

pub(super) const LIMITS: BatchLimits = BatchLimits { writes: 256, in_flight: 1 };

const SETTINGS: &str =
    "SELECT timeout, fullfsync, synchronous FROM pragma_busy_timeout, pragma_fullfsync, pragma_synchronous";
const SYNCHRONOUS_FULL: i64 = 2;
const BETWEEN_TRIES: Duration = Duration::from_millis(1);

/// "Corrupt", "too big" and "constraint", which one write can cause.
const REJECTIONS: [&str; 3] = ["11", "18", "19"];

pub(super) const BUSY: &str = "5";

pub(super) struct Writer {
    pub(super) pools: Arc<Pools>,
}

impl BatchWriter for Writer {
    fn write<'a>(&'a self, batch: &'a mut Batch) -> Reply<'a, Answers> {
        Box::pin(async move { self.commit(self.begin().await?, batch.take()).await })
    }
}

impl Writer {
    /// SQLite's busy handler soon tries only ten times a second, and would seldom find a gap between the
    /// application's transactions. So each of its waits is cut short, and the connection's own timeout is put back.
    async fn begin(&self) -> SqlResult<Session> {
        let give_up = Instant::now() + LOCK_WAIT;
        let permit = self.pools.first.write_permit(LOCK_WAIT).await?;
        let mut session = self.pools.session(give_up - Instant::now()).await?;
        session.state.permit = permit;
        let settings = session.connection().query(SETTINGS, &[]).await?.swap_remove(0);
        let [timeout, fullfsync, synchronous]: [i64; 3] = [settings.get(0)?, settings.get(1)?, settings.get(2)?];
        if fullfsync == 0 {
            // On macOS a plain sync leaves the data in the drive's cache.
            session.connection().script("PRAGMA fullfsync = ON").await?;
        }
        if synchronous == SYNCHRONOUS_FULL {
            // Without WAL, the default of FULL does not sync the removal of the journal, so a power failure can
            // roll the last commit back. With WAL the two levels are the same.
            session.connection().script("PRAGMA synchronous = EXTRA").await?;
        }
        let restore = format!("PRAGMA busy_timeout = {timeout}");
        loop {
            match session.begin(&format!("PRAGMA busy_timeout = 3; BEGIN IMMEDIATE; {restore}")).await {
                Ok(()) => return Ok(session),
                Err(error) if error.has_code(&[BUSY]) && Instant::now() < give_up => {
                    sleep(BETWEEN_TRIES).await;
                }
                Err(error) => {
                    session.connection().script(&restore).await?;
                    return Err(error);
                }
            }
        }
    }

    async fn commit(&self, mut session: Session, requests: Vec<SwapRequest<'_>>) -> Result<Answers, StoreError> {
        let mut answers = Vec::with_capacity(requests.len());
        for SwapRequest { id, expected, write } in requests {
            let swap = RowSwap { id, expected, write, wait: LockWait::ThenFail(LOCK_WAIT) };
            match session.dialect().swap(session.connection(), swap, false).await {
                // The row that was in the way is damaged.
                Err(error) if error.kind == SqlErrorKind::Unreadable => answers.push(Err(StoreError::unwritten(error))),
                swap => answers.push(Ok(swap.map_err(unwritten)?)),
            }
        }
        session
            .commit()
            .await
            .map_err(|error| if error.may_have_written() { error.into() } else { unwritten(error) })?;
        self.pools.release(session).await;
        Ok(answers)
    }
}

fn unwritten(error: SqlError) -> StoreError {
    StoreError::of(if error.has_code(&REJECTIONS) { Fault::Rejected } else { Fault::Unwritten }, error)
}
