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
use super::debit::{Debit, Quota, UNSPENT};
use crate::util::low_water::LowWater;

/// Past this many entries, the two that end first become one. That only delays a call.
const MAX_ENTRIES: usize = 256;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Usage {
    /// When the fleet made this record. Another time than before means that it had lost the earlier one.
    created: Micros,
    /// It is kept this long, which never shrinks, so that its expiry cannot be taken for a loss.
    pub(super) keep_until: Micros,
    pub(crate) paused_until: Micros,
    /// What the rest was counted under.
    quota: Quota,
    /// With a `burst`: the units that were yet to be earned back at `owed_at`.
    owed: f64,
    owed_at: Micros,
    low_water: LowWater,
    /// Without one: when units come back, and how many, earliest first.
    entries: Vec<(Micros, u64)>,
}

impl Usage {
    /// Gives the units of the grant, and when it begins.
    pub(crate) fn debit(&mut self, debit: &Debit, now: Micros) -> (u64, Micros) {
        self.adapt(debit.quota, now);
        if self.created != debit.seen.created {
            self.restore(debit.seen.clone(), now);
        }
        for &(entry, units) in &debit.changes {
            self.change(entry, units, now);
        }
        if debit.pause > 0 {
            self.paused_until = self.paused_until.max(now + debit.pause);
        }
        let granted = self.grant(debit, now);
        let last_back = self.entries.last().map_or(0, |entry| entry.0);
        self.keep_until = self.keep_until.max(self.paused_until).max(self.earned_at(0) + 1).max(last_back);
        if self.created == 0 {
            self.created = now;
        }
        granted
    }

    /// Brings it up to `now`, and under `quota`. Units stay used: each comes back a new period after it was spent, or up
    /// to the new burst or count, at the new rate.
    pub(crate) fn adapt(&mut self, quota: Quota, now: Micros) {
        (self.owed, self.owed_at) = (self.owed(now), now);
        let old = std::mem::replace(&mut self.quota, quota);
        if old == quota {
            return;
        }
        self.entries.retain(|entry| entry.0 > now);
        if old.burst == 0 && quota.burst == 0 {
            self.entries.iter_mut().for_each(|entry| entry.0 = (entry.0 + quota.period).saturating_sub(old.period));
            return;
        }
        let used = (self.owed + self.used_after(now) as f64).min(quota.capacity() as f64);
        (self.owed, self.low_water, self.entries) = (0.0, LowWater::default(), Vec::new());
        if quota.burst > 0 {
            self.owed = used;
        } else if used >= 1.0 {
            self.entries.push((now + quota.time_for(used as u64), used as u64));
        }
    }

    /// With a `burst`: when no more than `units` are owed.
    pub(crate) fn earned_at(&self, units: u64) -> Micros {
        self.owed_at + ((self.owed - units as f64) / self.quota.per_micro()) as Micros
    }

    /// From when `units` fit within `capacity`.
    pub(crate) fn turn(&self, units: u64, capacity: u64, now: Micros) -> Micros {
        let mut from = now.max(self.paused_until);
        if self.quota.burst > 0 {
            let excess = self.owed(now) + units as f64 - capacity as f64;
            return from.max(now + (excess / self.quota.per_micro()).ceil() as Micros);
        }
        let mut used = self.used_after(0);
        for &(back_at, back) in &self.entries {
            if used + units <= capacity {
                break;
            }
            (used, from) = (used - back, from.max(back_at));
        }
        from
    }

    /// The part of [`debit`](Self::debit) that grants. The request's capacity and period may differ from the usage's.
    pub(crate) fn grant(&mut self, debit: &Debit, now: Micros) -> (u64, Micros) {
        (self.owed, self.owed_at) = (self.owed(now), now);
        self.entries.retain(|&(back_at, units)| back_at > now && units > 0);
        let (quota, from) = (debit.quota, self.turn(debit.least, debit.quota.capacity(), now));
        let mut units = 0;
        if debit.most > 0 && from <= now + debit.wait && quota.burst > 0 {
            let earned_by = |time: Micros| (time - now) as f64 * quota.per_micro();
            let owed = self.owed.max(earned_by(debit.end(from, now)));
            units = ((quota.burst as f64 + earned_by(from) - owed) as u64).min(debit.most).max(debit.least);
            // As of the last moment at which this grant may be spent, so that no refund takes away what covers it.
            self.low_water.note(now, (self.owed - earned_by(from + debit.slack)) as u64);
            self.owed = owed + units as f64;
        } else if debit.most > 0 && from <= now + debit.wait {
            units = quota.calls.saturating_sub(self.used_after(from)).min(debit.most);
            *self.entry(debit.entry(from, now)) += units;
        }
        while self.entries.len() > MAX_ENTRIES {
            let (_, first) = self.entries.remove(0);
            self.entries[0].1 += first;
        }
        (units, from)
    }

