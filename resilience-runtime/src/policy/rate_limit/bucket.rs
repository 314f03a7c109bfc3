//! The generic cell rate algorithm (GCRA), with a seqlock around its pace.
//!
//! The state is one word, the theoretical arrival time `tat`. A call's slot is `burst - 1` intervals before `tat`, and
//! taking the slot moves `tat` on by one interval, with a compare-and-swap. A waiter reserves a slot in the future.
//!
//! `tat` is also the seqlock's sequence word. A reload sets it to `LOCKED`, writes the pace, and stores a rescaled `tat`.
//! A call trusts the pace that it read only if `tat` is the same afterwards, and otherwise starts over.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::options::RateLimitSettings;
use crate::policy::Named;
use crate::policy::per::{Instance, PerValue};
use crate::util::clock::{Timestamp, nanos};
use crate::util::sync::Ordering::{AcqRel, Acquire, Release};
use crate::util::sync::{AtomicU32, AtomicU64, Mutex};

/// Stands in `tat` while the pace changes.
const LOCKED: u64 = 0;

/// Before any reading of the clock, and far from `LOCKED`.
const LONG_AGO: u64 = 1 << 60;

#[derive(Debug)]
pub(super) struct Bucket {
    pub(super) named: Arc<Named<RateLimitSettings>>,
    /// The theoretical arrival time: when the whole burst is available again.
    tat: AtomicU64,
    /// The pace that `tat` is measured in: the nanoseconds between two calls, and the burst. The
    /// settings will not do, because they change before `tat` does.
    interval: AtomicU64,
    burst: AtomicU32,
    /// Slots that dropped waiters gave back. Its lock is also held while the pace changes.
    abandoned: Mutex<BTreeSet<Timestamp>>,
    pub(super) values: PerValue<Self>,
}

impl Bucket {
    pub(super) fn new(named: Arc<Named<RateLimitSettings>>) -> Self {
        let (interval, burst) = pace_of(&named.settings());
        Self {
            named,
            tat: AtomicU64::new(LONG_AGO),
            interval: AtomicU64::new(interval),
            burst: AtomicU32::new(burst),
            abandoned: Mutex::default(),
            values: PerValue::new(),
        }
    }

    /// Takes a slot that is no later than `latest`, or tells when the next one is.
    #[inline]
    pub(super) fn reserve(&self, now: Timestamp, latest: Timestamp) -> Result<Timestamp, Timestamp> {
        match self.take_slot(now, now) {
            Err(_) if latest > now => self.take_abandoned(now, latest).map_or_else(|| self.take_slot(now, latest), Ok),
            at_once => at_once,
        }
    }

    pub(super) fn give_back(&self, slot: Timestamp) {
        self.abandoned.lock().insert(slot);
    }

    /// It belongs to a reading of `tat` only if that is the same before and after.
    #[inline]
    fn pace(&self) -> (u64, u32) {
        (self.interval.load(Acquire), self.burst.load(Acquire))
    }

    /// Takes the next slot if it is no later than `latest`, and either way tells when it is.
    #[inline]
    fn take_slot(&self, now: Timestamp, latest: Timestamp) -> Result<Timestamp, Timestamp> {
        let mut tat = self.tat.load(Acquire);
        loop {
            if tat == LOCKED {
                tat = self.read_locked().0.0;
            }
            let (interval, burst) = self.pace();
            let slot = Timestamp(tat.saturating_sub(interval.saturating_mul(u64::from(burst - 1))));
            tat = if slot <= latest {
                let next = Timestamp(tat).max(now).after_nanos(interval);
                match self.tat.compare_exchange_weak(tat, next.0, AcqRel, Acquire) {
                    Ok(_) => return Ok(slot),
                    Err(changed) => changed,
                }
            } else {
                match self.tat.load(Acquire) {
                    same if same == tat => return Err(slot),
                    changed => changed,
                }
            };
        }
    }

    /// `tat` and its pace, once any change of pace is over.
    #[cold]
    fn read_locked(&self) -> (Timestamp, (u64, u32)) {
        let _no_writer = self.abandoned.lock();
        (Timestamp(self.tat.load(Acquire)), self.pace())
    }

    pub(super) fn available(&self, now: Timestamp) -> u32 {
        let (tat, (interval, burst)) = self.read_locked();
        let owed = nanos(tat.since(now)).div_ceil(interval.max(1));
        burst.saturating_sub(owed.try_into().unwrap_or(u32::MAX))
    }

    fn take_abandoned(&self, now: Timestamp, latest: Timestamp) -> Option<Timestamp> {
        let mut slots = self.abandoned.lock();
        while *slots.first()? < now {
            slots.pop_first();
        }
        if *slots.first()? <= latest { slots.pop_first() } else { None }
    }

    /// Keeps the number of calls that are owed, which at a new pace take another time to earn back. It
    /// is at most the new burst and the waiters' slots, or a lowered limit would lock everyone out.
    pub(super) fn update_pace(&self) {
        let _writer = self.abandoned.lock();
        let ((old, old_burst), (new, new_burst)) = (self.pace(), pace_of(&self.named.settings()));
        if (old, old_burst) == (new, new_burst) {
            return;
        }
        let tat = self.tat.swap(LOCKED, AcqRel);
        self.interval.store(new, Release);
        self.burst.store(new_burst, Release);
        // Only now, or calls that came since the reading would seem to be owed for longer.
        let now = Timestamp::now();
        let rescaled = if Timestamp(tat) <= now || old == 0 {
            // Still idle, but changed, so that a call which has read the old pace starts over.
            tat.min(now.0) - 1
        } else {
            let time_for = |calls: u32| u128::from(new) * u128::from(calls);
            let owed = u128::from(tat - now.0) * u128::from(new) / u128::from(old);
            let owed = owed.min(time_for(new_burst) + owed.saturating_sub(time_for(old_burst)));
            now.0.saturating_add(owed.try_into().unwrap_or(u64::MAX))
        };
        self.tat.store(rescaled, Release);
    }
}

/// The nanoseconds between two calls, rounded up, and the burst.
fn pace_of(settings: &RateLimitSettings) -> (u64, u32) {
    settings.rate.map_or((0, 1), |rate| (nanos(rate.period).div_ceil(rate.calls.into()), settings.burst))
}

impl Instance for Bucket {
    fn is_idle(&self, now: Timestamp) -> bool {
        self.read_locked().0 <= now
    }
}
