//! Group commit. SQLite has one writer and a commit costs a sync, so waiting writes share both.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sqlx::Sqlite;
use sqlx::pool::PoolConnection;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

use crate::backend::key_store::{OwnedWrite, RecordId, StoreError, Swap, Version, Write};
use crate::backend::sql::sqlite::{BUSY, result_code};
use crate::backend::sql::{CommitError, Dialect, LockWait, Session};
use crate::backend::store::pools::{LOCK_WAIT, Pools};

const MAX_QUEUED: usize = 20_000;
const MAX_BATCH: usize = 256;
const BETWEEN_TRIES: Duration = Duration::from_millis(1);

#[derive(Debug)]
pub(super) struct Writer {
    pools: Pools<Sqlite>,
    runtime: Handle,
    /// `Some` while a task is serving it. The task ends when it is empty.
    queue: Mutex<Option<VecDeque<Order>>>,
}

#[derive(Debug)]
struct Order {
    id: RecordId,
    expected: Option<Version>,
    write: OwnedWrite,
    reply: oneshot::Sender<Result<Swap, StoreError>>,
}

impl Writer {
    pub(super) fn new(pools: Pools<Sqlite>, runtime: Handle) -> Self {
        Self { pools, runtime, queue: Mutex::new(None) }
    }

    pub(super) async fn swap(
        self: &Arc<Self>,
        id: RecordId,
        expected: Option<Version>,
        write: Write<'_>,
    ) -> Result<Swap, StoreError> {
        let (reply, answer) = oneshot::channel();
        let Write { version, value, keep, listed } = write;
        let write = OwnedWrite { version, value: value.to_vec(), keep, listed };
        if self.enqueue(Order { id, expected, write, reply })? {
            self.runtime.spawn(Serving(Some(Arc::clone(self))).serve());
        }
        answer.await.map_err(|_| StoreError::new("the store's writer was stopped"))?
    }

    /// True if no task serves the queue yet.
    fn enqueue(&self, order: Order) -> Result<bool, StoreError> {
        let mut queue = self.queue.lock();
        let unserved = queue.is_none();
        let orders = queue.get_or_insert_default();
        if orders.len() >= MAX_QUEUED {
            return Err(StoreError::unwritten(format!("{MAX_QUEUED} writes wait for the database already")));
        }
        orders.push_back(order);
        Ok(unserved)
    }

    fn next_batch(&self) -> Option<Vec<Order>> {
        let mut queue = self.queue.lock();
        queue.take_if(|orders| orders.is_empty());
        let orders = queue.as_mut()?;
        Some(awaited(orders).take(MAX_BATCH).collect())
    }

    async fn commit(&self, batch: &mut Vec<Order>) -> Result<Vec<Swap>, CommitError> {
        let unwritten = |cause| CommitError { cause, may_have_committed: false };
        let mut session = self.lock().await.map_err(unwritten)?;
        // Those that gave up while we waited for the lock need not go, and those that came can go too.
        batch.retain(|order| !order.reply.is_closed());
        if let Some(orders) = self.queue.lock().as_mut() {
            batch.extend(awaited(orders).take(MAX_BATCH - batch.len()));
        }
        let mut swaps = Vec::with_capacity(batch.len());
        for Order { id, expected, write, .. } in batch {
            let swap = Sqlite::swap(session.connection(), *id, *expected, write.borrowed(), LockWait::OF_STORE);
            swaps.push(swap.await.map_err(unwritten)?);
        }
        session.commit().await?;
        Ok(swaps)
    }

    /// SQLite's busy handler soon tries only ten times a second, and would seldom find a gap between the
    /// application's transactions. So on a connection of our own, each of its waits is cut short.
    async fn lock(&self) -> sqlx::Result<Session<PoolConnection<Sqlite>, Sqlite>> {
        const BEGIN_BRIEFLY: &str = "PRAGMA busy_timeout = 3; BEGIN IMMEDIATE; PRAGMA busy_timeout = 4000";
        let give_up = Instant::now() + LOCK_WAIT;
        let mut session = Session::to_write(&self.pools.current()?, LOCK_WAIT).await?;
        if !self.pools.has_own() {
            return session.begin(Some("BEGIN IMMEDIATE")).await.map(|()| session);
        }
        loop {
            match session.begin(Some(BEGIN_BRIEFLY)).await {
                Ok(()) => return Ok(session),
                Err(error) if result_code(&error) == Some(BUSY) && Instant::now() < give_up => {
                    sleep(BETWEEN_TRIES).await;
                }
                Err(error) => {
                    Sqlite::run(session.connection(), "PRAGMA busy_timeout = 4000").await?;
                    return Err(error);
                }
            }
        }
    }
}

/// Takes orders off the queue, and skips those whose callers have left.
fn awaited(orders: &mut VecDeque<Order>) -> impl Iterator<Item = Order> {
    std::iter::from_fn(|| orders.pop_front()).filter(|order| !order.reply.is_closed())
}

/// Marks the queue as unserved if its task panics.
struct Serving(Option<Arc<Writer>>);

impl Serving {
    async fn serve(mut self) {
        while let Some((writer, mut batch)) = self.0.as_ref().and_then(|writer| Some((writer, writer.next_batch()?))) {
            match writer.commit(&mut batch).await {
                Ok(swaps) => batch.into_iter().zip(swaps).for_each(|(order, swap)| drop(order.reply.send(Ok(swap)))),
                Err(CommitError { cause, may_have_committed }) => {
                    let (cause, error) =
                        (Arc::new(cause), if may_have_committed { StoreError::new } else { StoreError::unwritten });
                    for order in batch {
                        let _ = order.reply.send(Err(error(Arc::clone(&cause))));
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
