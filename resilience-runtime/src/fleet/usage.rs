//! What a fleet has granted of one rate limit. `lua/fleet/debit.lua` does in Redis what [`Usage::debit`] does here.
//!
//! A grant can be spent from one time to another. Without a `burst` it then counts until a period after the later one,
//! unless its holder reports that it was spent earlier, or not at all. With a `burst` it counts as spent at the later one.
//! Either way the limit holds whenever it is spent, and whether or not its holder ever reports.

#![expect(
    clippy::cast_precision_loss,
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "Lua has only doubles, and counts and microseconds stay below 2^53"
)]

use super::clock::Micros;

/// Past this many entries, the two that end first become one. That only delays a call.
const MAX_ENTRIES: usize = 256;

/// With a `burst`, units have no time at which they come back. This stands in its place.
pub(crate) const OWED: Micros = 0;

/// The same, for units that were granted and not spent. While later grants are waiting for their time, the units stay owed,
/// or a new grant would begin at the same time as one of those.
pub(crate) const OWED_UNLESS_QUEUED: Micros = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Quota {
    pub(crate) calls: u64,
    pub(crate) period: Micros,
    /// Zero for a sliding window.
    pub(crate) burst: u64,
}

impl Quota {
    /// The most that can be spent at once.
    #[inline]
    pub(crate) fn capacity(self) -> u64 {
        if self.burst > 0 { self.burst } else { self.calls }
    }

    /// Units that come back within this time of each other share an entry.
    #[inline]
    pub(crate) fn slice(self) -> Micros {
        if self.calls > 128 { self.period.div_ceil(120) } else { 1 }
    }

    /// When units that are spent `at` this time come back.
    #[inline]
    pub(crate) fn back_at(self, at: Micros) -> Micros {
        if self.burst > 0 { OWED } else { (at + self.period).next_multiple_of(self.slice()) }
    }

    /// The time in which the rate earns `units`.
    pub(crate) fn time_for(self, units: u64) -> Micros {
        (units as f64 / self.per_micro()).ceil() as Micros
    }

    fn per_micro(self) -> f64 {
        self.calls as f64 / self.period as f64
    }
}

/// Reports what became of earlier grants, and asks for another.
#[derive(Debug)]
pub(crate) struct Debit {
    pub(crate) quota: Quota,
    /// The grant begins as soon as `least` units fit, and has as many as fit then, up to `most`.
    pub(crate) least: u64,
    pub(crate) most: u64,
    /// There is no grant if it would begin later than this from now.
    pub(crate) wait: Micros,
    /// It ends no earlier than `lease` from now, and `slack` after it begins.
    pub(crate) lease: Micros,
    pub(crate) slack: Micros,
    /// No grant begins within this time, for any member.
    pub(crate) pause: Micros,
    /// Units to add or take away, by the time at which they come back.
    pub(crate) changes: Vec<(Micros, i64)>,
    /// The usage in the last reply, from which a fleet that has lost its data gets it back.
    pub(crate) seen: Usage,
}

impl Debit {
    /// The last moment for spending a grant that begins at `from`.
    pub(crate) fn end(&self, from: Micros, now: Micros) -> Micros {
        (from + self.slack).max(now + self.lease)
    }
}

#[derive(Debug)]
pub(crate) struct Debited {
    /// Zero if there is no grant.
    pub(crate) units: u64,
    /// When the grant begins, or would have.
    pub(crate) from: Micros,
    pub(crate) usage: Usage,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Usage {
    /// When the fleet made this record. Another time than before means that it had lost the earlier one.
    created: Micros,
    /// It is kept this long, which never shrinks, so that its expiry cannot be taken for a loss.
    pub(super) keep_until: Micros,
    pub(crate) paused_until: Micros,
    /// With a `burst`: the units that were yet to be earned back at `owed_at`.
    owed: f64,
    owed_at: Micros,
    /// Without one: when units come back, and how many, earliest first.
    entries: Vec<(Micros, u64)>,
}

impl Usage {
    /// Gives the units of the grant, and when it begins.
    pub(crate) fn debit(&mut self, debit: &Debit, now: Micros) -> (u64, Micros) {
        let quota = debit.quota;
        self.catch_up(quota, now);
        if self.created != debit.seen.created {
            self.restore(&debit.seen, quota, now);
        }
        for &(back_at, units) in &debit.changes {
            if back_at != OWED_UNLESS_QUEUED {
                self.change(back_at, units);
            } else if self.owed <= quota.burst as f64 {
                self.change(OWED, units);
            }
        }
        self.entries.retain(|&(back_at, units)| back_at > now && units > 0);
        if debit.pause > 0 {
            self.paused_until = self.paused_until.max(now + debit.pause);
        }

        let from = self.turn(quota, debit.least, now);
        let units = if debit.most > 0 && from <= now + debit.wait { self.grant(debit, from, now) } else { 0 };

        while self.entries.len() > MAX_ENTRIES {
            let (_, first) = self.entries.remove(0);
            self.entries[0].1 += first;
        }
        let last_back = self.entries.last().map_or(0, |entry| entry.0);
        self.keep_until = self.keep_until.max(self.paused_until).max(self.earned_at(quota, 0) + 1).max(last_back);
        if self.created == 0 {
            self.created = now;
        }
        (units, from)
    }

