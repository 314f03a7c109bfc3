//! Whether the members that make most of a breaker's calls have each opened it by their own count.
//!
//! Each member that has calls keeps two holdings in a key beside the record. In `ID`, `wanted` is its recent calls, and
//! `units` is its vote: zero, or one more than the record's epoch. In `ID failed`, `wanted` is how many of those calls
//! failed or were refused.
//!
//! A worker whose job fails takes the next one at once, so a sick member can make far more calls than a healthy one. So
//! failed calls raise the weight of a member that has opened only up to the mean weight of those that have not.

#![expect(
    clippy::cast_precision_loss,
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "weights are estimates"
)]

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use crate::fleet::{Claim, Contact, FleetClock, Holding, Lease, Membership, Next, Shared, SharedKey};
use crate::policy::circuit_breaker::instance::Breaker;
use crate::util::clock::Timestamp;

/// A member with calls reports this often. A vote is counted only after as long, so that the weights beside it are fresh.
const REPORT: Duration = Duration::from_secs(1);

/// A report counts for this long, so that a member with few calls is still there.
const KEEP: Duration = Duration::from_secs(60);

/// A call's weight falls by a factor of e in this time. So a count is about the calls of this span.
const MEMORY: Duration = Duration::from_secs(15);

/// One member alone needs this share of the weight. Otherwise the busier of two could shut the other out.
const LONE_SHARE: f64 = 0.9;

#[derive(Debug)]
pub(super) struct Votes {
    membership: Arc<Membership>,
    key: Arc<SharedKey>,
    /// Since the latest report: all calls, and those that failed or were refused.
    calls: AtomicU64,
    failures: AtomicU64,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    breaker: Weak<Breaker>,
    vote: u64,
    /// From when an answer can decide on that vote.
    counts_at: Timestamp,
    is_agreed: bool,
    /// As of the latest report.
    reported_vote: u64,
    calls: f64,
    failures: f64,
    sent: Timestamp,
    /// As of the latest answer.
    others_weight: u64,
    round_trip: Duration,
}

impl Votes {
    pub(super) fn new(membership: Arc<Membership>, record: &SharedKey) -> Arc<Self> {
        let (calls, failures, state) = Default::default();
        Arc::new(Self { membership, key: record.beside("votes"), calls, failures, state })
    }

    #[inline]
    pub(super) fn note_call(&self) {
        self.calls.fetch_add(1, Relaxed);
    }

    pub(super) fn note_failure(&self) {
        self.failures.fetch_add(1, Relaxed);
    }

    /// Takes the record's epoch, if this member has opened by its own count. True if enough of the others agree.
    pub(super) fn vote(self: &Arc<Self>, epoch: Option<u64>, breaker: &Arc<Breaker>, now: Timestamp) -> bool {
        let (mut state, vote) = (self.state.lock(), epoch.map_or(0, |epoch| epoch + 1));
        let is_changed = std::mem::replace(&mut state.vote, vote) != vote;
        if is_changed {
            let counts_at = if vote > 0 { now + REPORT + state.round_trip } else { Timestamp::MIN };
            (state.breaker, state.counts_at, state.is_agreed) = (Arc::downgrade(breaker), counts_at, false);
        }
        let is_agreed = state.is_agreed;
        drop(state);
        if is_changed || self.calls.load(Relaxed) > 0 && !self.key.is_running() {
            self.membership.wake(self);
        }
        is_agreed
    }

    /// About how long the other members take to make so many calls. Zero if they make none.
    pub(super) fn time_for_others(&self, calls: u32) -> Duration {
        let weight = self.state.lock().others_weight.try_into().unwrap_or(u32::MAX);
        (MEMORY * calls).checked_div(weight).unwrap_or_default()
    }
}

impl Shared for Votes {
    type Request = Lease;

    fn key(&self) -> Arc<SharedKey> {
        Arc::clone(&self.key)
    }

    fn next(self: &Arc<Self>, _: Contact, now: Timestamp) -> Next<Lease> {
        let mut state = self.state.lock();
        let dues = [
            (state.reported_vote != state.vote, now),
            (state.sent < state.counts_at, state.counts_at),
            (self.calls.load(Relaxed) > 0, state.sent + REPORT),
        ];
        let due = dues.into_iter().filter(|due| due.0).fold(Timestamp::NEVER, |first, due| first.min(due.1));
        if due > now {
            return Next::Sleep(due);
        }
        let decay = (-now.since(state.sent).div_duration_f64(MEMORY)).exp();
        state.calls = state.calls * decay + self.calls.swap(0, Relaxed) as f64;
        state.failures = state.failures * decay + self.failures.swap(0, Relaxed) as f64;
        (state.reported_vote, state.sent) = (state.vote, now);
        let claim =
            |holder, units, count: f64| Claim { holder, least: units, most: units, wanted: count.ceil() as u64 };
        let id = self.membership.own_id();
        let claims =
            vec![claim(id.to_string(), state.vote, state.calls), claim(format!("{id} failed"), 0, state.failures)];
        Next::Send(Lease { limit: 0, lasts: KEEP, claims })
    }

    fn answered(self: &Arc<Self>, lease: Lease, holdings: Vec<Holding>, clock: FleetClock) {
        let Claim { holder: own, least: vote, .. } = &lease.claims[0];
        let is_other =
            |it: &&Holding| it.holder != *own && it.holder.parse().is_ok_and(|id| self.membership.has_member(id));
        let members = || holdings.iter().filter(is_other);
        let closed: Vec<_> = members().filter(|it| it.units == 0).map(|it| it.wanted).collect();
        let mean_closed = closed.iter().sum::<u64>().checked_div(closed.len() as u64).unwrap_or(1);
        let weight_of = |member: &Holding| {
            let failed = holdings.iter().find(|it| it.holder.strip_suffix(" failed") == Some(&member.holder));
            let failed = failed.filter(|_| member.units > 0).map_or(0, |it| it.wanted);
            member.wanted.saturating_sub(failed).max(mean_closed).min(member.wanted)
        };
        let weight = holdings.iter().find(|it| it.holder == *own).map_or(0, weight_of);
        let others: u64 = members().map(weight_of).sum();
        let agreeing: u64 = members().filter(|it| it.units == *vote).map(weight_of).sum();
        let share = (weight + agreeing) as f64 / (weight + others) as f64;
        let is_most = if agreeing == 0 { share >= LONE_SHARE } else { share > 0.5 };

        let mut state = self.state.lock();
        (state.others_weight, state.round_trip) = (others, clock.round_trip().min(REPORT));
        state.is_agreed = is_most && *vote > 0 && *vote == state.vote && clock.sent >= state.counts_at;
        let breaker = state.breaker.upgrade().filter(|_| state.is_agreed);
        drop(state);
        breaker.inspect(|breaker| self.membership.wake(breaker));
    }
}
