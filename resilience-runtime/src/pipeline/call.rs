//! What lasts over all of a call's attempts: its total time, its retries and its fallback.

use std::ops::Deref;
use std::time::Duration;

use tokio::time::{Sleep, sleep_until};

use super::attempt::{Attempt, Finality, Report};
use super::policies::{Policies, if_in};
use crate::context::{self, Deadline, Expiries, Priority};
use crate::error::{ErrorKind, Failure, On, Outcome};
use crate::policy::fallback::Memory;
use crate::policy::retry::RetryableFailure;
use crate::table::PolicyKind;
use crate::util::clock::{LazyNow, Timestamp};

/// One call. `S` holds its policies, and `HAS` is the set of kinds that they can be of.
pub struct Call<S, const HAS: u16 = { u16::MAX }> {
    policies: S,
    /// When `total` is used up.
    end: Timestamp,
    now: LazyNow,
    attempts: u32,
    priority: Priority,
    /// Its fallback takes timeouts.
    answers_timeouts: bool,
    /// Of the latest attempt.
    latest: Report,
}

impl<'a> Call<&'a Policies> {
    /// A call through whichever policies `policies` has. `fallback` is what its fallback takes.
    #[inline]
    #[must_use]
    pub fn new(policies: &'a Policies, fallback: On, priority: Option<Priority>) -> Self {
        Self::holding(policies, fallback, priority)
    }

    /// As [`Call::new`], where there is no policy but those in `HAS`.
    #[inline]
    #[must_use]
    pub fn with_only<const HAS: u16>(
        policies: &'a Policies,
        fallback: On,
        priority: Option<Priority>,
    ) -> Call<&'a Policies, HAS> {
        Call::holding(policies, fallback, priority)
    }
}

impl<S: Deref<Target = Policies> + Clone, const HAS: u16> Call<S, HAS> {
    #[inline]
    pub(super) fn holding(policies: S, fallback: On, priority: Option<Priority>) -> Self {
        let mut now = LazyNow::new();
        if let Some(retry) = if_in::<HAS, _>(PolicyKind::Retry, policies.retry.as_ref()) {
            retry.count_call(&mut now);
        }
        let timeout = if_in::<HAS, _>(PolicyKind::Timeout, policies.timeout.as_ref());
        let end = timeout.map_or(Timestamp::NEVER, |timeout| timeout.call_end(&mut now));
        let (priority, answers_timeouts) =
            (priority.unwrap_or_else(context::priority), fallback.has(ErrorKind::Timeout));
        Self { policies, end, now, attempts: 0, priority, answers_timeouts, latest: Report::default() }
    }

    /// Starts an attempt and its clock. It does not borrow the call, so several can run at once.
    #[inline]
    pub fn attempt(&mut self) -> Attempt<S, HAS> {
        let mut now = std::mem::replace(&mut self.now, LazyNow::new());
        let timeout = if_in::<HAS, _>(PolicyKind::Timeout, self.policies.timeout.as_ref());
        let deadline = timeout.map_or(Deadline::NONE, |timeout| timeout.attempt_deadline(self.end, &mut now));
        let report = Report { may_have_run: self.latest.may_have_run, ..Report::default() };
        Attempt::new(self.policies.clone(), deadline, now, self.priority, self.answers_timeouts, report)
    }

    /// Takes in how `attempt` went.
    #[inline]
    pub fn note(&mut self, attempt: &Attempt<S, HAS>) {
        self.latest = Report { may_have_run: self.latest.may_have_run | attempt.report.may_have_run, ..attempt.report };
    }

    /// The pause before another attempt, or `None` if `outcome` stands.
    #[inline]
    pub fn retry<T, E>(
        &mut self,
        outcome: &Outcome<T, E>,
        on: On,
        when: impl FnOnce(&E) -> bool,
        when_ok: impl FnOnce(&T) -> bool,
        hint: impl FnOnce(&E) -> Option<Duration>,
        hint_ok: impl FnOnce(&T) -> Option<Duration>,
    ) -> Option<Sleep> {
        let failure = match outcome {
            _ if self.latest.finality == Finality::Final => return None,
            Ok(value) if self.latest.is_false_ok(value, when_ok) => {
                RetryableFailure { cause: None, hint: hint_ok(value) }
            }
            Err(failure) if self.takes(on, failure, when) => match failure {
                Failure::Policy(error) => RetryableFailure { cause: Some(error.kind()), hint: error.retry_after() },
                Failure::Body(error) => RetryableFailure { cause: None, hint: hint(error) },
            },
            _ => return None,
        };
        self.pause(failure)
    }

    #[cold]
    fn pause(&mut self, failure: RetryableFailure) -> Option<Sleep> {
        self.attempts = self.attempts.saturating_add(1);
        let deadline = self.end.min(context::deadline().0.at);
        let resume = self.policies.retry.as_ref()?.next_attempt(self.attempts, failure, deadline)?;
        Some(sleep_until(resume.instant()))
    }

    /// The call's answer, after its last attempt.
    ///
    /// # Errors
    /// The failure, if the fallback takes it and has no young success to answer with.
    #[inline]
    pub fn conclude<T, E>(
        &self,
        outcome: Outcome<T, E>,
        on: On,
        when: impl FnOnce(&E) -> bool,
        memory: &impl Memory<T>,
    ) -> Result<Outcome<T, E>, Failure<E>> {
        match (outcome, &self.policies.fallback) {
            (Ok(value), fallback) => {
                if let (Some(fallback), false) = (fallback, self.latest.finality == Finality::FalseOk) {
                    memory.remember(fallback, &value);
                }
                Ok(Ok(value))
            }
            (Err(cause), Some(fallback)) if self.takes(on, &cause, when) => match memory.recall(fallback) {
                Some(value) => {
                    fallback.report(cause.kind(), true);
                    Ok(Ok(value))
                }
                None => Err(cause),
            },
            (Err(failure), _) => Ok(Err(failure)),
        }
    }

    /// What a fallback with no expression makes of [`conclude`](Self::conclude).
    ///
    /// # Errors
    /// The failure, whether or not the fallback took it.
    pub fn without_answer<T, E>(&self, concluded: Result<Outcome<T, E>, Failure<E>>) -> Outcome<T, E> {
        concluded.inspect_err(|cause| {
            if cause.kind() == Some(ErrorKind::Timeout) {
                Expiries::count_if_passed(context::deadline().0, Timestamp::now());
            }
        })?
    }

    /// Reports that the fallback's expression is about to run.
    pub fn fall_back<E>(&self, cause: Failure<E>) -> Failure<E> {
        self.policies.fallback.iter().for_each(|fallback| fallback.report(cause.kind(), false));
        cause
    }

    /// Whether `on` takes `failure`. If the deadline reached an inner call first, it comes as the body's error.
    fn takes<E>(&self, on: On, failure: &Failure<E>, when: impl FnOnce(&E) -> bool) -> bool {
        let is_the_deadline = self.latest.inner_call_was_late && matches!(failure, Failure::Body(_));
        (is_the_deadline && on.has(ErrorKind::Timeout)) || on.takes(failure, when)
    }
}
