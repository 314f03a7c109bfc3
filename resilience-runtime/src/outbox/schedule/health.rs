//! Whether a topic, or the broker as a whole, is failing, and when it may next be tried.

use crate::util::backoff::Backoff;
use crate::util::clock::Timestamp;

/// So many failures in a row look like an outage, and not like bad messages.
const OUTAGE: u32 = 16;

#[derive(Clone, Copy)]
pub(super) struct Health {
    failures_in_a_row: u32,
    /// How many pauses this outage has had.
    pub(super) pauses: u32,
    pub(super) next_try: Timestamp,
}

impl Health {
    pub(super) const GOOD: Self = Self { failures_in_a_row: 0, pauses: 0, next_try: Timestamp::MIN };

    pub(super) fn is_failing(self) -> bool {
        self.pauses > 0
    }

    pub(super) fn may_try(self, now: Timestamp) -> bool {
        now >= self.next_try
    }

    /// Tries that begin together share one pause. It runs from their start, as they may hang.
    pub(super) fn note_try(&mut self, backoff: Backoff, now: Timestamp) {
        if self.is_failing() && self.may_try(now) {
            self.pause(backoff, now);
        }
    }

    pub(super) fn note_failure(&mut self, is_outage: bool, backoff: Backoff, now: Timestamp) {
        self.failures_in_a_row = self.failures_in_a_row.saturating_add(1);
        if !self.is_failing() && (is_outage || self.failures_in_a_row >= OUTAGE) {
            self.pause(backoff, now);
        }
    }

    fn pause(&mut self, backoff: Backoff, now: Timestamp) {
        self.pauses = self.pauses.saturating_add(1);
        self.next_try = now + backoff.jittered(self.pauses);
    }
}
