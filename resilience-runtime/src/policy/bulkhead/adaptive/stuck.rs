//! Calls that hold their permits and do not end, as one with no timeout can after an outage.
//!
//! Only a call that ends can raise a lowered limit, so a few such calls would shut the bulkhead for good. They are therefore
//! left out of the limit, and count only towards the ceiling, as open streams do.

use std::time::Duration;

use crate::util::clock::Timestamp;

/// Calls are stuck if the bulkhead has been full with none ending for this long, and for twice the slowest recent latency.
const LEAST_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub(super) struct StuckCalls {
    pub(super) count: usize,
    /// They all began before this time.
    found_at: Timestamp,
    /// When a call first found no permit, since the latest call ended.
    full_since: Option<Timestamp>,
    /// It falls by a sixty-fourth with each call that ends.
    slowest: Duration,
}

impl StuckCalls {
    /// A call has found no permit, while `running` calls are in flight.
    pub(super) fn note_full(&mut self, running: usize, now: Timestamp) {
        if now.since(*self.full_since.get_or_insert(now)) > LEAST_PATIENCE.max(2 * self.slowest) {
            (self.count, self.found_at, self.full_since) = (running, now, None);
        }
    }

    /// One of `running` calls has ended. False if it was a stuck one, which says nothing of the dependency's load.
    pub(super) fn note_end(&mut self, began_at: Timestamp, running: usize, now: Timestamp) -> bool {
        let was_stuck = self.count > 0 && began_at < self.found_at;
        // The end of a call can be missed, so the count is also held to the calls that remain.
        (self.count, self.full_since) = ((self.count - usize::from(was_stuck)).min(running - 1), None);
        if !was_stuck {
            self.slowest = now.since(began_at).max(self.slowest * 63 / 64);
        }
        !was_stuck
    }
}
