//! Policies that are put together at run time.

use std::hash::Hash;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use super::call::Call;
use super::policies::Policies;
use crate::__resilience_attempts as attempts;
use crate::error::{Error, Failure, On, Outcome};
use crate::policy::fallback::{Fallback, Memory, memory_of};
use crate::table::policies;
use crate::telemetry::{Reporter, Subscribers};

/// Policies that are put together at run time. A call passes them in the order that attributes have, whichever
/// order they are given in. Clones share their policies.
///
/// A [fallback](Self::call_or) and an idempotency key need something of each call, so they are given with the call.
///
/// ```
/// use std::time::Duration;
///
/// use resilience::{CircuitBreaker, Pipeline, Retry, Timeout};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let stock = Pipeline::new()
///     .retry(Retry::new("stock", |retry| retry.attempts(3))?)
///     .circuit_breaker(CircuitBreaker::new("stock", |breaker| breaker)?)
///     .timeout(Timeout::new("stock", |timeout| timeout.limit(Duration::from_secs(2)))?);
///
/// let mut answers = vec![Ok(12), Err(std::io::Error::other("connection reset"))];
/// assert_eq!(stock.call(|| std::future::ready(answers.pop().unwrap())).await?, 12);
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use = "a pipeline does nothing until it is called"]
pub struct Pipeline(pub(crate) Arc<Policies>);

macro_rules! setters {
    ($($Kind:ident $name:ident)*) => {$(
        #[doc = concat!("Adds what `#[", stringify!($name), "]` does, in place of any earlier one.")]
        pub fn $name(mut self, policy: crate::policy::$name::$Kind) -> Self {
            let policies = Arc::make_mut(&mut self.0);
            policies.$name = Some(policy);
            policies.function = policies.outermost().clone();
            self
        }
    )*};
}

impl Pipeline {
    /// One with no policies yet.
    pub fn new() -> Self {
        Self::named("pipeline")
    }

    /// `name` stands in errors until there is a policy.
    pub(crate) fn named(name: &'static str) -> Self {
        Self(Arc::new(Policies::new(Reporter::new(name, None, &Subscribers::default()))))
    }

    setters!(Timeout timeout Retry retry);
    policies!(limiters, setters);

    /// Runs the future that `work` makes, and another for each retry. Every error is a failure.
    ///
    /// # Errors
    /// The last attempt's error, or a policy's refusal or timeout.
    ///
    /// # Cancellation
    /// Dropping this drops the running attempt, gives back its permits, and starts no other.
    pub async fn call<T, E, F>(&self, work: impl FnMut() -> F) -> Result<T, Failure<E>>
    where
        F: IntoFuture<Output = Result<T, E>>,
    {
        self.call_when(|_| true, |_| None, work).await
    }

    /// As [`call`](Self::call), but only errors that `when` accepts are retried, and count against the breaker. A
    /// retry pauses for at least what `retry_after` reads from the error.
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
        run_with_retries(&mut Call::new(&self.0, On::NOTHING, None), when, retry_after, work).await
    }

    /// As [`call`](Self::call), with `fallback` around it. See [`Fallback::call`] for `input` and `degrade`.
    ///
    /// # Cancellation
    /// As [`call`](Self::call).
    pub async fn call_or<T, E, F, D>(
        &self,
        fallback: &Fallback,
        input: &(impl Hash + ToOwned<Owned: PartialEq + Send + Sync + 'static> + ?Sized),
        work: impl FnMut() -> F,
        degrade: impl FnOnce(Failure<E>) -> D,
    ) -> T
    where
        T: Clone + Send + Sync + 'static,
        F: IntoFuture<Output = Result<T, E>>,
        D: IntoFuture<Output = T>,
    {
        let (policies, memory) =
            (Policies { fallback: Some(fallback.clone()), ..Policies::clone(&self.0) }, memory_of(input));
        let mut call = Call::new(&policies, On::FALLBACK, None);
        let degraded = {
            let outcome = run_with_retries(&mut call, |_| true, |_| None, work).await;
            match answer(&call, outcome, &memory) {
                Ok(value) => return value,
                Err(cause) => degrade(cause),
            }
        };
        degraded.await
    }
}

impl Default for Pipeline {
    fn default() -> Self {
        Self::new()
    }
}

/// One attempt. `split` tells a failure from a success in what `work` returns.
pub(crate) async fn run_once<F: IntoFuture, T, E>(
    call: &mut Call<&Policies>,
    work: F,
    split: fn(Result<F::Output, Error>) -> Outcome<T, E>,
    when: impl FnOnce(&E) -> bool,
    when_ok: impl FnOnce(&T) -> bool,
) -> Outcome<T, E> {
    attempts!(call, |attempt| {
        let ran = attempt.run(pin!(work.into_future())).await;
        let outcome = split(ran);
        attempt.classify(&outcome, when, when_ok);
        outcome
    })
}

pub(super) async fn run_with_retries<T, E, F: IntoFuture<Output = Result<T, E>>>(
    call: &mut Call<&Policies>,
    when: impl Fn(&E) -> bool,
    retry_after: impl Fn(&E) -> Option<Duration>,
    mut work: impl FnMut() -> F,
) -> Outcome<T, E> {
    attempts!(
        call,
        |attempt| {
            let ran = attempt.run(pin!(work().into_future())).await;
            let outcome = Failure::flatten(ran);
            attempt.classify(&outcome, &when, |_| false);
            outcome
        },
        retry(On::RETRY, &when, |_| false, &retry_after, |_| None)
    )
}

/// The value or the latest success, or else the cause to degrade with.
pub(super) fn answer<T, E>(call: &Call<&Policies>, outcome: Outcome<T, E>, memory: &impl Memory<T>) -> Outcome<T, E> {
    call.conclude(outcome, On::FALLBACK, |_| true, memory)
        .and_then(|outcome| outcome)
        .map_err(|cause| call.fall_back(cause))
}
