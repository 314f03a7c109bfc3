//! A sliding window log. It serves a limit that has no `burst`, and is handed the time.
//!
//! No span of one period holds more than the rate's count of starts. The log has at most `MAX_ENTRIES` entries. For a
//! larger count, the starts within one slice of the period share an entry, and all count as the last of them. That only
//! ever delays a call, and by at most one slice.

use std::collections::VecDeque;
use std::time::Duration;

use super::reservations::Reservations;
use crate::settings::Rate;
use crate::util::clock::Timestamp;

/// 2 KiB.
const MAX_ENTRIES: usize = 128;

/// A few less than the entries, because a period overlaps a slice at each end.
const SLICES: u32 = 120;

#[derive(Debug)]
pub(super) struct Window {
    rate: Rate,
    /// Times, oldest first, with the number of starts at each.
    log: VecDeque<(Timestamp, u64)>,
    /// The sum of those numbers.
    used: u64,
    /// The last moment that shares the newest entry.
    slice_end: Timestamp,
}

impl Window {
    /// With `used` calls, up to the count, that come back evenly at the rate.
    pub(super) fn new(rate: Rate, used: u64, now: Timestamp) -> Self {
        let mut window = Self { rate, log: VecDeque::new(), used: 0, slice_end: Timestamp::MIN };
        let used = u32::try_from(used).unwrap_or(u32::MAX).min(rate.calls);
        let (step, mut added) = (rate.calls.div_ceil(SLICES), 0);
        while added < used {
            let calls = step.min(used - added);
            added += calls;
            window.add(now - rate.period + rate.period * added / rate.calls, calls.into());
        }
        window
    }

    pub(super) fn set_rate(&mut self, rate: Rate, now: Timestamp) {
        self.expire(now);
        if rate.period > self.rate.period {
            // As they stand, a second's calls would shut an hourly limit for the whole hour.
            *self = Self::new(rate, self.used, now);
        } else {
            (self.rate, self.slice_end) = (rate, Timestamp::MIN);
            self.expire(now);
        }
    }

    /// Forgets the starts that are a period old. The other methods expect this to come first.
    pub(super) fn expire(&mut self, now: Timestamp) {
        while let Some(&(at, calls)) = self.log.front()
            && at + self.rate.period <= now
        {
            self.used -= calls;
            self.log.pop_front();
        }
    }

    pub(super) fn rate(&self) -> Rate {
        self.rate
    }

    pub(super) fn used(&self) -> u64 {
        self.used
    }

    pub(super) fn unused(&self) -> u64 {
        u64::from(self.rate.calls).saturating_sub(self.used)
    }

    pub(super) fn slice_end(&self) -> Timestamp {
        self.slice_end
    }

    pub(super) fn is_sliced(&self) -> bool {
        self.rate.calls as usize > MAX_ENTRIES
    }

    pub(super) fn add(&mut self, at: Timestamp, calls: u64) {
        self.used += calls;
        if let Some(newest) = self.log.back_mut().filter(|newest| at <= self.slice_end.max(newest.0)) {
            *newest = (newest.0.max(at), newest.1 + calls);
            return;
        }
        // Only after a change of rate, or corrections past it.
        if self.log.len() == MAX_ENTRIES
            && let Some((_, oldest)) = self.log.pop_front()
        {
            self.log[0].1 += oldest;
        }
        self.log.push_back((at, calls));
        self.slice_end = at + if self.is_sliced() { self.rate.period / SLICES } else { Duration::ZERO };
    }

    /// Takes back units that were added `at` this time, unless they have come back already.
    pub(super) fn remove(&mut self, at: Timestamp, units: u64, now: Timestamp) {
        let place = self.log.partition_point(|entry| entry.0 < at);
        let Some((_, count)) = self.log.get_mut(place).filter(|_| at + self.rate.period > now) else { return };
        let units = units.min(*count);
        *count -= units;
        self.used -= units;
        if *count == 0 {
            self.log.remove(place);
            if place == self.log.len() {
                self.slice_end = Timestamp::MIN;
            }
        }
    }

    /// From when `cost` fits, which is at most the rate's count, after the starts so far and those that are `reserved`.
    /// It may be in the past.
    pub(super) fn next_slot(&self, reserved: &Reservations, cost: u64) -> Timestamp {
        let count = u64::from(self.rate.calls) + 1 - cost;
        if self.used + reserved.len() < count {
            return Timestamp::MIN;
        }
        if reserved.len() == 0 && self.used == count {
            return self.log[0].0 + self.rate.period;
        }
        // A period after the `count`th latest of them all.
        let (mut started, mut reserved) =
            (self.log.iter().rev().copied().peekable(), reserved.latest_first().peekable());
        let mut seen = 0;
        while let Some((at, calls)) = if started.peek() > reserved.peek() { started.next() } else { reserved.next() } {
            seen += calls;
            if seen >= count {
                return at + self.rate.period;
            }
        }
        Timestamp::MIN
    }
}
