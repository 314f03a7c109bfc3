//! A shared bulkhead: the semaphore's limit is what this process has leased, and its queue works as ever.
//!
//! Its permits are taken, and its limit is set, only under the queue's lock. So the count that is read after the limit
//! was lowered can only fall, and no permit goes back to the fleet while a call has it.

mod asking;
mod leasing;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use self::asking::Asking;
use self::leasing::Leasing;
use super::loans::Permit;
use super::queue::{Arrival, FULL};
use super::{Bulkhead, Semaphore, optional_limit};
use crate::error::{Error, ErrorKind};
use crate::fleet::{Claim, Contact, FleetClock, Holding, Lease, MAX_ASKING, Membership, Next, Shared, SharedKey};
use crate::policy::{Admission, Policy};
use crate::util::clock::{LazyNow, Timestamp};
use crate::util::digest::Digest;

#[derive(Debug)]
pub(super) struct SharedPermits {
    pub(super) membership: Arc<Membership>,
    key: Arc<SharedKey>,
    /// The calls that have asked the fleet, and not yet come back for their permits.
    asking: AtomicU64,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    leasing: Leasing,
    /// The fleet's, as of the latest request.
    limit: u64,
    /// Dropped when there is an answer.
    askers: Vec<oneshot::Sender<()>>,
}

impl SharedPermits {
    pub(super) fn new(membership: Arc<Membership>, key: Arc<SharedKey>) -> Box<Self> {
        let leasing = Leasing::new(membership.own_id().to_string());
        let state = Mutex::new(State { leasing, limit: u64::MAX, askers: Vec::new() });
        Box::new(Self { key, membership, asking: 0.into(), state })
    }

    pub(super) fn for_value(&self, value: Digest) -> Box<Self> {
        Self::new(Arc::clone(&self.membership), self.key.for_value(value))
    }

    /// The lowest that any member has.
    pub(super) fn limit(&self) -> u64 {
        self.membership.proposals().into_iter().map(|[limit, ..]| limit).filter(|limit| *limit > 0).min().unwrap_or(1)
    }

    fn share(&self) -> u64 {
        self.membership.place().share_of(self.limit()).max(1)
    }

    /// Whether all members together had every permit, when this one last asked.
    pub(super) fn is_full(&self, running: usize) -> bool {
        let state = self.state.lock();
        let is_recent = !state.leasing.has_expired(Timestamp::now());
        let others = if is_recent && self.key.is_running() { state.leasing.held_by_others() } else { 0 };
        others + running as u64 >= if self.key.is_alone() { others + self.share() } else { self.limit() }
    }
}

fn size(count: u64) -> usize {
    count.try_into().unwrap_or(usize::MAX)
}

impl Semaphore {
    fn shared(&self) -> &SharedPermits {
        self.shared.get().expect("only a shared bulkhead has a key")
    }

    /// Sets the limit, and tells how many calls run. Optional calls leave the fleet's reserve.
    fn set_leased(&self, leased: u64, others: u64, whole: u64) -> u64 {
        let optional = optional_limit(size(whole), self.named.settings().reserve).saturating_sub(size(others));
        let _no_permit_is_taken = self.queue.lock();
        self.limit.store(size(leased), Relaxed);
        self.optional_limit.store(optional.min(size(leased)), Relaxed);
        self.permits.taken() as u64
    }

    /// A process that was frozen finds its lease over before its task does.
    fn check_lease(&self, state: &State, now: Timestamp) {
        if state.leasing.has_expired(now) && !self.shared().key.is_alone() && self.limit.load(Relaxed) > 0 {
            self.set_leased(0, 0, 1);
        }
    }
}

