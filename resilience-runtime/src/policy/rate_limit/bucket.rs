//! The generic cell rate algorithm, with slots that waiting calls reserve.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::options::RateLimitSettings;
use crate::policy::Named;
use crate::policy::per::{Instance, PerValue};
use crate::util::clock::{Timestamp, nanos};
use crate::util::sync::Ordering::{AcqRel, Acquire, Release};
use crate::util::sync::{AtomicU32, AtomicU64, Mutex};

/// Stands in `full_at` while the pace changes.
const REPACING: u64 = 0;

/// Before any reading of the clock, and far from `REPACING`.
const LONG_AGO: u64 = 1 << 60;

#[derive(Debug)]
pub(super) struct Bucket {
    pub(super) named: Arc<Named<RateLimitSettings>>,
    /// When the whole burst is available again.
    full_at: AtomicU64,
    /// The pace that `full_at` is measured in: the nanoseconds between two calls, and the burst. The
    /// settings will not do, because they change before `full_at` does.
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
            full_at: AtomicU64::new(LONG_AGO),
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

    /// It belongs to a reading of `full_at` only if that is the same before and after.
    #[inline]
    fn pace(&self) -> (u64, u32) {
        (self.interval.load(Acquire), self.burst.load(Acquire))
    }

    /// Takes the next slot if it is no later than `latest`, and either way tells when it is.
    #[inline]
    fn take_slot(&self, now: Timestamp, latest: Timestamp) -> Result<Timestamp, Timestamp> {
        let mut full_at = self.full_at.load(Acquire);
        loop {
            if full_at == REPACING {
                full_at = self.settled().0.0;
            }
            let (interval, burst) = self.pace();
            let slot = Timestamp(full_at.saturating_sub(interval.saturating_mul(u64::from(burst - 1))));
            full_at = if slot <= latest {
                let next = Timestamp(full_at).max(now).after_nanos(interval);
                match self.full_at.compare_exchange_weak(full_at, next.0, AcqRel, Acquire) {
                    Ok(_) => return Ok(slot),
                    Err(changed) => changed,
                }
            } else {
                match self.full_at.load(Acquire) {
                    same if same == full_at => return Err(slot),
                    changed => changed,
                }
            };
        }
    }

    /// `full_at` and its pace, once any change of pace is over.
    #[cold]
    fn settled(&self) -> (Timestamp, (u64, u32)) {
        let _no_repacing = self.abandoned.lock();
        (Timestamp(self.full_at.load(Acquire)), self.pace())
    }

    pub(super) fn available(&self, now: Timestamp) -> u32 {
        let (full_at, (interval, burst)) = self.settled();
        let owed = nanos(full_at.since(now)).div_ceil(interval.max(1));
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
    pub(super) fn repace(&self) {
        let _calls_wait_here = self.abandoned.lock();
        let ((old, old_burst), (new, new_burst)) = (self.pace(), pace_of(&self.named.settings()));
        if (old, old_burst) == (new, new_burst) {
            return;
        }
        let full_at = self.full_at.swap(REPACING, AcqRel);
        self.interval.store(new, Release);
        self.burst.store(new_burst, Release);
        // Only now, or calls that came since the reading would seem to be owed for longer.
        let now = Timestamp::now();
        let repaced = if Timestamp(full_at) <= now || old == 0 {
            // Still idle, but changed, so that a call which has read the old pace starts over.
            full_at.min(now.0) - 1
        } else {
            let time_for = |calls: u32| u128::from(new) * u128::from(calls);
            let owed = u128::from(full_at - now.0) * u128::from(new) / u128::from(old);
            let owed = owed.min(time_for(new_burst) + owed.saturating_sub(time_for(old_burst)));
            now.0.saturating_add(owed.try_into().unwrap_or(u64::MAX))
        };
        self.full_at.store(repaced, Release);
    }
}

/// The nanoseconds between two calls, rounded up, and the burst.
fn pace_of(settings: &RateLimitSettings) -> (u64, u32) {
    settings.rate.map_or((0, 1), |rate| (nanos(rate.period).div_ceil(rate.calls.into()), settings.burst))
}

impl Instance for Bucket {
    fn is_idle(&self, now: Timestamp) -> bool {
        self.settled().0 <= now
    }
}
