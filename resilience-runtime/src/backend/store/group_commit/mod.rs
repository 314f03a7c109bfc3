//! Group commit. A commit costs a sync and a round trip, so the writes that wait share both.
//!
//! Workers on the stores' thread send the batches, so one that was sent runs to its end whether or not its callers
//! stay. No write is acknowledged before its commit.

mod batcher;
mod shared_task;
#[cfg(test)]
mod tests;
mod worker;

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::Instant;

use self::batcher::{Batcher, MAX_QUEUED, Ticket};
pub(super) use self::batcher::{Limits, Queued};
use self::shared_task::SharedTask;
use self::worker::Worker;
use super::pools::LOCK_WAIT;
use crate::backend::key_store::{OwnedWrite, RecordId, StoreError, Swap, Version, Write};
use crate::util::clock::Timestamp;
use crate::util::timer::within;

/// A little longer than a worker's wait for a connection or a lock, whose failure names its cause.
const QUEUE_WAIT: Duration = LOCK_WAIT.saturating_add(Duration::from_millis(200));

/// A database's way to write a batch.
pub(super) trait BatchWriter: Send + Sync + 'static {
    type Session: Send;

    fn limits(&self) -> Limits;

    /// Waits for what a batch needs, for `LOCK_WAIT` at most. The batch is chosen after that.
    fn open(&self) -> impl Future<Output = sqlx::Result<Self::Session>> + Send;

    /// Writes and commits. Gives the session back if it could serve another batch.
    fn write(
        &self,
        session: Self::Session,
        batch: &Batch,
    ) -> impl Future<Output = (Answers, Option<Self::Session>)> + Send;

    /// Whether a worker may go on holding a session that came back.
    fn may_keep(&self, _session: &Self::Session) -> bool {
        false
    }
}

/// Not empty, with distinct ids in order.
pub(super) type Batch = [Queued<Pending>];

/// One for each write of a batch, in its order, or a failure of them all.
pub(super) type Answers = Result<Vec<Result<Swap, Failure>>, Failure>;

#[derive(Debug)]
pub(super) struct Pending {
    pub(super) expected: Option<Version>,
    pub(super) write: OwnedWrite,
    reply: oneshot::Sender<Result<Swap, StoreError>>,
}

#[derive(Clone, Debug)]
pub(super) struct Failure {
    kind: FailureKind,
    cause: Arc<sqlx::Error>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FailureKind {
    /// Nothing was written, because another transaction was in the way.
    #[cfg_attr(not(feature = "postgres"), expect(dead_code, reason = "on SQLite a batch has the only lock"))]
    Locked,
    /// Nothing was written, and in a smaller batch it may be.
    Rejected,
    /// Nothing was written, and another try would go the same way.
    Unwritten,
    /// It may have been committed.
    InDoubt,
}

impl FailureKind {
    pub(super) fn because(self, cause: sqlx::Error) -> Failure {
        Failure { kind: self, cause: Arc::new(cause) }
    }
}

impl From<Failure> for StoreError {
    fn from(Failure { kind, cause }: Failure) -> Self {
        if kind == FailureKind::InDoubt { Self::new(cause) } else { Self::unwritten(cause) }
    }
}

#[derive(Debug)]
pub(super) struct GroupCommit<W> {
    writer: W,
    runtime: Handle,
    batcher: Mutex<Batcher<Pending>>,
    /// The workers that wait for work. The last is called first, so that those that are not needed end.
    resting: Mutex<Vec<Weak<SharedTask>>>,
}

impl<W: BatchWriter> GroupCommit<W> {
    pub(super) fn new(writer: W, runtime: Handle) -> Arc<Self> {
        let batcher = Mutex::new(Batcher::new(writer.limits()));
        Arc::new(Self { writer, runtime, batcher, resting: Mutex::default() })
    }

    /// If this is dropped while the write waits, the write is never sent.
    pub(super) async fn swap(
        self: &Arc<Self>,
        id: RecordId,
        expected: Option<Version>,
        write: Write<'_>,
    ) -> Result<Swap, StoreError> {
        let (reply, answer) = oneshot::channel();
        let (bytes, pending) = (write.value.len(), Pending { expected, write: write.into_owned(), reply });
        let mut caller = {
            let (mut batcher, arrived) = (self.batcher.lock(), now());
            let full = || StoreError::unwritten(format!("{MAX_QUEUED} writes wait for the database already"));
            let ticket = batcher.push(id, bytes, pending, arrived).ok_or_else(full)?;
            self.call_worker(batcher);
            Caller { batcher: &self.batcher, ticket, arrived, answer, is_waiting: true }
        };
        let answer = match within(QUEUE_WAIT, &mut caller.answer).await {
            Some(answer) => answer,
            None if self.batcher.lock().remove(caller.ticket).is_some() => {
                Ok(Err(StoreError::unwritten(format!("the database did not take the write within {LOCK_WAIT:?}"))))
            }
            None => (&mut caller.answer).await,
        };
        caller.is_waiting = false;
        answer.map_err(|_| StoreError::new("the store's writer was stopped"))?
    }

    /// Wakes or starts a worker, unless all are busy.
    fn call_worker(self: &Arc<Self>, mut batcher: MutexGuard<'_, Batcher<Pending>>) {
        let (resting, is_lone, needs_another) =
            (self.resting.lock().pop(), batcher.has_lone_write(), batcher.add_worker());
        drop(batcher);
        match resting.as_ref().and_then(Weak::upgrade) {
            Some(worker) if is_lone => worker.poll_here(),
            Some(worker) => worker.wake(),
            None if needs_another => SharedTask::spawn(&self.runtime, |task| Worker::new(Arc::clone(self), task).run()),
            None => {}
        }
    }
}

/// Takes its write off the queue when it is dropped.
struct Caller<'a> {
    batcher: &'a Mutex<Batcher<Pending>>,
    ticket: Ticket,
    arrived: Timestamp,
    answer: oneshot::Receiver<Result<Swap, StoreError>>,
    is_waiting: bool,
}

impl Drop for Caller<'_> {
    fn drop(&mut self) {
        if self.is_waiting {
            // First, so that a write that is in flight is not queued again.
            self.answer.close();
            self.batcher.lock().abandon(self.ticket, self.arrived, now());
        }
    }
}

/// The time on the stores' thread. A caller's runtime may have a clock of its own.
fn now() -> Timestamp {
    Instant::from_std(std::time::Instant::now()).into()
}
