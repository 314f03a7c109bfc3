//! The retry policy: exponential backoff with jitter, within a deadline and a budget. The loop is in `pipeline`.

mod budget;
mod options;

use std::sync::Arc;
use std::time::Duration;

use self::budget::Budget;
pub use self::options::RetryOptions;
use self::options::RetrySettings;
use crate::error::ErrorKind;
use crate::policy::{Named, Policy, SettingsOf, constructor};
use crate::telemetry::{Event, Reporter};
use crate::util::backoff::{Backoff, jitter};
use crate::util::clock::{LazyNow, Timestamp, scale};

/// Tries a failed call again: `#[retry]` as a plain type. Clones share one budget.
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let retry = resilience::Retry::new("stock", |r| r.attempts(3))?;
/// let mut answers = vec![Ok(7), Err("busy")];
/// assert_eq!(retry.call(|| std::future::ready(answers.pop().unwrap())).await, Ok(7));
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Retry(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    named: Named<RetrySettings>,
    budget: Budget,
}

/// A failed attempt that the function's predicates would retry.
#[derive(Clone, Copy)]
pub(crate) struct RetryableFailure<'a> {
    pub(crate) cause: Option<ErrorKind>,
    pub(crate) hint: Option<Duration>,
    pub(crate) error: Option<&'a str>,
}

impl Retry {
    constructor!(RetryOptions, "If an option is out of range.");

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

    /// The most that the pause after attempt number `attempt` can be, before a hint's jitter. `None` after the last one.
    #[cfg(feature = "cache")]
    pub(crate) fn longest_pause(&self, attempt: u32, hint: Option<Duration>) -> Option<Duration> {
        (attempt < self.0.named.settings().attempts).then(|| self.backoff(attempt).max(hint.unwrap_or_default()))
    }

    /// When to start the attempt after number `attempt`, or `None` to give up.
    pub(crate) fn next_attempt(
        &self,
        attempt: u32,
        failure: RetryableFailure<'_>,
        deadline: Timestamp,
    ) -> Option<Timestamp> {
        let Shared { named, budget } = &*self.0;
        let (settings, now, hint) = (named.settings(), Timestamp::now(), failure.hint.unwrap_or_default());
        // Those who got one hint must not all come back at once. The jitter leaves the body half of the spare time.
        let room = settings.max_delay.saturating_sub(hint).min(deadline.since(now + hint) / 2);
        let spread = scale(hint, settings.jitter).min(room);
        let pause = || jitter(self.backoff(attempt), settings.jitter).max(hint.saturating_add(jitter(spread, 1.0)));
        let error = failure.error.filter(|_| settings.report_error);
        let reason = match (attempt < settings.attempts).then(pause) {
            None => "no attempts are left",
            Some(_) if hint > settings.max_delay => "the server's hint is above `max_delay`",
            Some(pause) if now + pause >= deadline => "the pause would outlast the deadline",
            Some(pause) if budget.spend(settings.budget, now) => {
                named.reporter.emit_with(Event::Retry { attempt: attempt + 1, pause, cause: failure.cause }, error);
                return Some(now + pause);
            }
            Some(_) => "the retry budget is spent",
        };
        named.reporter.emit_with(Event::GaveUp { attempts: attempt, reason }, error);
        None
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
