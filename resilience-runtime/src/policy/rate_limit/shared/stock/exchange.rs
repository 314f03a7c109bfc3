//! The requests that a stock makes of its fleet, and what it learns from the replies.

use std::time::Duration;

use super::{Entries, Grant, Stock};
use crate::fleet::{Debit, Debited, FleetClock, micros};
use crate::policy::rate_limit::shared::terms::{SHORTEST_LEASE, Terms};
use crate::util::clock::Timestamp;

const BRIEF_LOSS: Duration = Duration::from_millis(300);

/// After this, units that were spent alone and have been earned back are not worth a report.
const LONG_LOSS: Duration = Duration::from_secs(3);

/// What the calls that wait for the fleet need.
#[derive(Clone, Copy)]
pub(in super::super) struct Wanted {
    /// Of the one that has waited longest.
    pub(in super::super) cost: u64,
    pub(in super::super) latest: Timestamp,
    /// Of them all.
    pub(in super::super) total: u64,
    /// How late the slowest may come for its grant.
    pub(in super::super) lateness: Duration,
}

impl Stock {
    /// The request for `wanted` and for a batch, with all that there is to report.
    pub(in super::super) fn request(&mut self, wanted: Option<Wanted>, now: Timestamp) -> Debit {
        let Terms { quota, lease, .. } = self.terms;
        let Wanted { cost, latest, total, lateness } =
            wanted.unwrap_or(Wanted { cost: 1, latest: now, total: 0, lateness: Duration::ZERO });
        let is_batched = (wanted.is_some() || self.is_running_low(now)) && cost <= quota.capacity() / 2;
        let (batch, span) = if is_batched { self.batch(now) } else { (0, lease) };
        if wanted.is_some() && quota.burst == 0 {
            // Too little for this call, and perhaps just what the fleet lacks for it.
            while let Some(place) = self.grants.iter().position(|grant| grant.units < cost && grant.from <= now) {
                self.drop_grant(place, now);
            }
        }
        let (wait, round_trip) = (latest.since(now), self.round_trip());
        let (fewest, lease, slack) = match (quota.burst, batch) {
            (0, _) => (cost, span + 2 * round_trip + lateness, self.terms.slack() + round_trip + lateness),
            // Only the calls that wait for it will spend it, as soon as they can.
            (_, 0) => (cost, Duration::ZERO, span),
            // A burst comes back a unit at a time, and waiters would need a request each.
            _ if wait >= span => (cost.max(batch.min(total)), span, span),
            _ => (cost, span, span),
        };
        let [wait, lease, slack] = [wait, lease, slack].map(micros);
        Debit { least: fewest, most: total.saturating_add(batch), wait, lease, slack, ..self.report(now) }
    }

    /// A request that asks for nothing.
    pub(in super::super) fn report(&mut self, now: Timestamp) -> Debit {
        let pause = if std::mem::take(&mut self.has_new_pause) { micros(self.paused_until.since(now)) } else { 0 };
        (self.report_at, self.wants_batch) = (Timestamp::NEVER, false);
        if self.spent_alone > 0 && self.terms.quota.burst > 0 {
            // All of it after a brief loss, in which the others had the whole rate. After a long one most is earned back.
            let share = self.terms.share(1);
            let most = share.burst + share.calls * micros(BRIEF_LOSS) / share.period;
            self.news.change(self.clock.at_most(now), self.spent_alone.min(most).cast_signed());
        }
        self.spent_alone = 0;
        Debit { pause, changes: self.news.send(), ..self.probe() }
    }

    /// A request that changes nothing, however often and however late it runs.
    pub(in super::super) fn probe(&self) -> Debit {
        let (quota, seen, changes) = (self.terms.quota, self.seen.clone(), Vec::new());
        Debit { quota, least: 0, most: 0, wait: 0, lease: 0, slack: 0, pause: 0, changes, seen }
    }

    /// Forgets what is too old to matter, and tells whether anything is left to report.
    pub(in super::super) fn has_news(&mut self, now: Timestamp) -> bool {
        self.news.forget_before(self.clock.at_least(now));
        if now > self.busy_until + LONG_LOSS {
            self.spent_alone = 0;
        }
        let has_news = !self.news.is_empty() || self.spent_alone > 0 || self.has_new_pause && self.paused_until > now;
        (self.report_at, self.wants_batch) = (if has_news { now } else { Timestamp::NEVER }, false);
        has_news
    }

    /// Gives the grant's beginning, whether or not there is a grant.
    pub(in super::super) fn answered(
        &mut self,
        debit: &Debit,
        reply: Debited,
        clock: FleetClock,
        is_alone: bool,
    ) -> Timestamp {
        let (Debited { units, from, usage }, now) = (reply, clock.received);
        let begins = clock.surely_after(from);
        if usage.paused_until > clock.read {
            self.paused_until = self.paused_until.max(clock.surely_before(usage.paused_until));
        }
        (self.seen, self.clock) = (usage, clock);
        self.news.answered();
        if !is_alone {
            self.share = None;
        }
        if units > 0 {
            let mut until = clock.surely_before(debit.end(from, clock.read));
            let mut grace_until = until;
            if debit.quota.burst > 0 {
                // While earlier grants are still being earned back, spending this one later changes nothing.
                let free_until = clock.surely_before(self.seen.earned_at(units));
                until = until.max(begins).max(free_until.min(begins + self.terms.lease));
                grace_until = if debit.lease == 0 { until.max(begins + SHORTEST_LEASE) } else { until };
            }
            let entries = Entries { fleet: Some(debit.entry(from, clock.read)), share: None };
            self.grants.push(Grant { units, from: begins, until, grace_until, entries });
        }
        self.seen.adapt(self.terms.quota, clock.read);
        self.is_ample = debit.quota.burst == 0 && self.seen.unused(clock.read) > debit.quota.calls / 4 * 3;
        let is_short = units < debit.most;
        self.trust_seen_until = if is_short { now + self.terms.refusal_memory() } else { Timestamp::MIN };
        if is_short && self.seen.unused(clock.read) == 0 && self.batch(now).0 > 0 {
            self.next_batch_at = clock.sent + self.terms.batch_time().min(self.terms.refusal_memory());
        }
        self.wants_batch = self.wants_batch && self.is_running_low(now);
        begins
    }

    pub(in super::super) fn failed(&mut self, debit: &Debit, now: Timestamp) {
        self.news.failed();
        self.has_new_pause |= debit.pause > 0;
        self.report_at = now;
    }
}
