//! The generic cell rate algorithm (GCRA), with a seqlock around its pace. It serves a limit that has a `burst`.
//!
//! The state is one word, the theoretical arrival time `tat`. A call's slot is `burst - 1` intervals before `tat`, and
//! taking the slot moves `tat` on by one interval, with a compare-and-swap. A waiter reserves a slot in the future.
//!
//! `tat` is also the seqlock's sequence word. A reload sets it to `STOPPED`, writes the pace, and stores a rescaled `tat`.
//! So a swap that succeeds was computed from the pace in force. All but `take` need the bucket's lock.

use crate::util::clock::Timestamp;
use crate::util::sync::Ordering::{AcqRel, Acquire, Release};
use crate::util::sync::{AtomicU32, AtomicU64};

/// Stands in `tat` while the pace changes, and while the limit has no `burst`.
const STOPPED: u64 = 0;

/// Before any reading of the clock, and far from `STOPPED`.
pub(super) const LONG_AGO: Timestamp = Timestamp(1 << 60);

/// A year, in nanoseconds.
const LONGEST_DEBT: i64 = 365 * 24 * 3600 * 1_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Pace {
    /// The nanoseconds between two calls.
    pub(super) interval: u64,
    pub(super) burst: u32,
}

impl Pace {
    /// The calls that are yet to be earned back.
    pub(super) fn owed(self, tat: Timestamp, now: Timestamp) -> u64 {
        tat.0.saturating_sub(now.0).div_ceil(self.interval)
    }

    /// `tat` at the pace `new`. It keeps the number of calls that are owed, up to the new burst and the
    /// waiters' slots, or a lowered limit would lock everyone out.
    pub(super) fn rescale(self, tat: Timestamp, new: Self, now: Timestamp) -> Timestamp {
        if tat <= now {
            // Still idle, but changed, so that a call which has read the old pace starts over.
            return Timestamp(tat.0 - 1);
        }
        let time_for = |calls: u32| u128::from(new.interval) * u128::from(calls);
        let owed = u128::from(tat.0 - now.0) * u128::from(new.interval) / u128::from(self.interval);
        let owed = owed.min(time_for(new.burst) + owed.saturating_sub(time_for(self.burst)));
        now.after_nanos(owed.try_into().unwrap_or(u64::MAX))
    }
}

#[derive(Debug)]
pub(super) struct Gcra {
    /// The theoretical arrival time: when the whole burst is available again.
    tat: AtomicU64,
    /// The pace that `tat` is measured in. The settings will not do, because they change before `tat` does.
    interval: AtomicU64,
    burst: AtomicU32,
}

impl Gcra {
    pub(super) fn stopped() -> Self {
        Self { tat: AtomicU64::new(STOPPED), interval: AtomicU64::new(1), burst: AtomicU32::new(1) }
    }

    pub(super) fn start(&self, pace: Pace, tat: Timestamp) {
        self.interval.store(pace.interval, Release);
        self.burst.store(pace.burst, Release);
        self.tat.store(tat.0, Release);
    }

    /// Gives the last `tat`.
    pub(super) fn stop(&self) -> Timestamp {
        Timestamp(self.tat.swap(STOPPED, AcqRel))
    }

    pub(super) fn tat(&self) -> Timestamp {
        Timestamp(self.tat.load(Acquire))
    }

    #[inline]
    pub(super) fn pace(&self) -> Pace {
        Pace { interval: self.interval.load(Acquire), burst: self.burst.load(Acquire) }
    }

    /// The first time from `earliest` on at which `units` have been earned, were they taken one after another.
    pub(super) fn slot_for(&self, units: u64, earliest: Timestamp) -> Timestamp {
        let Pace { interval, burst } = self.pace();
        let paid_off = self.tat().max(earliest).after_nanos(interval.saturating_mul(units));
        Timestamp(paid_off.0.saturating_sub(interval.saturating_mul(burst.into()))).max(earliest)
    }

    pub(super) fn whole_units_owed(&self, now: Timestamp) -> u64 {
        self.tat().0.saturating_sub(now.0) / self.pace().interval
    }

    /// Counts more units as owed, or fewer. No more than the whole burst comes back.
    pub(super) fn shift(&self, units: i64, now: Timestamp) {
        let nanos = i64::try_from(self.pace().interval).unwrap_or(i64::MAX).saturating_mul(units).min(LONGEST_DEBT);
        let _ =
            self.tat.fetch_update(AcqRel, Acquire, |tat| Some(tat.max(now.0).saturating_add_signed(nanos).max(now.0)));
    }

    /// Takes `cost`, which is at most the burst, in the first slot from `earliest` on, if that is no later than `latest`.
    /// Either way it tells when the slot is. The time in a refusal holds only under the bucket's lock.
    #[inline]
    pub(super) fn take(&self, cost: u64, earliest: Timestamp, latest: Timestamp) -> Result<Timestamp, Timestamp> {
        let mut tat = self.tat.load(Acquire);
        while tat != STOPPED {
            let Pace { interval, burst } = self.pace();
            let slot = Timestamp(tat.saturating_sub(interval.saturating_mul(u64::from(burst) - cost))).max(earliest);
            if slot > latest {
                return Err(slot);
            }
            let next = Timestamp(tat).max(earliest).after_nanos(interval.saturating_mul(cost));
            match self.tat.compare_exchange_weak(tat, next.0, AcqRel, Acquire) {
                Ok(_) => return Ok(slot),
                Err(changed) => tat = changed,
            }
        }
        Err(Timestamp::NEVER)
    }
}
