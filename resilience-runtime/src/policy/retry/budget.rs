//! A retry budget over a sliding window of ten seconds, so that an outage does not multiply the load.
//!
//! A retry is allowed only while the window's retries stay within `RESERVE` plus a share of its calls.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use parking_lot::Mutex;

use crate::util::clock::{LazyNow, Timestamp};
use crate::util::stripe::Striped;

const SECONDS: u32 = 10;
const NANOS_PER_SECOND: u64 = 1_000_000_000;
const RESERVE: f64 = 100.0;

/// Calls are dated in batches, so most need neither the clock nor a shared cache line.
const BATCH: u32 = 16;

#[derive(Debug, Default)]
pub(super) struct Budget {
    undated_calls: Striped<AtomicU32>,
    calls: RecentCount,
    retries: Mutex<RecentCount>,
}

impl Budget {
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn count_call(&self, now: &mut LazyNow) {
        // Not an atomic add, which is slow. Threads that share a stripe can lose a count, on the safe side.
        let undated = self.undated_calls.mine();
        let count = undated.load(Relaxed).wrapping_add(1);
        undated.store(count, Relaxed);
        if count.is_multiple_of(BATCH) {
            self.calls.add(BATCH, now.get());
        }
    }

    /// Takes one retry from the budget, if it has one.
    pub(super) fn spend(&self, share: f64, now: Timestamp) -> bool {
        let undated: u32 = self.undated_calls.iter().map(|count| count.load(Relaxed) % BATCH).sum();
        let allowed = RESERVE + share * (self.calls.total(now) + f64::from(undated));
        let retries = self.retries.lock();
        let affordable = retries.total(now) + 1.0 <= allowed;
        if affordable {
            retries.add(1, now);
        }
        affordable
    }
}

/// One word for each of the last ten seconds: the second's number, then its count.
#[derive(Debug)]
struct RecentCount {
    words: [AtomicU64; SECONDS as usize],
    /// Seconds begin when the budget did, so that a run on a paused clock repeats exactly.
    phase: u64,
}

impl Default for RecentCount {
    fn default() -> Self {
        Self { words: Default::default(), phase: Timestamp::now().0 % NANOS_PER_SECOND }
    }
}

#[expect(clippy::cast_possible_truncation, reason = "second numbers wrap, and words are split in halves")]
impl RecentCount {
    fn second(&self, now: Timestamp) -> u32 {
        (now.0.saturating_sub(self.phase) / NANOS_PER_SECOND) as u32
    }

    #[inline(never)]
    fn add(&self, count: u32, now: Timestamp) {
        let second = self.second(now);
        let _ = self.words[(second % SECONDS) as usize].fetch_update(Relaxed, Relaxed, |word| {
            let so_far = if (word >> 32) as u32 == second { word as u32 } else { 0 };
            Some(u64::from(second) << 32 | u64::from(so_far.saturating_add(count)))
        });
    }

    fn total(&self, now: Timestamp) -> f64 {
        let words = self.words.iter().map(|word| word.load(Relaxed));
        // Another thread's reading of the clock can be a second ahead of `now`.
        let recent = words.filter(|word| self.second(now).abs_diff((word >> 32) as u32) < SECONDS);
        recent.map(|word| f64::from(word as u32)).sum()
    }
}
