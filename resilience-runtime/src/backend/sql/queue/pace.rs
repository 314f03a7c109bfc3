//! Tells when a queue should serve its newest waiter first.
//!
//! Callers are served in order unless the oldest has too little time for that. The test looks at the queue's length
//! and pace, which serving the newest does not make worse, so the order returns when the overload ends.

use std::time::Duration;

use crate::backend::key_store::STORE_WAIT;
use crate::util::clock::Timestamp;

/// A caller's timeout is remembered for its own length, and at least this long.
const TIMEOUT_MEMORY: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(crate) struct Pace {
    /// A moving average of how long a turn takes.
    turn: Duration,
    /// The longest that callers have lately stayed before they were dropped, and when that is forgotten.
    /// Most timeouts are outside this library, so they can only be observed.
    timeout: Option<(Duration, Timestamp)>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Backlog {
    /// How many turns it takes to serve all who wait.
    pub(crate) turns: usize,
    /// How many turns run at once.
    pub(crate) servers: u32,
    /// When the oldest waiter came.
    pub(crate) since: Timestamp,
}

impl Pace {
    pub(crate) fn observe_turn(&mut self, took: Duration) {
        self.turn = (self.turn * 7 + took) / 8;
    }

    /// A much shorter stay than the known timeout says nothing about that one.
    pub(crate) fn observe_timeout(&mut self, arrived: Timestamp, now: Timestamp) {
        let (stayed, known) = (now.since(arrived), self.recent_timeout(now).unwrap_or_default());
        if stayed * 5 / 4 >= known {
            self.timeout = Some((stayed.max(known), now + stayed.max(TIMEOUT_MEMORY)));
        }
    }

    /// Whether callers would run out of time if they were served in order. `patience` is the oldest one's.
    pub(crate) fn is_overloaded(&self, backlog: Backlog, patience: Duration, now: Timestamp) -> bool {
        let drain = self.turn.saturating_mul(backlog.turns.try_into().unwrap_or(u32::MAX)) / backlog.servers;
        let waited = now.since(backlog.since);
        let is_too_slow_for = |timeout: Duration| {
            if waited <= timeout * 5 / 4 {
                drain.max(waited + self.turn * 2) > timeout
            } else {
                // The oldest has a longer timeout. It gives way only if new calls would be shut out for long.
                drain > timeout.max(STORE_WAIT)
            }
        };
        drain > patience || self.recent_timeout(now).is_some_and(is_too_slow_for)
    }

    fn recent_timeout(&self, now: Timestamp) -> Option<Duration> {
        self.timeout.filter(|(_, until)| now < *until).map(|(timeout, _)| timeout)
    }
}
