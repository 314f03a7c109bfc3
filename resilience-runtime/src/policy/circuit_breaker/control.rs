//! What an operator can see of a breaker, and do to it.

use super::CircuitBreaker;
use super::instance::Breaker;
use super::machine::Forced;
use super::status::BreakerStatus;
use crate::telemetry::BreakerState;
use crate::util::clock::Timestamp;

impl CircuitBreaker {
    /// Refuses every call until [`reset`](Self::reset), for every `per` value. Running calls go on.
    ///
    /// On a `shared` breaker, this and the other orders reach every process of the fleet within a second.
    pub fn force_open(&self) {
        self.force(Some(Forced::Open));
    }

    /// Lets every call through until [`reset`](Self::reset), for every `per` value, however many fail.
    pub fn force_closed(&self) {
        self.force(Some(Forced::Closed));
    }

    /// Closes the breaker, empties its window and ends any forcing, for every `per` value.
    pub fn reset(&self) {
        self.force(None);
    }

    fn force(&self, state: Option<Forced>) {
        let order = match state {
            Some(Forced::Open) => "force_open",
            Some(Forced::Closed) => "force_closed",
            None => "reset",
        };
        // An order that changes no state would otherwise leave no trace.
        let policy = self.0.named.reporter.name();
        tracing::warn!(target: "resilience", event = "steered", policy, order, "the breaker was given an order");
        self.share_order(state);
        self.0.force_values(state);
        self.0.obey(&self.0);
    }

    pub(crate) fn status(&self) -> BreakerStatus {
        let now = Timestamp::now();
        let mut tripped_values = 0;
        let values = self.0.values.visit(|value| {
            tripped_values += usize::from(value.last_state() != BreakerState::Closed);
        });
        self.0.update(now, |machine| {
            let window = machine.window().map(|window| window.total()).unwrap_or_default();
            BreakerStatus {
                state: machine.state(),
                forced: machine.is_forced(),
                open_for_seconds: machine.open_for(now).map(|wait| wait.as_secs_f64()),
                calls: window.calls,
                failed: window.failed,
                slow: window.slow,
                values,
                tripped_values,
            }
        })
    }
}

impl Breaker {
    pub(super) fn force_values(&self, state: Option<Forced>) {
        // First, so that an instance that is made meanwhile gets it.
        *self.forced.lock() = state;
        self.values.for_each(|value| {
            value.obey(self);
            *value.forced.lock() = None;
        });
    }

    /// Reads the order under the machine's lock, so that of two orders at once, one holds everywhere.
    fn obey(&self, whose: &Self) {
        self.update(Timestamp::now(), |machine| machine.force(*whose.forced.lock(), &self.named.settings()));
    }
}