    /// No count goes below zero.
    pub(crate) fn change(&mut self, entry: Micros, units: i64, now: Micros) {
        (self.owed, self.owed_at) = (self.owed(now), now);
        if self.quota.burst == 0 {
            let count = self.entry(entry);
            *count = count.saturating_add_signed(units);
        } else if units > 0 {
            self.low_water.note(now, self.owed as u64);
            self.owed += units as f64;
        } else if entry < UNSPENT || self.owed <= self.quota.burst as f64 {
            let refund = self.low_water.refund(entry % UNSPENT, units.unsigned_abs(), self.owed.ceil() as u64);
            self.owed = (self.owed - refund as f64).max(0.0);
        }
    }

    /// Takes the larger of each count, so that it does not matter how many members restore the same usage.
    fn restore(&mut self, mut seen: Self, now: Micros) {
        seen.adapt(self.quota, now);
        self.paused_until = self.paused_until.max(seen.paused_until);
        if seen.owed > self.owed {
            (self.owed, self.low_water) = (seen.owed, seen.low_water);
        }
        for (back_at, units) in seen.entries {
            let count = self.entry(back_at);
            *count = units.max(*count);
        }
    }

    pub(crate) fn unused(&self, now: Micros) -> u64 {
        self.quota.capacity().saturating_sub(self.owed(now).ceil() as u64 + self.used_after(now))
    }

    /// The same usage of a `part` of its quota, to the nearest unit.
    pub(crate) fn scaled(&self, part: Quota, now: Micros) -> Self {
        let share = part.capacity() as f64 / self.quota.capacity() as f64;
        let (owed, low_water) = (self.owed(now) * share, LowWater::default());
        let mut scaled = Self { quota: part, owed, owed_at: now, low_water, ..self.clone() };
        let (mut later, mut counted) = (0, 0);
        for (_, units) in scaled.entries.iter_mut().rev() {
            later += *units;
            *units = (later as f64 * share).round() as u64 - counted;
            counted += *units;
        }
        scaled
    }

    fn owed(&self, now: Micros) -> f64 {
        if self.quota.burst == 0 {
            return 0.0;
        }
        (self.owed - now.saturating_sub(self.owed_at) as f64 * self.quota.per_micro()).max(0.0)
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

/// In Redis a usage is little-endian doubles: its numbers in order, and then its entries or its marks.
#[cfg(feature = "redis")]
impl Usage {
    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let Quota { calls, period, burst } = self.quota;
        let first = [self.created, self.keep_until, self.paused_until, calls, period, burst].map(|it| it as f64);
        let pairs = self.entries.iter().chain(&self.low_water.0).flat_map(|&(time, units)| [time as f64, units as f64]);
        first.into_iter().chain([self.owed, self.owed_at as f64]).chain(pairs).flat_map(f64::to_le_bytes).collect()
    }

    pub(super) fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let numbers: Vec<_> = bytes.as_chunks().0.iter().copied().map(f64::from_le_bytes).collect();
        let (first, pairs) = numbers.split_first_chunk::<8>()?;
        let [created, keep_until, paused_until, calls, period, burst, _, owed_at] = first.map(|it| it as u64);
        let pairs = pairs.as_chunks().0.iter().map(|&[time, units]| (time as Micros, units as u64)).collect();
        let (entries, marks) = if burst > 0 { (Vec::new(), pairs) } else { (pairs, Vec::new()) };
        let (quota, low_water) = (Quota { calls, period, burst }, LowWater(marks));
        Some(Self { created, keep_until, paused_until, quota, owed: first[6], owed_at, low_water, entries })
    }
}
