//! One instance of a shared rate limit: its stock behind a lock, and the calls that wait for the fleet's answer.

mod demand;
mod news;
mod stock;
mod terms;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;

pub(super) use self::stock::{Entries, Grant};
use self::stock::{Stock, Wanted};
use self::terms::Terms;
pub(super) use self::terms::proposal;
use crate::fleet::{Contact, Debit, Debited, FleetClock, MAX_ASKING, Membership, Next, Shared, SharedKey};
use crate::util::clock::Timestamp;
use crate::util::digest::Digest;

/// A call's units, or when it could have had them.
pub(super) type Drawn = Result<Grant, Timestamp>;

pub(super) enum Draw {
    Done(Drawn),
    /// If the sender is dropped, the call draws again.
    Asking(oneshot::Receiver<Drawn>),
}

#[derive(Debug)]
pub(super) struct SharedLimit {
    pub(super) membership: Arc<Membership>,
    key: Arc<SharedKey>,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    stock: Stock,
    /// Of the membership, when the stock's terms were worked out.
    version: u64,
    askers: VecDeque<Asker>,
    /// Whether the request in flight is for the first of them.
    is_first_asked_for: bool,
    /// Whether a call has come since the last request, while the fleet is lost.
    is_in_use: bool,
}

#[derive(Debug)]
struct Asker {
    cost: u64,
    latest: Timestamp,
    lateness: Duration,
    answer: oneshot::Sender<Drawn>,
}

impl SharedLimit {
    pub(super) fn new(membership: Arc<Membership>, key: Arc<SharedKey>) -> Arc<Self> {
        let version = membership.version();
        let stock = Stock::new(Terms::strictest(&membership.proposals(), membership.place()), membership.clock());
        let state = State { stock, version, askers: VecDeque::new(), is_first_asked_for: false, is_in_use: false };
        Arc::new(Self { key, membership, state: Mutex::new(state) })
    }

    pub(super) fn for_value(&self, value: Digest) -> Arc<Self> {
        Self::new(Arc::clone(&self.membership), self.key.for_value(value))
    }

    #[inline]
    fn lock(&self) -> parking_lot::MutexGuard<'_, State> {
        let (mut state, version) = (self.state.lock(), self.membership.version());
        if state.version != version {
            let terms = Terms::strictest(&self.membership.proposals(), self.membership.place());
            state.stock.set_terms(terms, self.membership.clock());
            state.version = version;
        }
        state
    }

    /// Wakes the task if `change` gives it something to do sooner.
    #[inline]
    fn with<R>(self: &Arc<Self>, change: impl FnOnce(&mut State) -> R) -> R {
        let mut state = self.lock();
        let before = (state.stock.due_at(), state.askers.is_empty(), state.is_in_use);
        let result = change(&mut state);
        let has_work =
            state.stock.due_at() < before.0 || before.1 && !state.askers.is_empty() || !before.2 && state.is_in_use;
        drop(state);
        if has_work {
            self.membership.wake(self);
        }
        result
    }

    /// Spends one unit, if it is in stock.
    #[inline]
    pub(super) fn try_pass(self: &Arc<Self>, now: Timestamp) -> bool {
        self.with(|State { stock, .. }| {
            let Some(grant) = (stock.paused_until <= now).then(|| stock.take(1, now, now)).flatten() else {
                return false;
            };
            stock.note_demand(1, now);
            stock.spend(grant, now);
            true
        })
    }

    /// When a call may draw, or a time after `latest` if it is known that it would be refused.
    pub(super) fn turn(self: &Arc<Self>, cost: u64, now: Timestamp, latest: Timestamp) -> Timestamp {
        self.with(|State { stock, .. }| {
            if cost > stock.terms.quota.capacity() {
                return Timestamp::NEVER;
            }
            let must_ask = !self.key.is_alone() && !stock.has(cost, now, latest);
            let refusal = must_ask.then(|| stock.remembered_refusal(cost, now, latest)).flatten();
            refusal.inspect(|_| stock.note_demand(cost, now)).unwrap_or(now).max(stock.paused_until)
        })
    }

    /// A call that may wait for the fleet's answer tells how late it may come for that.
    pub(super) fn draw(
        self: &Arc<Self>,
        cost: u64,
        now: Timestamp,
        latest: Timestamp,
        lateness: Option<Duration>,
    ) -> Draw {
        self.with(|state| {
            state.stock.note_demand(cost, now);
            if let Some(grant) = state.stock.take(cost, now, latest) {
                Draw::Done(Ok(grant))
            } else if self.key.is_alone() {
                state.is_in_use = true;
                Draw::Done(state.stock.take_from_share(cost, now, latest))
            } else if let Some(lateness) = lateness.filter(|_| state.askers.len() < MAX_ASKING) {
                let (answer, receiver) = oneshot::channel();
                state.askers.push_back(Asker { cost, latest, lateness, answer });
                Draw::Asking(receiver)
            } else {
                Draw::Done(Err(now + state.stock.terms.batch_time()))
            }
        })
    }

    pub(super) fn spend(self: &Arc<Self>, grant: Grant, now: Timestamp) -> Entries {
        self.with(|state| state.stock.spend(grant, now))
    }

    pub(super) fn give_back(self: &Arc<Self>, grant: Grant, now: Timestamp) {
        self.with(|state| state.stock.give_back(grant, now));
    }

    pub(super) fn charge(self: &Arc<Self>, units: u64, now: Timestamp) -> Entries {
        self.with(|state| state.stock.charge(units, self.key.is_alone(), now))
    }

    pub(super) fn refund(self: &Arc<Self>, entries: Entries, units: u64, now: Timestamp) {
        self.with(|state| state.stock.correct(entries, -units.cast_signed(), now));
    }

    pub(super) fn pause(self: &Arc<Self>, until: Timestamp, now: Timestamp) {
        self.with(|state| state.stock.pause(until, now));
    }

    pub(super) fn paused_until(&self) -> Timestamp {
        self.state.lock().stock.paused_until
    }

    pub(super) fn capacity(&self) -> u64 {
        self.lock().stock.terms.quota.capacity()
    }

    pub(super) fn available(&self, now: Timestamp) -> u64 {
        self.lock().stock.available(now)
    }

    pub(super) fn is_idle(&self, now: Timestamp) -> bool {
        self.state.lock().stock.is_idle(now)
    }
}

