//! Converts between the fleet's clock and this process's. No process's wall clock is ever read.

use std::time::Duration;

use crate::util::clock::{Timestamp, nanos};

/// A time on the fleet's clock, or a span, in microseconds.
pub(crate) type Micros = u64;

pub(crate) fn micros(span: Duration) -> Micros {
    nanos(span).div_ceil(1000)
}

/// One reading of the fleet's clock, which was taken at some time between `sent` and `received`. The default is unread.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct FleetClock {
    pub(crate) sent: Timestamp,
    pub(crate) received: Timestamp,
    pub(crate) read: Micros,
}

impl FleetClock {
    /// Before the first reply. Its times are long past on any real clock, so a fleet ignores what they date.
    pub(crate) fn unread(now: Timestamp) -> Self {
        Self { sent: now, received: now, read: 1 }
    }

    pub(crate) fn is_read(self) -> bool {
        self.read > 1
    }

    pub(crate) fn round_trip(self) -> Duration {
        self.received.since(self.sent)
    }

    /// Whether the fleet is so far away that even a process with few calls should fetch ahead of them.
    #[inline]
    pub(crate) fn is_far(self) -> bool {
        self.received > self.sent + Duration::from_millis(100)
    }

    /// Whether this request was in flight together with the `earlier` one, and ran first. Its reply is then outdated.
    pub(crate) fn has_overtaken(self, earlier: Self) -> bool {
        self.sent < earlier.received && self.read < earlier.read
    }

    /// The least that the fleet's clock can show `at` this time.
    pub(crate) fn at_least(self, at: Timestamp) -> Micros {
        self.read + at.0.saturating_sub(self.received.0) / 1000
    }

    /// The most that it can show then.
    #[inline]
    pub(crate) fn at_most(self, at: Timestamp) -> Micros {
        self.read + at.0.saturating_sub(self.sent.0).div_ceil(1000)
    }

    /// From when the fleet's clock has surely reached `time`.
    pub(crate) fn surely_after(self, time: Micros) -> Timestamp {
        self.received + Duration::from_micros(time.saturating_sub(self.read))
    }

    /// Until when it has surely not passed `time`.
    pub(crate) fn surely_before(self, time: Micros) -> Timestamp {
        self.sent + Duration::from_micros(time.saturating_sub(self.read))
    }
}
