//! The units that a fleet has granted to this process, and what it has yet to tell the fleet of them.
//!
//! A call spends only from a grant, within the grant's time. While the fleet is lost, the process grants itself units from
//! its share, with the fleet's own arithmetic. The stock is handed the time, and takes no lock.

use std::time::Duration;

use super::demand::Demand;
use super::news::News;
use super::terms::{SHORTEST_LEASE, Terms};
use crate::fleet::{Debit, Debited, FleetClock, Micros, OWED, OWED_UNLESS_QUEUED, Usage, micros};
use crate::util::clock::Timestamp;

/// Others may be refused for want of units that were given back, so those are reported soon.
const CORRECTION_DELAY: Duration = Duration::from_millis(10);

/// Units that may be spent between two times.
#[derive(Clone, Copy, Debug)]
pub(in crate::policy::rate_limit) struct Grant {
    units: u64,
    pub(in crate::policy::rate_limit) from: Timestamp,
    pub(in crate::policy::rate_limit) until: Timestamp,
    /// With a `burst`, a call that wakes late may still pass until then, as it would at a local limit.
    pub(in crate::policy::rate_limit) grace_until: Timestamp,
    entries: Entries,
}

/// Where units are counted, by the time at which they come back.
#[derive(Clone, Copy, Debug)]
pub(in crate::policy::rate_limit) struct Entries {
    fleet: Option<Micros>,
    share: Option<Micros>,
}

/// The call that has waited longest for the fleet, and what all such calls cost together.
#[derive(Clone, Copy)]
pub(super) struct Wanted {
    pub(super) cost: u64,
    pub(super) latest: Timestamp,
    pub(super) total: u64,
}

#[derive(Debug)]
pub(super) struct Stock {
    pub(super) terms: Terms,
    grants: Vec<Grant>,
    demand: Demand,
    wants_batch: bool,
    /// For the next request, which must be sent by `report_at`.
    news: News,
    report_at: Timestamp,
    has_new_pause: bool,
    pub(super) paused_until: Timestamp,
    /// The fleet's usage in the latest reply.
    seen: Usage,
    clock: FleetClock,
    /// After a refusal, calls are refused by `seen` until this time, with no request.
    trust_seen_until: Timestamp,
    /// After a batch came short, none is asked for before this time.
    next_batch_at: Timestamp,
    /// The usage of this process's share, since the fleet was lost.
    share: Option<(Usage, FleetClock)>,
    spent_at: Timestamp,
}

impl Stock {
    pub(super) fn new(terms: Terms, clock: FleetClock) -> Self {
        Self {
            terms,
            grants: Vec::new(),
            demand: Demand::NONE,
            wants_batch: false,
            news: News::default(),
            report_at: Timestamp::NEVER,
            has_new_pause: false,
            paused_until: Timestamp::MIN,
            seen: Usage::default(),
            clock,
            trust_seen_until: Timestamp::MIN,
            next_batch_at: Timestamp::MIN,
            share: None,
            spent_at: Timestamp::MIN,
        }
    }

    /// Takes the heartbeat's clock, unless it has read the fleet's itself.
    pub(super) fn set_terms(&mut self, terms: Terms, clock: FleetClock) {
        self.terms = terms;
        if !self.clock.is_read() {
            self.clock = clock;
        }
    }

    /// When a request is due, if no call waits for one.
    #[inline]
    pub(super) fn due_at(&self) -> Timestamp {
        if self.wants_batch { Timestamp::MIN } else { self.report_at }
    }

    /// As [`due_at`](Self::due_at), or when a grant runs out before that.
    pub(super) fn wake_at(&self) -> Timestamp {
        self.grants.iter().map(|grant| grant.until.after_nanos(1)).fold(self.due_at(), Timestamp::min)
    }

    #[inline]
    pub(super) fn note_demand(&mut self, cost: u64, now: Timestamp) {
        self.demand.add(cost, self.terms.lease, now);
    }

    /// Whether a grant that begins by `latest` has `cost` left.
    pub(super) fn has(&mut self, cost: u64, now: Timestamp, latest: Timestamp) -> bool {
        self.find(cost, now, latest).is_some()
    }

