//! A quantile of recent latencies, from a log-linear histogram whose counts are halved as they age.
//!
//! The quantile is the upper edge of its bucket, so fewer calls than asked for exceed it, and none if all are equal.

use std::time::Duration;

use crate::util::clock::nanos;

/// Each power of two is cut into this many buckets, so an edge is at most an eighth too high.
const STEPS_LOG2: u32 = 3;
/// About a microsecond.
const SHORTEST_LOG2: u32 = 10;
/// Over an hour.
const LONGEST_LOG2: u32 = 42;
const BUCKETS: usize = ((LONGEST_LOG2 - SHORTEST_LOG2) << STEPS_LOG2) as usize;

/// The counts are halved when so many samples lie above the quantile. Fewer would make it jumpy, and more slow.
const TAIL_SAMPLES: f64 = 40.0;
const MOST_SAMPLES: u32 = 50_000;
const LEAST_SAMPLES: u32 = 20;

#[derive(Debug)]
pub(super) struct Latencies {
    counts: [u16; BUCKETS],
    total: u32,
}

impl Latencies {
    pub(super) fn new() -> Self {
        Self { counts: [0; BUCKETS], total: 0 }
    }

    /// `tail` is the share of samples above the quantile that will be asked for.
    pub(super) fn add(&mut self, latency: Duration, tail: f64) {
        let nanos = nanos(latency).clamp(1 << SHORTEST_LOG2, (1 << LONGEST_LOG2) - 1);
        let power = nanos.ilog2();
        let step = (nanos >> (power - STEPS_LOG2)) - (1 << STEPS_LOG2);
        self.counts[((power - SHORTEST_LOG2) << STEPS_LOG2) as usize + usize::try_from(step).unwrap_or_default()] += 1;
        self.total += 1;
        if self.total >= MOST_SAMPLES || f64::from(self.total) * tail >= TAIL_SAMPLES {
            self.counts.iter_mut().for_each(|count| *count /= 2);
            self.total = self.counts.iter().copied().map(u32::from).sum();
        }
    }

    /// The latency that at most `tail` of the samples exceed. `None` while they are too few to tell.
    pub(super) fn quantile(&self, tail: f64) -> Option<Duration> {
        let allowed = f64::from(self.total) * tail;
        if self.total < LEAST_SAMPLES && allowed < TAIL_SAMPLES / 4.0 {
            return None;
        }
        let mut above = 0;
        let bucket = self.counts.iter().rposition(|&count| {
            above += u32::from(count);
            f64::from(above) > allowed || above == self.total
        })? as u64;
        let (power, step) = ((bucket >> STEPS_LOG2) + u64::from(SHORTEST_LOG2), bucket % (1 << STEPS_LOG2));
        Some(Duration::from_nanos(((1 << STEPS_LOG2) + step + 1) << (power - u64::from(STEPS_LOG2))))
    }
}
