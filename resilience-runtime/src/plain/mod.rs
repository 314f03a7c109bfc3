//! Each policy as a plain type: the calls that an expansion would make, for one policy.

mod idempotent;

use std::convert::Infallible;
use std::hash::Hash;
use std::pin::pin;
use std::time::Duration;

pub use self::idempotent::{IdempotentCall, OnUnknown};
use crate::bulkhead::Bulkhead;
use crate::call::{Call, Stack};
use crate::circuit_breaker::CircuitBreaker;
use crate::error::Error;
use crate::event::Reporter;
use crate::failure::{Failure, On, Outcome};
use crate::fallback::{Fallback, LastGood};
use crate::policy::Policy;
use crate::rate_limit::RateLimit;
use crate::retry::Retry;
use crate::timeout::Timeout;

fn stack_of<P: Policy>(policy: &P, slot: fn(&mut Stack) -> &mut Option<P>) -> Stack {
    let mut stack = Stack::new(Reporter::clone(policy.reporter()));
    *slot(&mut stack) = Some(policy.clone());
    stack
}

/// Runs `work` as a body whose output says nothing about failure.
async fn run<F: IntoFuture>(stack: Stack, work: F) -> Result<F::Output, Error> {
    let mut call = Call::new(&stack, On::NOTHING, None);
    let ran = call.run(pin!(work.into_future())).await;
    call.judge::<(), Infallible>(&Ok(()), |_| true, |()| false);
    ran
}

async fn attempt<T, E>(
    call: &mut Call<'_>,
    work: impl IntoFuture<Output = Result<T, E>>,
    when: impl FnOnce(&E) -> bool,
) -> Outcome<T, E> {
    let ran = call.run(pin!(work.into_future())).await;
    let outcome = Failure::flatten(ran);
    call.judge(&outcome, when, |_| false);
    outcome
}

impl Timeout {
    /// Runs `work` within the limit. Annotated calls inside it inherit the deadline.
    ///
    /// # Errors
    /// `Timeout`, after dropping `work`.
    ///
    /// # Cancellation
    /// Dropping this drops `work`.
    pub async fn call<F: IntoFuture>(&self, work: F) -> Result<F::Output, Error> {
        run(stack_of(self, |stack| &mut stack.timeout), work).await
    }
}

impl Bulkhead {
    /// Runs `work` once it has a permit, at the priority of [`with_priority`](crate::with_priority).
    ///
    /// # Errors
    /// `Overloaded` without starting `work`, or `Timeout` at a client's deadline.
    ///
    /// # Cancellation
    /// Dropping this drops `work`, and gives back the permit or the place in the queue.
    pub async fn call<F: IntoFuture>(&self, work: F) -> Result<F::Output, Error> {
        run(stack_of(self, |stack| &mut stack.bulkhead), work).await
    }
}

impl RateLimit {
    /// Runs `work` once the rate allows.
    ///
    /// # Errors
    /// `RateLimited` without starting `work`, or `Timeout` at a client's deadline.
    ///
    /// # Cancellation
    /// Dropping this drops `work`. A slot that was still waited for goes to the next call.
    pub async fn call<F: IntoFuture>(&self, work: F) -> Result<F::Output, Error> {
        run(stack_of(self, |stack| &mut stack.rate_limit), work).await
    }
}

impl CircuitBreaker {
    /// Runs `work` unless the breaker is open. Every error counts as a failure.
    ///
    /// # Errors
    /// The error of `work`, `CircuitOpen` without starting it, or `Timeout` at a client's deadline.
    ///
    /// # Cancellation
    /// Dropping this drops `work`, and gives back a probe's slot.
    pub async fn call<T, E>(&self, work: impl IntoFuture<Output = Result<T, E>>) -> Result<T, Failure<E>> {
        self.call_when(|_| true, work).await
    }

    /// As [`call`](Self::call), but an error that `when` rejects counts as a success.
    ///
    /// # Errors
    /// As [`call`](Self::call).
    ///
    /// # Cancellation
    /// As [`call`](Self::call).
    pub async fn call_when<T, E>(
        &self,
        when: impl FnOnce(&E) -> bool,
        work: impl IntoFuture<Output = Result<T, E>>,
    ) -> Result<T, Failure<E>> {
        let stack = stack_of(self, |stack| &mut stack.breaker);
        attempt(&mut Call::new(&stack, On::NOTHING, None), work, when).await
    }
}

impl Retry {
    /// Runs the futures that `work` makes until one succeeds. Every error is retried.
    ///
    /// # Errors
    /// The last attempt's error, or `Timeout` at a client's deadline.
    ///
    /// # Cancellation
    /// Dropping this drops the running attempt, and starts no other.
    pub async fn call<T, E, F>(&self, work: impl FnMut() -> F) -> Result<T, Failure<E>>
    where
        F: IntoFuture<Output = Result<T, E>>,
    {
        self.call_when(|_| true, |_| None, work).await
    }

    /// As [`call`](Self::call), but retries only errors that `when` accepts, and pauses for at least
    /// what `retry_after` reads from them.
    ///
    /// # Errors
    /// As [`call`](Self::call).
    ///
    /// # Cancellation
    /// As [`call`](Self::call).
    pub async fn call_when<T, E, F>(
        &self,
        when: impl Fn(&E) -> bool,
        retry_after: impl Fn(&E) -> Option<Duration>,
        mut work: impl FnMut() -> F,
    ) -> Result<T, Failure<E>>
    where
        F: IntoFuture<Output = Result<T, E>>,
    {
        let stack = stack_of(self, |stack| &mut stack.retry);
        let mut call = Call::new(&stack, On::NOTHING, None);
        loop {
            let pause = {
                let outcome = attempt(&mut call, work(), |_| true).await;
                match call.retry(&outcome, On::RETRY, &when, |_| false, &retry_after, |_| None) {
                    Some(pause) => pause,
                    None => return outcome,
                }
            };
            pause.await;
        }
    }
}

impl Fallback {
    /// Runs `work`. If it fails, answers with the latest success for the same `input` while that is
    /// younger than `last_good`, and otherwise with `degrade`.
    ///
    /// `input` must hold all that the answer depends on, such as the customer. A copy of it is kept, and
    /// compared with `==`.
    ///
    /// # Cancellation
    /// Dropping this drops whichever future is running.
    pub async fn call<T, E, D>(
        &self,
        input: &(impl Hash + ToOwned<Owned: PartialEq + Send + Sync + 'static> + ?Sized),
        work: impl IntoFuture<Output = Result<T, E>>,
        degrade: impl FnOnce(Failure<E>) -> D,
    ) -> T
    where
        T: Clone + Send + Sync + 'static,
        D: IntoFuture<Output = T>,
    {
        let memory = LastGood::new(std::any::TypeId::of::<T>()).hashing(input).keeping(input.to_owned());
        let stack = stack_of(self, |stack| &mut stack.fallback);
        let degraded = {
            let mut call = Call::new(&stack, On::FALLBACK, None);
            let outcome = attempt(&mut call, work, |_| true).await;
            match call.conclude(outcome, On::FALLBACK, |_| true, &memory).flatten() {
                Ok(value) => return value,
                Err(cause) => degrade(call.fall_back(cause)),
            }
        };
        degraded.await
    }
}
