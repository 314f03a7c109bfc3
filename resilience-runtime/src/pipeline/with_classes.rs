//! The calls of plain types that read classes, and the view that names their classifiers.

use std::hash::Hash;
use std::pin::pin;

use super::call::Call;
use super::classifier::{Classifier, no_hook};
use super::compose::{answer, run};
use super::inferred::{Inferred, InferredOk};
use super::plain::once;
use crate::__resilience_attempts as attempts;
use crate::error::{Failure, On};
use crate::policy::bulkhead::Bulkhead;
use crate::policy::circuit_breaker::CircuitBreaker;
use crate::policy::fallback::Fallback;
use crate::policy::hedge::Hedge;
use crate::policy::rate_limit::RateLimit;
use crate::policy::retry::Retry;

/// A plain type, with the classifiers for one call. It only borrows the policy, so it costs nothing to make.
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// use resilience::{Retry, Unclassified};
///
/// let retry = Retry::new("quantity", |retry| retry)?;
/// let mut answers = vec!["12", "garbled"];
/// let parsed = retry.errors(Unclassified).call(|| std::future::ready(answers.pop().unwrap().parse::<u32>())).await;
/// assert_eq!(parsed, Ok(12));
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use = "it does nothing until it is called"]
pub struct WithClasses<'a, P, Errors = Inferred, Values = InferredOk> {
    pub(super) policy: &'a P,
    pub(super) errors: Errors,
    pub(super) values: Values,
}

impl<'a, P> WithClasses<'a, P> {
    pub(super) fn inferred(policy: &'a P) -> Self {
        Self { policy, errors: Inferred, values: InferredOk }
    }
}

impl<'a, P, Errors, Values> WithClasses<'a, P, Errors, Values> {
    /// As [`Pipeline::errors`](crate::Pipeline::errors).
    pub fn errors<C>(self, errors: C) -> WithClasses<'a, P, C, Values> {
        WithClasses { policy: self.policy, errors, values: self.values }
    }

    /// As [`Pipeline::values`](crate::Pipeline::values).
    pub fn values<C>(self, values: C) -> WithClasses<'a, P, Errors, C> {
        WithClasses { policy: self.policy, errors: self.errors, values }
    }
}

macro_rules! classifier_setters {
    ($($Kind:ident)*) => {$(
        impl $Kind {
            /// Names the classifier of one call's errors, as [`Pipeline::errors`](crate::Pipeline::errors) does.
            pub fn errors<C>(&self, errors: C) -> WithClasses<'_, Self, C> {
                WithClasses::inferred(self).errors(errors)
            }

            /// Names the classifier of one call's `Ok` values, as [`Pipeline::values`](crate::Pipeline::values) does.
            pub fn values<C>(&self, values: C) -> WithClasses<'_, Self, Inferred, C> {
                WithClasses::inferred(self).values(values)
            }
        }
    )*};
}

classifier_setters!(Bulkhead CircuitBreaker Fallback Hedge RateLimit Retry);

macro_rules! single_attempt {
    ($($Kind:ident)*) => {$(
        impl<Errors, Values> WithClasses<'_, $Kind, Errors, Values> {
            #[doc = concat!("As [`", stringify!($Kind), "::call`], with these classifiers.")]
            ///
            /// # Errors
            /// The error of `work`, the policy's refusal, or `Timeout` at a client's deadline.
            ///
            /// # Cancellation
            /// Dropping this drops `work`, and gives back what it held.
            pub async fn call<T, E, How, SayValuesByClass>(
                self,
                work: impl IntoFuture<Output = Result<T, E>>,
            ) -> Result<T, Failure<E>>
            where
                Errors: Classifier<E, How>,
                Values: Classifier<T, SayValuesByClass>,
            {
                let mut call = Call::through(self.policy, On::NOTHING);
                once!(call, work, self.errors, self.values)
            }
        }
    )*};
}

single_attempt!(Bulkhead CircuitBreaker RateLimit);

macro_rules! several_attempts {
    ($($Kind:ident)*) => {$(
        impl<Errors, Values> WithClasses<'_, $Kind, Errors, Values> {
            #[doc = concat!("As [`", stringify!($Kind), "::call`], with these classifiers.")]
            ///
            /// # Errors
            /// The last attempt's error, or `Timeout` at a client's deadline.
            ///
            /// # Cancellation
            /// Dropping this drops every running attempt, and starts no other.
            pub async fn call<T, E, F, How, SayValuesByClass>(self, work: impl FnMut() -> F) -> Result<T, Failure<E>>
            where
                F: IntoFuture<Output = Result<T, E>>,
                Errors: Classifier<E, How>,
                Values: Classifier<T, SayValuesByClass>,
            {
                run(&mut Call::through(self.policy, On::NOTHING), &self.errors, &self.values, &mut (), work).await
            }
        }
    )*};
}

several_attempts!(Hedge Retry);

impl<Errors, Values> WithClasses<'_, Fallback, Errors, Values> {
    /// As [`Fallback::call`], with these classifiers.
    ///
    /// # Cancellation
    /// Dropping this drops whichever future is running.
    pub async fn call<T, E, D, How, SayValuesByClass>(
        self,
        input: &(impl Hash + ToOwned<Owned: PartialEq + Send + Sync + 'static> + ?Sized),
        work: impl IntoFuture<Output = Result<T, E>>,
        degrade: impl FnOnce(Failure<E>) -> D,
    ) -> T
    where
        T: Clone + Send + Sync + 'static,
        D: IntoFuture<Output = T>,
        Errors: Classifier<E, How>,
        Values: Classifier<T, SayValuesByClass>,
    {
        let (mut call, memory) = (Call::through(self.policy, On::FALLBACK), self.policy.memory_of(input));
        let degraded = {
            let outcome = once!(call, work, self.errors, self.values);
            match answer(&call, outcome, &memory, &self.errors) {
                Ok(value) => return value,
                Err(cause) => degrade(cause),
            }
        };
        degraded.await
    }
}