    /// Sets `cost` aside for one call, which must [`spend`](Self::spend) it or [`give_back`](Self::give_back) it.
    #[inline]
    pub(super) fn take(&mut self, cost: u64, now: Timestamp, latest: Timestamp) -> Option<Grant> {
        let place = self.find(cost, now, latest)?;
        let taken = Grant { units: cost, ..self.grants[place] };
        self.grants[place].units -= cost;
        if self.grants[place].units == 0 {
            self.grants.remove(place);
        }
        self.wants_batch = self.wants_batch || self.is_running_low(now);
        Some(taken)
    }

    #[inline]
    fn find(&mut self, cost: u64, now: Timestamp, latest: Timestamp) -> Option<usize> {
        self.drop_expired(now);
        if let [first, second, ..] = &mut self.grants[..]
            && first.units < cost
            && cost <= first.units + second.units
            && first.from.max(second.from) <= now
        {
            // So that the rest of the first is used. The units that join it are now to be spent in its time.
            let (moved, from, to) = (cost - first.units, second.entries, first.entries);
            (first.units, second.units) = (cost, second.units - moved);
            (first.until, first.grace_until) =
                (first.until.min(second.until), first.grace_until.min(second.grace_until));
            self.move_units(moved, from.fleet, to.fleet, now);
        }
        self.grants.iter().position(|grant| grant.units >= cost && grant.from <= latest)
    }

    #[inline]
    pub(super) fn drop_expired(&mut self, now: Timestamp) {
        while let Some(place) = self.grants.iter().position(|grant| grant.until < now) {
            self.drop_grant(place, now);
        }
    }

    /// With a `burst` its units are lost, since the fleet may have earned them back and granted them again.
    #[cold]
    fn drop_grant(&mut self, place: usize, now: Timestamp) {
        let grant = self.grants.remove(place);
        if grant.entries.fleet.is_some_and(|entry| entry != OWED) && grant.units > 0 {
            self.give_back(grant, now);
        }
    }

    #[inline]
    fn is_running_low(&mut self, now: Timestamp) -> bool {
        now >= self.next_batch_at && self.in_stock() < self.batch(now).div_ceil(2)
    }

    #[inline]
    fn in_stock(&self) -> u64 {
        self.grants.iter().map(|grant| grant.units).sum()
    }

    #[inline]
    fn batch(&mut self, now: Timestamp) -> u64 {
        let Terms { quota, lease, largest_batch, .. } = self.terms;
        let is_too_brief = quota.burst > 0 && lease < SHORTEST_LEASE / 5 + 2 * self.round_trip();
        if is_too_brief { 0 } else { self.demand.batch(largest_batch, lease, now) }
    }

    /// A stalled reply says little of the next one.
    fn round_trip(&self) -> Duration {
        self.clock.round_trip().min(Duration::from_secs(1))
    }

    /// When `cost` could pass, if a recent refusal tells that it is after `latest`.
    pub(super) fn remembered_refusal(&mut self, cost: u64, now: Timestamp, latest: Timestamp) -> Option<Timestamp> {
        if now < self.next_batch_at && latest < self.next_batch_at || now < self.trust_seen_until {
            let turn = self.seen.turn(self.terms.quota, cost, self.clock.read);
            Some(self.clock.surely_after(turn).max(self.next_batch_at)).filter(|turn| *turn > latest)
        } else {
            None
        }
    }

    /// While the fleet is lost: a grant from this process's share, or when there would be one.
    pub(super) fn take_from_share(&mut self, cost: u64, now: Timestamp, latest: Timestamp) -> Result<Grant, Timestamp> {
        let (quota, wait) = (self.terms.share(cost), micros(latest.since(now)));
        let (usage, clock) = self.share(now);
        let (time, seen, changes) = (clock.at_least(now), Usage::default(), Vec::new());
        let debit = Debit { quota, least: cost, most: cost, wait, lease: 0, slack: 0, pause: 0, changes, seen };
        let (units, begins) = usage.debit(&debit, time);
        let from = now + Duration::from_micros(begins - time);
        let entries = Entries { fleet: None, share: Some(quota.back_at(begins)) };
        if units > 0 {
            Ok(Grant { units, from, until: from + self.terms.lease, grace_until: Timestamp::NEVER, entries })
        } else {
            Err(from)
        }
    }

