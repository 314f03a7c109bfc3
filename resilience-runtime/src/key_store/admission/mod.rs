//! Admission control for a key store, so that a store that is slow or down is not made worse by our own work.

mod capacity;
mod scheduler;

use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::oneshot;
use tokio::time::timeout_at;

pub(crate) use self::scheduler::Rank;
use self::scheduler::{Place, Reply, Scheduler};
use super::{STORE_WAIT, StoreError};
use crate::clock::Moment;

/// A request's claim to a turn.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ticket {
    pub(crate) rank: Rank,
    /// Lower goes first within the rank, and equal ones go as they came.
    pub(crate) order: u64,
    /// When to give up waiting.
    pub(crate) until: Moment,
}

impl Ticket {
    /// For work that no call waits for.
    pub(super) fn background() -> Self {
        Self { rank: Rank::CleanUp, order: 0, until: Moment::now() + STORE_WAIT }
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

type Locked<'a> = MutexGuard<'a, Scheduler<oneshot::Sender<usize>>>;

#[derive(Debug)]
pub(super) struct Admission(Mutex<Scheduler<oneshot::Sender<usize>>>);

/// A place among the requests in flight.
pub(super) struct Permit<'a> {
    admission: &'a Admission,
    rank: Rank,
    /// Until the request is let in.
    place: Option<Place>,
    sent: Moment,
    in_flight: usize,
    reply: Reply,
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
        let (Ticket { rank, order, mut until }, now) = (ticket, Moment::now());
        let permit =
            |place, in_flight| Permit { admission: self, rank, place, sent: now, in_flight, reply: Reply::Dropped };
        let (mut permit, admitted) = {
            let mut scheduler = self.0.lock();
            let_waiters_in(&mut scheduler, now);
            if let Some(in_flight) = scheduler.try_send(rank, now) {
                return Ok(permit(None, in_flight));
            }
            if rank == Rank::Claim {
                until = scheduler.claim_deadline(until, now).ok_or_else(StoreError::not_admitted)?;
            }
            let (waiter, admitted) = oneshot::channel();
            (permit(Some(scheduler.enqueue(rank, order, waiter)), 0), admitted)
        };
        let mut admitted = pin!(admitted);
        loop {
            // No reply may come, so the waiters themselves start the probes.
            let look_at = self.0.lock().sendable_at(rank).max(Moment::now() + Duration::from_millis(1));
            if let Ok(in_flight) = timeout_at(look_at.min(until).instant(), &mut admitted).await {
                (permit.place, permit.sent, permit.in_flight) =
                    (None, Moment::now(), in_flight.map_err(|_| StoreError::not_admitted())?);
                return Ok(permit);
            }
            let now = Moment::now();
            if now >= until {
                return Err(StoreError::not_admitted());
            }
            let_waiters_in(&mut self.0.lock(), now);
        }
    }

    pub(super) fn can_keep_another_lease(&self) -> bool {
        self.0.lock().can_keep_another_lease(Moment::now())
    }

    pub(super) fn renewing_every(self: &Arc<Self>, interval: Duration) -> RenewalLoad {
        let per_second = interval.as_secs_f64().recip();
        self.0.lock().add_renewals(per_second);
        RenewalLoad { admission: Arc::clone(self), per_second }
    }
}

fn let_waiters_in(scheduler: &mut Locked<'_>, now: Moment) {
    while let Some((waiter, in_flight)) = scheduler.next(now) {
        // A waiter that is being dropped finds its place gone, and gives the turn back.
        let _ = waiter.send(in_flight);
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
        let (mut scheduler, now) = (self.admission.0.lock(), Moment::now());
        if self.place.is_some_and(|place| scheduler.leave(self.rank, place)) {
            return;
        }
        let sent = if self.place.is_some() { now } else { self.sent };
        scheduler.finish(self.rank, self.reply, sent, self.in_flight, now);
        let_waiters_in(&mut scheduler, now);
    }
}

impl Drop for RenewalLoad {
    fn drop(&mut self) {
        self.admission.0.lock().add_renewals(-self.per_second);
    }
}