    /// Takes off what the rate has earned back.
    pub(crate) fn catch_up(&mut self, quota: Quota, now: Micros) {
        (self.owed, self.owed_at) = (self.owed(quota, now), now);
    }

    /// With a `burst`: when no more than `units` are owed.
    pub(crate) fn earned_at(&self, quota: Quota, units: u64) -> Micros {
        self.owed_at + ((self.owed - units as f64) / quota.per_micro()) as Micros
    }

    /// From when `units` fit.
    pub(crate) fn turn(&self, quota: Quota, units: u64, now: Micros) -> Micros {
        let mut from = now.max(self.paused_until);
        if quota.burst > 0 {
            let excess = self.owed(quota, now) + units as f64 - quota.burst as f64;
            return from.max(now + (excess / quota.per_micro()).ceil() as Micros);
        }
        let mut used = self.used_after(0);
        for &(back_at, back) in &self.entries {
            if used + units <= quota.calls {
                break;
            }
            (used, from) = (used - back, from.max(back_at));
        }
        from
    }

    fn grant(&mut self, debit: &Debit, from: Micros, now: Micros) -> u64 {
        let (quota, end) = (debit.quota, debit.end(from, now));
        if quota.burst > 0 {
            let earned_by = |time: Micros| (time - now) as f64 * quota.per_micro();
            let owed = self.owed.max(earned_by(end));
            let units = ((quota.burst as f64 + earned_by(from) - owed) as u64).min(debit.most).max(debit.least);
            self.owed = owed + units as f64;
            return units;
        }
        let units = quota.calls.saturating_sub(self.used_after(from)).min(debit.most);
        self.change(quota.back_at(end), units.cast_signed());
        units
    }

    /// No count goes below zero.
    pub(crate) fn change(&mut self, back_at: Micros, units: i64) {
        if back_at == OWED {
            self.owed = (self.owed + units as f64).max(0.0);
        } else {
            let entry = self.entry(back_at);
            *entry = entry.saturating_add_signed(units);
        }
    }

    /// Takes the larger of each count, so that it does not matter how many members restore the same usage.
    fn restore(&mut self, seen: &Self, quota: Quota, now: Micros) {
        self.paused_until = self.paused_until.max(seen.paused_until);
        self.owed = self.owed.max(seen.owed(quota, now));
        for &(back_at, units) in &seen.entries {
            let entry = self.entry(back_at);
            *entry = units.max(*entry);
        }
    }

    pub(crate) fn unused(&self, quota: Quota, now: Micros) -> u64 {
        let used = if quota.burst > 0 { self.owed(quota, now).ceil() as u64 } else { self.used_after(now) };
        quota.capacity().saturating_sub(used)
    }

    /// The same usage of `part` of a `whole` quota, to the nearest unit.
    pub(crate) fn scaled(&self, part: Quota, whole: Quota, now: Micros) -> Self {
        let share = part.capacity() as f64 / whole.capacity() as f64;
        let mut scaled = Self { owed: self.owed(whole, now) * share, owed_at: now, ..self.clone() };
        let (mut later, mut counted) = (0, 0);
        for (_, units) in scaled.entries.iter_mut().rev() {
            later += *units;
            *units = (later as f64 * share).round() as u64 - counted;
            counted += *units;
        }
        scaled
    }

    fn owed(&self, quota: Quota, now: Micros) -> f64 {
        (self.owed - now.saturating_sub(self.owed_at) as f64 * quota.per_micro()).max(0.0)
    }

    fn used_after(&self, time: Micros) -> u64 {
        self.entries.iter().filter(|entry| entry.0 > time).map(|entry| entry.1).sum()
    }

    fn entry(&mut self, back_at: Micros) -> &mut u64 {
        let place = self.entries.binary_search_by_key(&back_at, |entry| entry.0).unwrap_or_else(|place| {
            self.entries.insert(place, (back_at, 0));
            place
        });
        &mut self.entries[place].1
    }
}

/// In Redis a usage is its fields in order, each a little-endian double.
#[cfg(feature = "redis")]
impl Usage {
    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let times = [self.created, self.keep_until, self.paused_until].map(|time| time as f64);
        let entries = self.entries.iter().flat_map(|&(back_at, units)| [back_at as f64, units as f64]);
        times.into_iter().chain([self.owed, self.owed_at as f64]).chain(entries).flat_map(f64::to_le_bytes).collect()
    }

    pub(super) fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let numbers: Vec<_> = bytes.as_chunks().0.iter().copied().map(f64::from_le_bytes).collect();
        let (&[created, keep_until, paused_until, owed, owed_at], entries) = numbers.split_first_chunk()?;
        let [created, keep_until, paused_until, owed_at] =
            [created, keep_until, paused_until, owed_at].map(|time| time as Micros);
        let entries = entries.as_chunks().0.iter().map(|&[back_at, units]| (back_at as Micros, units as u64));
        Some(Self { created, keep_until, paused_until, owed, owed_at, entries: entries.collect() })
    }
}