    /// It starts as full as the fleet last was, so that a quota that is used up stays so.
    fn share(&mut self, now: Timestamp) -> &mut (Usage, FleetClock) {
        let Self { terms, seen, clock, share, .. } = self;
        share.get_or_insert_with(|| (seen.scaled(terms.share(1), terms.quota, clock.at_least(now)), *clock))
    }

    /// The units now count from `now`, and not from the end of their grant.
    #[inline]
    pub(super) fn spend(&mut self, Grant { units, entries, .. }: Grant, now: Timestamp) -> Entries {
        self.spent_at = now;
        let due = self.terms.quota.back_at(self.clock.at_most(now));
        let fleet = if due == OWED { entries.fleet } else { Some(entries.fleet.map_or(due, |held| held.min(due))) };
        self.move_units(units, entries.fleet, fleet, now);
        Entries { fleet, ..entries }
    }

    pub(super) fn give_back(&mut self, grant: Grant, now: Timestamp) {
        let units = -grant.units.cast_signed();
        match grant.entries {
            // Later turns were planned around it, so it is for the next call or for none.
            Entries { fleet: Some(OWED), .. } | Entries { share: Some(OWED), .. } if grant.from > now => {
                self.grants.push(grant);
            }
            Entries { fleet: Some(OWED), share } => {
                self.correct(Entries { fleet: Some(OWED_UNLESS_QUEUED), share }, units, now);
            }
            entries => self.correct(entries, units, now),
        }
    }

    /// Counts units that were used without a grant.
    pub(super) fn charge(&mut self, units: u64, is_alone: bool, now: Timestamp) -> Entries {
        let (quota, part) = (self.terms.quota, self.terms.share(units));
        let share = is_alone.then(|| part.back_at(self.share(now).1.at_least(now)));
        let fleet = Some(quota.back_at(self.clock.at_most(now))).filter(|&due| due != OWED || !is_alone);
        self.spent_at = now;
        self.correct(Entries { fleet, share }, units.cast_signed(), now);
        Entries { fleet, share }
    }

    pub(super) fn correct(&mut self, entries: Entries, units: i64, now: Timestamp) {
        if let (Some(back_at), Some((usage, clock))) = (entries.share, &mut self.share) {
            usage.catch_up(self.terms.share(1), clock.at_least(now));
            usage.change(back_at, units);
        }
        if let Some(back_at) = entries.fleet {
            self.news.change(back_at, units);
            self.report_at = self.report_at.min(now + CORRECTION_DELAY);
        }
        if units < 0 {
            self.trust_seen_until = Timestamp::MIN;
        } else {
            // The fleet may now be overdrawn, and only it can tell.
            while !self.grants.is_empty() && self.terms.quota.burst == 0 && units.cast_unsigned() > self.in_stock() {
                self.drop_grant(0, now);
            }
        }
    }

    #[inline]
    fn move_units(&mut self, units: u64, from: Option<Micros>, to: Option<Micros>, now: Timestamp) {
        let Some(to) = to.filter(|&to| Some(to) != from) else { return };
        self.report_at = self.report_at.min(now + self.terms.report_within());
        match from {
            Some(from) => self.news.move_units(units, from, to),
            None => self.news.change(to, units.cast_signed()),
        }
    }

    pub(super) fn pause(&mut self, until: Timestamp, now: Timestamp) {
        if until > self.paused_until {
            (self.paused_until, self.has_new_pause) = (until, true);
            self.report_at = self.report_at.min(now + CORRECTION_DELAY);
        }
    }