impl Shared for SharedLimit {
    type Request = Debit;

    fn key(&self) -> &Arc<SharedKey> {
        &self.key
    }

    fn next(self: &Arc<Self>, contact: Contact, now: Timestamp) -> Next<Debit> {
        let mut state = self.lock();
        let State { stock, askers, is_first_asked_for, is_in_use, .. } = &mut *state;
        stock.drop_expired(now);
        askers.retain(|asker| !asker.answer.is_closed() && asker.cost <= stock.terms.quota.capacity());
        let total = askers.iter().map(|asker| asker.cost).sum();
        let lateness = askers.iter().map(|asker| asker.lateness).max().unwrap_or_default();
        let wanted = askers.front().map(|&Asker { cost, latest, .. }| Wanted { cost, latest, total, lateness });
        let was_in_use = std::mem::take(is_in_use);
        *is_first_asked_for = wanted.is_some() && contact == Contact::Connected;
        match contact {
            Contact::Connected if wanted.is_some() || stock.due_at() <= now => Next::Send(stock.request(wanted, now)),
            Contact::Connected => Next::Sleep(stock.wake_at()),
            // Until it has rejoined, however quiet it is, or its next call would take what others have yet to report.
            Contact::Rejoining => Next::Send(stock.report(now)),
            Contact::Lost if stock.has_news(now) || was_in_use => Next::Send(stock.probe()),
            Contact::Lost => Next::Sleep(Timestamp::NEVER),
        }
    }

    fn answered(self: &Arc<Self>, debit: Debit, reply: Debited, clock: FleetClock) {
        let mut state = self.lock();
        let State { stock, askers, is_first_asked_for, .. } = &mut *state;
        let (now, is_refused) = (clock.received, reply.units == 0);
        let begins = stock.answered(&debit, reply, clock, self.key.is_alone());
        let mut answers = Vec::new();
        for (place, asker) in std::mem::take(askers).into_iter().enumerate() {
            let is_asked_for = place == 0 && *is_first_asked_for;
            // The fleet has found that the first one's grant begins in time, by its own clock.
            let latest = if is_asked_for && !is_refused { begins } else { now }.max(asker.latest);
            let refusal = |stock: &mut Stock| {
                stock.remembered_refusal(asker.cost, now, latest).or((is_asked_for && is_refused).then_some(begins))
            };
            let grant = stock.take(asker.cost, now, latest).map(|grant| stock.with_grace(grant, asker.lateness));
            match grant.map(Ok).or_else(|| refusal(stock).map(Err)) {
                Some(drawn) => answers.push((asker.answer, drawn)),
                None => askers.push_back(asker),
            }
        }
        drop(state);
        for (answer, drawn) in answers {
            if let Err(Ok(grant)) = answer.send(drawn) {
                self.give_back(grant, now);
            }
        }
    }

    fn failed(&self, debit: Debit) {
        self.state.lock().stock.failed(&debit, Timestamp::now());
    }

    fn stop_waiting(self: &Arc<Self>) {
        let mut state = self.state.lock();
        let askers = std::mem::take(&mut state.askers);
        // So that the task goes on, and the key is still alone when they look again.
        (state.is_first_asked_for, state.is_in_use) = (false, state.is_in_use || !askers.is_empty());
        drop(state);
        drop(askers);
    }
}
