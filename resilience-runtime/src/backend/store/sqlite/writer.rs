//! Group commit. SQLite has one writer and a commit costs a sync, so waiting writes share both.
//!
//! One task at a time serves the queue, and no write is acknowledged before its commit.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sqlx::{AssertSqlSafe, SqlSafeStr, Sqlite, query_as};
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

use crate::backend::key_store::{OwnedWrite, RecordId, StoreError, Swap, Version, Write};
use crate::backend::sql::sqlite::{BUSY, result_code};
use crate::backend::sql::{Adapter, CommitError, LockWait, Pooled, write_permit};
use crate::backend::store::pools::{LOCK_WAIT, Pools};

const MAX_QUEUED: usize = 20_000;
const MAX_BATCH: usize = 256;
const SETTINGS: &str = "SELECT timeout, fullfsync FROM pragma_busy_timeout, pragma_fullfsync";
const BETWEEN_TRIES: Duration = Duration::from_millis(1);

#[derive(Debug)]
pub(super) struct Writer {
    pools: Arc<Pools<Sqlite>>,
    runtime: Handle,
    /// `Some` while a task is serving it. The task ends when it is empty.
    queue: Mutex<Option<VecDeque<Pending>>>,
}

#[derive(Debug)]
struct Pending {
    id: RecordId,
    expected: Option<Version>,
    write: OwnedWrite,
    reply: oneshot::Sender<Result<Swap, StoreError>>,
}

impl Writer {
    pub(super) fn new(pools: Arc<Pools<Sqlite>>, runtime: Handle) -> Self {
        Self { pools, runtime, queue: Mutex::new(None) }
    }

    pub(super) async fn swap(
        self: &Arc<Self>,
        id: RecordId,
        expected: Option<Version>,
        write: Write<'_>,
    ) -> Result<Swap, StoreError> {
        let (reply, answer) = oneshot::channel();
        if self.enqueue(Pending { id, expected, write: write.into_owned(), reply })? {
            self.runtime.spawn(Serving(Some(Arc::clone(self))).serve());
        }
        answer.await.map_err(|_| StoreError::new("the store's writer was stopped"))?
    }

    /// True if no task serves the queue yet.
    fn enqueue(&self, pending: Pending) -> Result<bool, StoreError> {
        let mut queue = self.queue.lock();
        let unserved = queue.is_none();
        let writes = queue.get_or_insert_default();
        if writes.len() >= MAX_QUEUED {
            return Err(StoreError::unwritten(format!("{MAX_QUEUED} writes wait for the database already")));
        }
        writes.push_back(pending);
        Ok(unserved)
    }

    fn next_batch(&self) -> Option<Vec<Pending>> {
        let mut queue = self.queue.lock();
        queue.take_if(|writes| writes.is_empty());
        let writes = queue.as_mut()?;
        Some(awaited(writes).take(MAX_BATCH).collect())
    }

    async fn commit(&self, batch: &mut Vec<Pending>) -> Result<Vec<Swap>, CommitError> {
        let unwritten = |cause| CommitError { cause, may_have_committed: false };
        let mut session = self.lock().await.map_err(unwritten)?;
        // Those that gave up while we waited for the lock need not go, and those that came can go too.
        batch.retain(|pending| !pending.reply.is_closed());
        if let Some(writes) = self.queue.lock().as_mut() {
            batch.extend(awaited(writes).take(MAX_BATCH - batch.len()));
        }
        let mut swaps = Vec::with_capacity(batch.len());
        for Pending { id, expected, write, .. } in batch {
            let swap = Sqlite::swap(session.connection(), *id, *expected, write.borrowed(), LockWait::OF_STORE);
            swaps.push(swap.await.map_err(unwritten)?);
        }
        session.commit().await?;
        session.release().await;
        Ok(swaps)
    }

    /// SQLite's busy handler soon tries only ten times a second, and would seldom find a gap between the
    /// application's transactions. So each of its waits is cut short, and the connection's own timeout is put back.
    async fn lock(&self) -> sqlx::Result<Pooled<Sqlite>> {
        let give_up = Instant::now() + LOCK_WAIT;
        let permit = write_permit(&self.pools.own, LOCK_WAIT).await?;
        let mut session = self.pools.session(give_up - Instant::now()).await?;
        session.permit = permit;
        let (timeout, syncs_fully): (i64, bool) = query_as(SETTINGS).fetch_one(session.connection()).await?;
        if !syncs_fully {
            // On macOS a plain sync leaves the data in the drive's cache.
            Sqlite::run(session.connection(), "PRAGMA fullfsync = ON").await?;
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

/// Takes writes off the queue, and skips those whose callers have left.
fn awaited(writes: &mut VecDeque<Pending>) -> impl Iterator<Item = Pending> {
    std::iter::from_fn(|| writes.pop_front()).filter(|pending| !pending.reply.is_closed())
}

/// Marks the queue as unserved if its task panics.
struct Serving(Option<Arc<Writer>>);

impl Serving {
    async fn serve(mut self) {
        while let Some((writer, mut batch)) = self.0.as_ref().and_then(|writer| Some((writer, writer.next_batch()?))) {
            match writer.commit(&mut batch).await {
                Ok(swaps) => {
                    batch.into_iter().zip(swaps).for_each(|(pending, swap)| drop(pending.reply.send(Ok(swap))));
                }
                Err(CommitError { cause, may_have_committed }) => {
                    let (cause, error) =
                        (Arc::new(cause), if may_have_committed { StoreError::new } else { StoreError::unwritten });
                    for pending in batch {
                        let _ = pending.reply.send(Err(error(Arc::clone(&cause))));
                    }
                }
            }
        }
        self.0 = None;
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        let abandoned = self.0.take().and_then(|writer| writer.queue.lock().take());
        drop(abandoned);
    }
}
