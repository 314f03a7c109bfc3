mod budget;
mod options;

use std::sync::Arc;
use std::time::Duration;

use self::budget::Budget;
pub use self::options::RetryOptions;
use self::options::RetrySettings;
use crate::error::ConfigError;
use crate::error::ErrorKind;
use crate::policy::{Named, Policy, SettingsOf};
use crate::telemetry::{Event, Reporter};
use crate::util::backoff::{Backoff, jitter};
use crate::util::clock::{LazyNow, Timestamp};

/// Tries a failed call again: `#[retry]` as a plain type. Clones share one budget.
#[derive(Clone, Debug)]
pub struct Retry(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    named: Named<RetrySettings>,
    budget: Budget,
}

/// A failed attempt that the function's predicates would retry.
#[derive(Clone, Copy)]
pub(crate) struct RetryableFailure {
    pub(crate) cause: Option<ErrorKind>,
    pub(crate) hint: Option<Duration>,
}

impl Retry {
    /// A retry policy that belongs to no registry.
    ///
    /// # Errors
    /// If an option is out of range.
    pub fn new(name: &'static str, configure: impl FnOnce(RetryOptions) -> RetryOptions) -> Result<Self, ConfigError> {
        Self::standalone(name, configure)
    }

    /// The pause after attempt number `attempt`, counted from 1, before jitter.
    #[must_use]
    pub fn backoff(&self, attempt: u32) -> Duration {
        let settings = self.0.named.settings();
        Backoff { first: settings.delay, longest: settings.max_delay }.growing_by(settings.multiplier, attempt)
    }

    #[inline]
    pub(crate) fn count_call(&self, now: &mut LazyNow) {
        self.0.budget.count_call(now);
    }

    /// When to start the attempt after number `attempt`, or `None` to give up.
    pub(crate) fn next_attempt(
        &self,
        attempt: u32,
        failure: RetryableFailure,
        deadline: Timestamp,
    ) -> Option<Timestamp> {
        let now = Timestamp::now();
        let reporter = &self.0.named.reporter;
        match self.pause(attempt, failure.hint.unwrap_or_default(), now, deadline) {
            Ok(pause) => {
                reporter.emit(Event::Retry { attempt: attempt + 1, pause, cause: failure.cause });
                Some(now + pause)
            }
            Err(reason) => {
                reporter.emit(Event::GaveUp { attempts: attempt, reason });
                None
            }
        }
    }

    fn pause(
        &self,
        attempt: u32,
        hint: Duration,
        now: Timestamp,
        deadline: Timestamp,
    ) -> Result<Duration, &'static str> {
        let settings = &self.0.named.settings();
        if attempt >= settings.attempts {
            return Err("no attempts are left");
        }
        if hint > settings.max_delay {
            return Err("the server's hint is above `max_delay`");
        }
        let pause = jitter(self.backoff(attempt), settings.jitter).max(hint);
        if now + pause >= deadline {
            return Err("the pause would outlast the deadline");
        }
        if !self.0.budget.spend(settings.budget, now) {
            return Err("the retry budget is spent");
        }
        Ok(pause)
    }
}

impl Policy for Retry {
    type Options = RetryOptions;

    fn with_settings(reporter: Reporter, settings: SettingsOf<Self>) -> Self {
        Self(Arc::new(Shared { named: Named::new(reporter, settings), budget: Budget::default() }))
    }

    fn reporter(&self) -> &Reporter {
        &self.0.named.reporter
    }

    fn apply(&self, settings: SettingsOf<Self>) {
        self.0.named.set(settings);
    }
}
