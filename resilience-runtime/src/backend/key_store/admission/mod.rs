//! Admission control for a key store, so that a store that is slow or down is not made worse by our own work.

mod capacity;
mod scheduler;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::timeout_at;

pub(crate) use self::scheduler::Rank;
use self::scheduler::{Place, Reply, Scheduler, Sent};
use super::{STORE_WAIT, StoreError};
use crate::util::clock::Timestamp;

/// A request's claim to a turn.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ticket {
    pub(crate) rank: Rank,
    /// Lower goes first within the rank, and equal ones go as they came.
    pub(crate) order: u64,
    /// When to give up waiting.
    pub(crate) until: Timestamp,
}

impl Ticket {
    /// For work that no call waits for.
    pub(super) fn background() -> Self {
        Self { rank: Rank::CleanUp, order: 0, until: Timestamp::now() + STORE_WAIT }
    }
}

/// The cause of a request that was never sent.
#[derive(Debug)]
pub(super) struct NotAdmitted;

impl fmt::Display for NotAdmitted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the request was not sent, because the store is overloaded or failing")
    }
}

impl std::error::Error for NotAdmitted {}

#[derive(Debug)]
pub(super) struct Admission(Mutex<Scheduler<oneshot::Sender<Sent>>>);

/// A place among the requests in flight.
pub(super) struct Permit<'a> {
    admission: &'a Admission,
    rank: Rank,
    sent: Sent,
    reply: Reply,
}

/// A place in a queue. Dropping it gives that up, or passes on a turn that it was given.
struct Waiter<'a> {
    admission: &'a Admission,
    rank: Rank,
    place: Place,
    turn: oneshot::Receiver<Sent>,
}

/// Counts a lease's renewals against the store's throughput until it is dropped.
pub(crate) struct RenewalLoad {
    admission: Arc<Admission>,
    per_second: f64,
}

impl Admission {
    pub(super) fn new() -> Self {
        Self(Mutex::new(Scheduler::new()))
    }

    pub(super) async fn admit(&self, ticket: Ticket) -> Result<Permit<'_>, StoreError> {
        let (Ticket { rank, order, mut until }, now) = (ticket, Timestamp::now());
        let permit = |sent| Permit { admission: self, rank, sent, reply: Reply::Dropped };
        let mut waiter = {
            let mut scheduler = self.0.lock();
            let_waiters_in(&mut scheduler, now);
            if let Some(sent) = scheduler.try_send(rank, now) {
                return Ok(permit(sent));
            }
            if rank == Rank::Claim {
                until = scheduler.claim_deadline(until, now).ok_or_else(StoreError::not_admitted)?;
            }
            let (sender, turn) = oneshot::channel();
            Waiter { admission: self, rank, place: scheduler.enqueue(rank, order, until, sender), turn }
        };
        loop {
            // No reply may come, so the waiters themselves start the probes.
            let look_at = self.0.lock().sendable_at(rank).max(Timestamp::now() + Duration::from_millis(1));
            let turn = timeout_at(look_at.min(until).instant(), &mut waiter.turn).await;
            let now = Timestamp::now();
            match turn {
                Ok(Ok(turn)) => return Ok(permit(self.0.lock().send(rank, Some(turn), now))),
                Err(_) if now < until => let_waiters_in(&mut self.0.lock(), now),
                _ => return Err(StoreError::not_admitted()),
            }
        }
    }

    pub(super) fn can_keep_another_lease(&self) -> bool {
        self.0.lock().can_keep_another_lease(Timestamp::now())
    }

    pub(super) fn renewing_every(self: &Arc<Self>, interval: Duration) -> RenewalLoad {
        let per_second = interval.as_secs_f64().recip();
        self.0.lock().add_renewals(per_second);
        RenewalLoad { admission: Arc::clone(self), per_second }
    }
}

fn let_waiters_in(scheduler: &mut Scheduler<oneshot::Sender<Sent>>, now: Timestamp) {
    while let Some((waiter, rank, turn)) = scheduler.next(now) {
        if waiter.send(turn).is_err() {
            scheduler.give_back(rank, turn);
        }
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let mut scheduler = self.admission.0.lock();
        scheduler.leave(self.rank, self.place);
        if let Ok(turn) = self.turn.try_recv() {
            scheduler.give_back(self.rank, turn);
            let_waiters_in(&mut scheduler, Timestamp::now());
        }
    }
}

impl Permit<'_> {
    pub(super) fn finish<T>(mut self, reply: &Result<T, StoreError>) {
        // A full store has answered, and can still replay.
        self.reply = if reply.as_ref().is_err_and(|error| !error.is_full()) { Reply::Failed } else { Reply::Answered };
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        let (mut scheduler, now) = (self.admission.0.lock(), Timestamp::now());
        scheduler.finish(self.rank, self.reply, self.sent, now);
        let_waiters_in(&mut scheduler, now);
    }
}

impl Drop for RenewalLoad {
    fn drop(&mut self) {
        self.admission.0.lock().add_renewals(-self.per_second);
    }
}