    /// The request for `wanted` and for a batch, with all that there is to report.
    pub(super) fn request(&mut self, wanted: Option<Wanted>, now: Timestamp) -> Debit {
        let Terms { quota, lease, .. } = self.terms;
        let Wanted { cost, latest, total } = wanted.unwrap_or(Wanted { cost: 1, latest: now, total: 0 });
        let is_batched = (wanted.is_some() || self.is_running_low(now)) && cost <= quota.capacity() / 2;
        let batch = if is_batched { self.batch(now) } else { 0 };
        if wanted.is_some() && quota.burst == 0 {
            // Too little for this call, and perhaps just what the fleet lacks for it.
            while let Some(place) = self.grants.iter().position(|grant| grant.units < cost && grant.from <= now) {
                self.drop_grant(place, now);
            }
        }
        let (wait, round_trip) = (latest.since(now), self.round_trip());
        let (fewest, lease, slack) = match (quota.burst, batch) {
            (0, _) => (cost, lease + 2 * round_trip, self.terms.slack() + round_trip),
            // Only the calls that wait for it will spend it, as soon as they can.
            (_, 0) => (cost, Duration::ZERO, Duration::ZERO),
            // A burst comes back a unit at a time, and waiters would need a request each.
            _ if wait >= lease => (cost.max(batch.min(total)), lease, lease),
            _ => (cost, lease, lease),
        };
        let [wait, lease, slack] = [wait, lease, slack].map(micros);
        Debit { least: fewest, most: total.saturating_add(batch), wait, lease, slack, ..self.report(now) }
    }

    /// A request that asks for nothing.
    pub(super) fn report(&mut self, now: Timestamp) -> Debit {
        let pause = if std::mem::take(&mut self.has_new_pause) { micros(self.paused_until.since(now)) } else { 0 };
        (self.report_at, self.wants_batch) = (Timestamp::NEVER, false);
        Debit { pause, changes: self.news.send(), ..self.probe() }
    }

    /// A request that changes nothing, however often and however late it runs.
    pub(super) fn probe(&self) -> Debit {
        let (quota, seen, changes) = (self.terms.quota, self.seen.clone(), Vec::new());
        Debit { quota, least: 0, most: 0, wait: 0, lease: 0, slack: 0, pause: 0, changes, seen }
    }

    /// Forgets what is too old to matter, and tells whether anything is left to report.
    pub(super) fn has_news(&mut self, now: Timestamp) -> bool {
        self.news.forget_before(self.clock.at_least(now));
        (self.report_at, self.wants_batch) = (now, false);
        let has_news = !self.news.is_empty() || self.has_new_pause && self.paused_until > now;
        if !has_news {
            self.report_at = Timestamp::NEVER;
        }
        has_news
    }

    /// Gives the grant's beginning, whether or not there is a grant.
    pub(super) fn answered(&mut self, debit: &Debit, reply: Debited, clock: FleetClock, is_alone: bool) -> Timestamp {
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
            let end = debit.end(from, clock.read);
            let mut until = clock.surely_before(end);
            let mut grace_until = until;
            if debit.quota.burst > 0 {
                // While earlier grants are still being earned back, spending this one later changes nothing.
                let free_until = clock.surely_before(self.seen.earned_at(debit.quota, units));
                until = until.max(begins).max(free_until.min(begins + self.terms.lease));
                grace_until = if debit.lease == 0 { until.max(begins + SHORTEST_LEASE) } else { until };
            }
            let entries = Entries { fleet: Some(debit.quota.back_at(end)), share: None };
            self.grants.push(Grant { units, from: begins, until, grace_until, entries });
        }
        self.trust_seen_until = if units < debit.most { now + self.terms.refusal_memory() } else { Timestamp::MIN };
        if units < debit.most && self.batch(now) > 0 {
            self.next_batch_at = clock.sent + self.terms.batch_time().min(self.terms.refusal_memory());
        }
        self.wants_batch = self.wants_batch && self.is_running_low(now);
        begins
    }

    pub(super) fn failed(&mut self, debit: &Debit, now: Timestamp) {
        self.news.failed();
        self.has_new_pause |= debit.pause > 0;
        self.report_at = now;
    }

    pub(super) fn available(&self, now: Timestamp) -> u64 {
        self.in_stock()
            + match &self.share {
                Some((usage, clock)) => usage.unused(self.terms.share(1), clock.at_least(now)),
                None => self.seen.unused(self.terms.quota, self.clock.at_least(now)),
            }
    }

    /// Not while its units count, so that the cap on `per` values also caps the fleet's keys.
    pub(super) fn is_idle(&self, now: Timestamp) -> bool {
        self.news.is_empty() && self.paused_until.max(self.spent_at + self.terms.counts_for()) <= now
    }
}
