//! Each policy as a plain type: a pipeline of that policy alone.

use std::convert::{Infallible, identity};
use std::hash::Hash;
use std::pin::pin;
use std::time::Duration;

use futures_core::Stream;

use super::call::Call;
use super::classifier::{class_when, no_hook};
use super::compose::{answer, run_with_retries};
use super::held::Held;
use super::policy_set::PolicySet;
use super::stream::Guarded;
use crate::__resilience_attempts as attempts;
use crate::error::{Class, Error, Failure, On};
use crate::policy::bulkhead::Bulkhead;
use crate::policy::circuit_breaker::CircuitBreaker;
use crate::policy::fallback::Fallback;
use crate::policy::hedge::Hedge;
use crate::policy::rate_limit::RateLimit;
use crate::policy::retry::Retry;
use crate::policy::timeout::Timeout;

/// One attempt of `$work`. `$split` tells a failure from a success in what that returns.
///
/// It is a macro because each `async fn` on the way would have room for `$work` once more, and copy it there.
macro_rules! once {
    ($call:ident, $work:ident, $split:expr, $of_error:expr) => {
        attempts!(
            $call,
            |attempt| {
                let ran = attempt.run(pin!($work.into_future())).await;
                $split(ran)
            },
            classify($of_error, |_| Class::NONE, no_hook(), no_hook())
        )
    };
    // For a body whose output says nothing about failure.
    ($policy:ident, $work:ident) => {{
        let mut call = Call::through($policy, On::NOTHING);
        let outcome = once!(call, $work, |ran: Result<_, Error>| ran.map_err(Failure::Policy), |_| Class::NONE);
        outcome.map_err(|Failure::<Infallible>::Policy(error)| error)
    }};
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
        once!(self, work)
    }

    /// Bounds each wait for an item of `stream` by `idle`. When that passes, the result gives `Timeout` and ends.
    pub fn stream<S: Stream>(&self, stream: S) -> impl Stream<Item = Result<S::Item, Error>> + use<S> {
        let held = Held::of(self.to_policies());
        Guarded::new(Ok(stream), Some(held), true, |_: &S::Item| Class::NONE, identity)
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
        once!(self, work)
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
        once!(self, work)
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
        let mut call = Call::through(self, On::NOTHING);
        once!(call, work, Failure::flatten, |_| Class::TRANSIENT)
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
        let mut call = Call::through(self, On::NOTHING);
        once!(call, work, Failure::flatten, |error| class_when(when(error)))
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
        work: impl FnMut() -> F,
    ) -> Result<T, Failure<E>>
    where
        F: IntoFuture<Output = Result<T, E>>,
    {
        let of_error = move |error: &E| {
            if when(error) { Class::TRANSIENT.with_retry_after(retry_after(error)) } else { Class::PERMANENT }
        };
        run_with_retries(&mut Call::through(self, On::NOTHING), of_error, |_| Class::NONE, |_| None, &mut (), work)
            .await
    }
}

impl Hedge {
    /// Runs the future that `work` makes, and another if that is slow. Every error waits for the other copy.
    ///
    /// # Errors
    /// The error of the copy that failed last, or `Timeout` at a client's deadline.
    ///
    /// # Cancellation
    /// Dropping this drops all copies. The one that loses is dropped too.
    pub async fn call<T, E, F>(&self, work: impl FnMut() -> F) -> Result<T, Failure<E>>
    where
        F: IntoFuture<Output = Result<T, E>>,
    {
        run_with_retries(
            &mut Call::through(self, On::NOTHING),
            |_| Class::NONE,
            |_| Class::NONE,
            |_| None,
            &mut (),
            work,
        )
        .await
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
        let (mut call, memory) = (Call::through(self, On::FALLBACK), self.memory_of(input));
        let degraded = {
            let outcome = once!(call, work, Failure::flatten, |_| Class::NONE);
            match answer(&call, outcome, &memory, |_| None) {
                Ok(value) => return value,
                Err(cause) => degrade(cause),
            }
        };
        degraded.await
    }
}
