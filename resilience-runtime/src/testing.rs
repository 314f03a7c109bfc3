//! Aids for an application's own tests.
//!
//! Faults can be injected only into an isolated registry, and only by calling
//! [`Registry::inject`](crate::Registry::inject): no file, variable or feature turns them on.

use std::time::Duration;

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
pub struct TestError {
    kind: ErrorKind,
    policy: &'static str,
    retry_after: Option<Duration>,
    may_have_run: bool,
}

impl TestError {
    /// An error of `kind`, from a policy named `test`.
    pub fn new(kind: ErrorKind) -> Self {
        Self { kind, policy: "test", retry_after: None, may_have_run: false }
    }

    /// Sets [`Error::policy`].
    pub fn policy(self, policy: &'static str) -> Self {
        Self { policy, ..self }
    }

    /// Sets [`Error::retry_after`].
    pub fn retry_after(self, wait: Duration) -> Self {
        Self { retry_after: Some(wait), ..self }
    }

    /// Makes [`Error::may_have_run`] true, as it always is for `InProgress` and `OutcomeUnknown`.
    pub fn may_have_run(self) -> Self {
        Self { may_have_run: true, ..self }
    }
}

impl From<TestError> for Error {
    fn from(made: TestError) -> Self {
        Self::new(made.kind, made.policy, &"made by a test")
            .with_retry_after(made.retry_after)
            .after_running(made.may_have_run)
    }
}
