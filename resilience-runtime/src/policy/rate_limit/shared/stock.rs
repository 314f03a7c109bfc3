//! The units that a fleet has granted to this process, and what it has yet to tell the fleet of them.
//!
//! A call spends only from a grant, within the grant's time. The stock is handed the time, and takes no lock.

mod exchange;
mod share;

use std::time::Duration;

pub(super) use self::exchange::Wanted;

use super::demand::{BATCHES_IN_A_SPAN, Demand, LARGE_BATCHES_IN_A_SPAN};
use super::news::News;
use super::terms::{SHORTEST_LEASE, Terms};
use crate::fleet::{FleetClock, Micros, UNSPENT, Usage};
use crate::util::clock::Timestamp;

/// Others may be refused for want of units that were given back, so those are reported soon.
const CORRECTION_DELAY: Duration = Duration::from_millis(10);

/// While a quota is ample, a process with few calls keeps a small batch for this long.
const LONG_LEASE: Duration = Duration::from_secs(1);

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

/// Where units are counted: in the fleet's usage, in the share's, or in both.
#[derive(Clone, Copy, Debug)]
pub(in crate::policy::rate_limit) struct Entries {
    fleet: Option<Micros>,
    share: Option<Micros>,
}

#[derive(Debug)]
pub(super) struct Stock {
    pub(super) terms: Terms,
    grants: Vec<Grant>,
    /// Over a lease, and over `LONG_LEASE`.
    demand: [Demand; 2],
    wants_batch: bool,
    /// For the next request, which must be sent by `report_at`.
    news: News,
    report_at: Timestamp,
    has_new_pause: bool,
    pub(super) paused_until: Timestamp,
    /// The fleet's usage in the latest reply.
    seen: Usage,
    clock: FleetClock,
    /// Whether three quarters of the quota was free then, and unspent units go back to it.
    is_ample: bool,
    /// After a refusal, calls are refused by `seen` until this time, with no request.
    trust_seen_until: Timestamp,
    /// After a batch came short, none is asked for before this time.
    next_batch_at: Timestamp,
    /// The usage of this process's share, since the fleet was lost.
    share: Option<(Usage, FleetClock)>,
    /// With a `burst`: the units that it has spent of that, and not reported.
    spent_alone: u64,
    /// When all that this process has spent is back.
    busy_until: Timestamp,
}

impl Stock {
    pub(super) fn new(terms: Terms, clock: FleetClock) -> Self {
        let mut seen = Usage::default();
        seen.adapt(terms.quota, clock.read);
        Self {
            terms,
            grants: Vec::new(),
            demand: [Demand::NONE; 2],
            wants_batch: false,
            news: News::default(),
            report_at: Timestamp::NEVER,
            has_new_pause: false,
            paused_until: Timestamp::MIN,
            seen,
            clock,
            is_ample: false,
            trust_seen_until: Timestamp::MIN,
            next_batch_at: Timestamp::MIN,
            share: None,
            spent_alone: 0,
            busy_until: Timestamp::MIN,
        }
    }