impl Bulkhead {
    /// A call that `has_asked` goes ahead of those that came since.
    #[cold]
    pub(super) fn acquire_shared(
        &self,
        arrival: Arrival,
        may_wait: bool,
        has_asked: bool,
        now: &mut LazyNow,
    ) -> Result<Admission<Permit>, Error> {
        let (shared, time) = (self.0.shared(), now.get());
        let mut state = shared.state.lock();
        self.0.check_lease(&state, time);
        let (queue, asking) = (self.0.queue.lock(), shared.asking.load(Relaxed));
        let (queued, promised) = (queue.len() as u64, if has_asked { 0 } else { size(asking) });
        let in_use = self.0.permits.taken() as u64 + queued + asking + u64::from(!has_asked);
        let has_permit = queue.ahead_of(arrival.priority) == 0
            && self.0.permits.take(self.limit_for(arrival.priority).saturating_sub(promised));
        drop(queue);
        // Another request would not help a call that may not take the permits which are here.
        let (leased, running) = (self.0.limit.load(Relaxed), self.0.permits.taken());
        let is_reserved = running < leased && running >= self.limit_for(arrival.priority);
        let has_all = leased as u64 >= state.limit;
        let is_known_full =
            shared.key.is_alone() || state.leasing.is_refused(time) || queued > 0 || is_reserved || has_all;
        let asks = !has_permit && may_wait && !is_known_full && size(asking) < MAX_ASKING;
        state.leasing.note_call(in_use, !has_permit && !asks, time);
        if asks {
            let (sender, answer) = oneshot::channel();
            state.askers.push(sender);
            let asking = Asking::new(self.clone(), arrival, answer);
            drop(state);
            shared.membership.wake(&self.0);
            return Ok(Admission::Waiting(Box::new(asking)));
        }
        drop(state);
        let admission = match (has_permit, may_wait) {
            (true, _) => Ok(None),
            (false, true) => self.enter_queue(arrival, now),
            (false, false) => Err(Error::new(ErrorKind::Overloaded, self.reporter().name(), FULL)),
        };
        if matches!(admission, Ok(Some(_))) && queued == 0 || !shared.key.is_running() {
            shared.membership.wake(&self.0);
        }
        Ok(admission?.map_or_else(|| Admission::Granted(self.own_permit(now)), |waiter| Admission::Waiting(waiter)))
    }

    /// Gives a permit back to this process, and to the fleet if the process has too many spare.
    #[cold]
    pub(super) fn give_back_shared(&self) {
        let shared = self.0.shared();
        let state = shared.state.lock();
        self.0.check_lease(&state, Timestamp::now());
        let spare = size(state.leasing.spare());
        drop(state);
        if self.0.permits.give_back() {
            self.serve_queue();
        }
        if spare == 0 || self.0.permits.taken() + spare < self.0.limit.load(Relaxed) {
            shared.membership.wake(&self.0);
        }
    }
}

impl Shared for Semaphore {
    type Request = Lease;

    fn key(&self) -> &Arc<SharedKey> {
        &self.shared().key
    }

    fn next(self: &Arc<Self>, contact: Contact, now: Timestamp) -> Next<Lease> {
        let (shared, limit) = (self.shared(), self.shared().limit());
        let mut state = shared.state.lock();
        state.limit = limit;
        let State { leasing, askers, .. } = &mut *state;
        let (queued, asking) = (self.queue.lock().len() as u64, shared.asking.load(Relaxed));
        leasing.set_limit(limit, shared.membership.place().members);
        let (keeps, wanted) = leasing.wants(self.permits.taken() as u64 + queued + asking, now);
        let wanted = wanted.min(limit);
        let (least, most) = if contact == Contact::Connected {
            let target = leasing.fair_share(wanted, limit).min(keeps);
            let leased = if leasing.has_expired(now) { 0 } else { self.limit.load(Relaxed) as u64 };
            let running = self.set_leased(target.min(leased), leasing.held_by_others(), limit);
            let due_at = leasing.due_at(target.max(running), wanted.max(running), queued > 0, now);
            if due_at > now && askers.is_empty() {
                return Next::Sleep(due_at);
            }
            (running, target.max(running))
        } else if wanted == 0 && contact == Contact::Lost {
            leasing.forget();
            return Next::Sleep(Timestamp::NEVER);
        } else {
            // All that its calls may take before the next request.
            let alone = shared.share().max(self.permits.taken() as u64);
            (alone, alone)
        };
        leasing.sending(most, wanted);
        Next::Send(Lease { limit, claims: vec![Claim { holder: leasing.holder(), least, most, wanted }] })
    }

    fn answered(self: &Arc<Self>, lease: Lease, holdings: Vec<Holding>, clock: FleetClock) {
        let (shared, wanted) = (self.shared(), lease.claims[0].wanted);
        let mut state = shared.state.lock();
        let (held, others) = (state.leasing.answered(holdings, clock), state.leasing.held_by_others());
        if !shared.key.is_alone() {
            let free = lease.limit.saturating_sub(others);
            let possible = free.min(state.leasing.fair_share(wanted, lease.limit));
            let leased = held.min(possible);
            self.set_leased(leased, others, lease.limit);
            state.leasing.note_refusal(leased < wanted && leased == possible, clock.received);
        }
        drop(state);
        self.stop_waiting();
    }

    fn stop_waiting(self: &Arc<Self>) {
        let shared = self.shared();
        let mut state = shared.state.lock();
        if shared.key.is_alone() {
            self.set_leased(shared.share(), 0, shared.share());
        }
        self.check_lease(&state, Timestamp::now());
        let askers = std::mem::take(&mut state.askers);
        drop(state);
        Bulkhead(Arc::clone(self)).serve_queue();
        drop(askers);
    }
}
