//! How long bodies have lately taken: the shortest, the median, the 90th percentile and a capped mean of the last 32.

use std::time::Duration;

use crate::util::clock::{Timestamp, nanos};

pub(super) const SAMPLES: usize = 32;
const MIN_SAMPLES: usize = 10;

/// Timers are only this exact.
const TICK: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Debug)]
pub(super) struct Estimate {
    /// No body counts for more than `needed`, so that one hang does not make the queue look slow.
    pub(super) mean: Duration,
    /// Not quite enough for the quickest body.
    hopeless: Duration,
    /// Enough for every other body, and a twentieth more.
    typical: Duration,
    /// Enough for nine bodies in ten, and a twentieth more.
    needed: Duration,
}

impl Estimate {
    /// For a call whose body wastes little if it is cut off: it waits for as long as it has a chance.
    pub(super) fn hopeful(self) -> Self {
        Self { typical: self.hopeless, needed: self.hopeless, ..self }
    }

    /// Whether a body that `took` this long is so quick that the estimate must be out of date.
    pub(super) fn is_refuted_by(self, took: Duration) -> bool {
        took < self.needed / 2
    }

    /// The latest that a call which began to wait at `since` can usefully start.
    ///
    /// A tail as long as the timeout would shut the queue, so a call that a typical body fits may
    /// always wait a tenth of its time.
    pub(super) fn last_start(self, since: Timestamp, deadline: Timestamp) -> Timestamp {
        let brief_wait = (since + deadline.since(since) / 10).min(deadline - self.typical);
        (deadline - self.needed).max(brief_wait)
    }
}

#[derive(Debug, Default)]
pub(super) struct BodyTimes {
    /// A ring of nanoseconds, in place, so that timing a body never allocates.
    samples: [u64; SAMPLES],
    next: usize,
    count: usize,
    /// Never expires: shedding on an old estimate is safe, and starting a doomed body for want of one is not.
    pub(super) estimate: Option<Estimate>,
}

impl BodyTimes {
    pub(super) fn add(&mut self, took: Duration) {
        self.samples[self.next] = nanos(took);
        self.next = (self.next + 1) % SAMPLES;
        self.count = (self.count + 1).min(SAMPLES);
        if self.count >= MIN_SAMPLES {
            self.estimate = Some(self.summarize());
        }
    }

    fn summarize(&self) -> Estimate {
        let (count, mut all) = (self.count, self.samples.map(Duration::from_nanos));
        let samples = &mut all[..count];
        samples.sort_unstable();
        let [typical, needed] = [count / 2, count - 1 - count / 10].map(|rank| samples[rank] * 21 / 20 + TICK);
        let total: Duration = samples.iter().map(|&took| took.min(needed)).sum();
        let mean = total / u32::try_from(count).unwrap_or(u32::MAX);
        Estimate { mean, hopeless: samples[0].saturating_sub(TICK), typical, needed }
    }
}
