//! Aids for an application's own tests.
//!
//! With the feature `idempotent`, `Sweep` crashes an idempotent call at each of its points, and checks that its effects
//! happen once.
//!
//! A [`Fault`] can be injected only into an isolated registry, and only by calling
//! [`Registry::inject`](crate::Registry::inject): no file, variable or feature turns one on.
//!
//! An injected error is a [`resilience::Error`](crate::Error), and never the function's own error, so `when` is not asked
//! about it. To test `when`, make the body's dependency fail. The attempt counts as begun, so an idempotent function's
//! outcome becomes unknown.
//!
//! To assert on events, call [`Registry::subscribe`](crate::Registry::subscribe) first, and `drain` afterwards. For exact
//! pauses and cooldowns, set `jitter` to `0.0`.

#[cfg(feature = "idempotent")]
mod faulty_store;
#[cfg(feature = "idempotent")]
mod sweep;

use std::time::Duration;

#[cfg(feature = "idempotent")]
pub use self::faulty_store::{FaultyStore, StoreFault};
#[cfg(feature = "idempotent")]
pub use self::sweep::{EffectError, Effects, Report, Sweep, Violation};
use crate::error::{Error, ErrorKind};
pub use crate::pipeline::injection::Fault;

/// Makes an [`Error`], to test what a program does with one.
///
/// ```
/// use resilience::{Error, ErrorKind, testing::TestError};
///
/// let error: Error = TestError::new(ErrorKind::Timeout).policy("payments").may_have_run().into();
/// assert!(error.may_have_run());
/// ```
#[derive(Clone, Debug)]
#[must_use = "convert it with `into()`"]
pub struct TestError(Error);

impl TestError {
    /// An error of `kind`, from a policy named `test`.
    pub fn new(kind: ErrorKind) -> Self {
        Self(Error::new(kind, "test", &"made by a test"))
    }

    /// Sets [`Error::policy`].
    pub fn policy(mut self, policy: &'static str) -> Self {
        self.0.policy = policy;
        self
    }

    /// Sets [`Error::retry_after`].
    pub fn retry_after(self, wait: Duration) -> Self {
        Self(self.0.with_retry_after(Some(wait)))
    }

    /// Makes [`Error::may_have_run`] true, as it always is for `InProgress` and `OutcomeUnknown`.
    pub fn may_have_run(self) -> Self {
        Self(self.0.after_running(true))
    }
}

impl From<TestError> for Error {
    fn from(made: TestError) -> Self {
        made.0
    }
}