    /// Takes the heartbeat's clock, unless it has read the fleet's itself.
    pub(super) fn set_terms(&mut self, terms: Terms, clock: FleetClock) {
        if !self.clock.is_read() {
            self.clock = clock;
        }
        if std::mem::replace(&mut self.terms, terms).quota != terms.quota {
            // The fleet is about to count them anew, under other entries.
            (self.grants, self.news, self.share) = (Vec::new(), News::default(), None);
            self.seen.adapt(terms.quota, self.clock.read);
            self.trust_seen_until = Timestamp::MIN;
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
        // A call that no batch would serve must not make batches larger.
        if cost <= self.terms.largest_batch {
            self.demand[0].add(cost, self.terms.lease, now);
            self.demand[1].add(cost, LONG_LEASE, now);
        }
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

    /// Without a `burst`, the lease itself allows for a call's `lateness`.
    pub(super) fn with_grace(&self, grant: Grant, lateness: Duration) -> Grant {
        if self.terms.quota.burst > 0 { Grant { grace_until: grant.grace_until + lateness, ..grant } } else { grant }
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
            if self.terms.quota.burst == 0 {
                self.move_units(moved, from.fleet, to.fleet, now);
            }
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
        if self.terms.quota.burst == 0 && grant.units > 0 {
            self.give_back(grant, now);
        }
    }

    #[inline]
    fn is_running_low(&mut self, now: Timestamp) -> bool {
        now >= self.next_batch_at && self.in_stock() < self.batch(now).0.div_ceil(2)
    }

    #[inline]
    fn in_stock(&self) -> u64 {
        self.grants.iter().map(|grant| grant.units).sum()
    }

    /// Its size, and its lease.
    #[inline]
    fn batch(&mut self, now: Timestamp) -> (u64, Duration) {
        let Terms { quota, lease, largest_batch, .. } = self.terms;
        let is_too_brief = quota.burst > 0 && lease < SHORTEST_LEASE / 5 + 2 * self.round_trip();
        let batches = if self.is_ample { LARGE_BATCHES_IN_A_SPAN } else { BATCHES_IN_A_SPAN };
        let batch = if is_too_brief { 0 } else { self.demand[0].batch(largest_batch, batches, lease, now) };
        if batch == 0 && self.is_ample && lease < LONG_LEASE {
            let small = self.demand[1].batch(largest_batch / 4, batches, LONG_LEASE, now);
            return (small, if small > 0 { LONG_LEASE } else { lease });
        }
        (batch, lease)
    }

    /// A stalled reply says little of the next one.
    fn round_trip(&self) -> Duration {
        self.clock.round_trip().min(Duration::from_secs(1))
    }

    /// When `cost` could pass, if a recent refusal tells that it is after `latest`.
    pub(super) fn remembered_refusal(&mut self, cost: u64, now: Timestamp, latest: Timestamp) -> Option<Timestamp> {
        if now < self.next_batch_at && latest < self.next_batch_at || now < self.trust_seen_until {
            let turn = self.seen.turn(cost, self.terms.quota.capacity(), self.clock.read);
            Some(self.clock.surely_after(turn).max(self.next_batch_at)).filter(|turn| *turn > latest)
        } else {
            None
        }
    }

    /// The units now count from `now`, and not from the end of their grant.
    #[inline]
    pub(super) fn spend(&mut self, Grant { units, entries, .. }: Grant, now: Timestamp) -> Entries {
        self.note_spent(units, now);
        if self.terms.quota.burst > 0 {
            self.spent_alone += if entries.fleet.is_none() { units } else { 0 };
            return entries;
        }
        let due = self.terms.quota.entry_for(self.clock.at_most(now));
        let fleet = Some(entries.fleet.map_or(due, |held| held.min(due)));
        self.move_units(units, entries.fleet, fleet, now);
        Entries { fleet, ..entries }
    }

    #[inline]
    fn note_spent(&mut self, units: u64, now: Timestamp) {
        self.busy_until = match self.terms.quota {
            quota if quota.burst > 0 => self.busy_until.max(now) + Duration::from_micros(quota.time_for(units)),
            _ => now + self.terms.period(),
        };
    }

    pub(super) fn give_back(&mut self, grant: Grant, now: Timestamp) {
        let Entries { fleet, share } = grant.entries;
        if self.terms.quota.burst == 0 {
            self.correct(grant.entries, -grant.units.cast_signed(), now);
        } else if grant.from > now {
            // Later turns were planned around it, so it is for the next call or for none.
            self.grants.push(grant);
        } else {
            let entries = Entries { fleet: fleet.map(|it| it + UNSPENT), share: share.map(|it| it + UNSPENT) };
            self.correct(entries, -grant.units.cast_signed(), now);
        }
    }

    /// Counts units that were used without a grant.
    pub(super) fn charge(&mut self, units: u64, is_alone: bool, now: Timestamp) -> Entries {
        let (quota, part) = (self.terms.quota, self.terms.share(units));
        let share = is_alone.then(|| part.entry_for(self.share(now).1.at_least(now)));
        let fleet = (quota.burst == 0 || !is_alone).then(|| quota.entry_for(self.clock.at_most(now)));
        self.spent_alone += if fleet.is_none() { units } else { 0 };
        self.note_spent(units, now);
        self.correct(Entries { fleet, share }, units.cast_signed(), now);
        // The fleet may now be overdrawn, and only it can tell.
        while !self.grants.is_empty() && quota.burst == 0 && units > self.in_stock() {
            self.drop_grant(0, now);
        }
        Entries { fleet, share }
    }

    pub(super) fn correct(&mut self, entries: Entries, units: i64, now: Timestamp) {
        if let (Some(entry), Some((usage, clock))) = (entries.share, &mut self.share) {
            usage.change(entry, units, clock.at_least(now));
        }
        if let Some(entry) = entries.fleet {
            self.news.change(entry, units);
            self.report_at = self.report_at.min(now + CORRECTION_DELAY);
        }
        if units < 0 {
            self.trust_seen_until = Timestamp::MIN;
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

    pub(super) fn available(&self, now: Timestamp) -> u64 {
        self.in_stock()
            + match &self.share {
                Some((usage, clock)) => usage.unused(clock.at_least(now)),
                None => self.seen.unused(self.clock.at_least(now)),
            }
    }

    /// Not while its units count, so that the cap on `per` values also caps the fleet's keys.
    pub(super) fn is_idle(&self, now: Timestamp) -> bool {
        self.news.is_empty() && self.paused_until.max(self.busy_until) <= now
    }
}
