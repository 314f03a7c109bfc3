use std::fmt;
use std::pin::{Pin, pin};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::stack_of;
use crate::call::{Call, Keyed};
use crate::canonical::Fingerprint;
use crate::error::Error;
use crate::failure::{Failure, On, Outcome};
use crate::idempotent::{Codec, Comparable, ErrorCodec, Idempotent, Mode, Operation, RecordErr, Request, StepErrors};
use crate::key::Key;
use crate::policy::Policy;

type Asking<'a, T, E> = Pin<Box<dyn Future<Output = Result<Option<T>, E>> + Send + 'a>>;
type Ask<'a, T, E> = Box<dyn FnOnce(Operation<E>) -> Asking<'a, T, E> + Send + 'a>;

/// What to do when an earlier attempt may or may not have had its effect.
pub struct OnUnknown<'a, T, E>(Mode, Option<Ask<'a, T, E>>);

impl<'a, T, E> OnUnknown<'a, T, E> {
    /// The body starts at most once. Later calls get `OutcomeUnknown`.
    #[must_use]
    pub fn refuse() -> Self {
        Self(Mode::Refuse, None)
    }

    /// The body runs again, until `ttl` after the first claim. Its effects must dedupe on derived keys.
    #[must_use]
    pub fn rerun() -> Self {
        Self(Mode::Rerun, None)
    }

    /// `ask` finds out what happened. `Some` is recorded, and `None` runs the body once a `lease` has
    /// passed since the last attempt.
    pub fn reconcile<F>(ask: impl FnOnce(Operation<E>) -> F + Send + 'a) -> Self
    where
        F: Future<Output = Result<Option<T>, E>> + Send + 'a,
    {
        Self(Mode::Reconcile, Some(Box::new(|operation| Box::pin(ask(operation)))))
    }
}

impl<T, E> fmt::Debug for OnUnknown<'_, T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// One call of an [`Idempotent`], before it runs.
#[must_use = "call `run`"]
pub struct IdempotentCall<'a, E> {
    policy: &'a Idempotent,
    request: Result<Request, Error>,
    errors: Box<dyn ErrorCodec<E> + Send + Sync + 'a>,
    release_when: Box<dyn Fn(&E) -> bool + Send + Sync + 'a>,
}

impl Idempotent {
    /// Prepares a call. `scope` is the authenticated caller, or `&()`. A later call with the same
    /// scope and key must have equal `input`.
    pub fn call<E>(
        &self,
        scope: &(impl Key + ?Sized),
        key: &(impl Key + ?Sized),
        input: &(impl Serialize + ?Sized),
    ) -> IdempotentCall<'_, E> {
        let request = Request::new(self.reporter(), scope, key, Fingerprint::of(input));
        IdempotentCall { policy: self, request, errors: Box::new(()), release_when: Box::new(|_| false) }
    }
}

impl<'a, E: From<Error>> IdempotentCall<'a, E> {
    /// Errors that prove that there was no effect, and so free the key.
    pub fn release_when(mut self, accepts: impl Fn(&E) -> bool + Send + Sync + 'a) -> Self {
        self.release_when = Box::new(accepts);
        self
    }

    /// Errors that are outcomes, such as a declined card, and so are recorded and replayed.
    pub fn record_err<D>(mut self, select: impl Fn(&E) -> Option<D> + Send + Sync + 'a) -> Self
    where
        D: Serialize + DeserializeOwned + Comparable + 'a,
        E: From<D>,
    {
        self.errors = Box::new(RecordErr { select, codec: Codec::comparable() });
        self
    }

    /// Runs `body` unless the key has an outcome already.
    ///
    /// The value is compared with its decoded copy before it is recorded, so it must be [`Comparable`].
    ///
    /// # Errors
    /// The body's error, a recorded one, or the policy's refusal.
    ///
    /// # Cancellation
    /// Dropping this drops the body. If that had begun, the outcome is unknown.
    pub async fn run<T, F>(self, on_unknown: OnUnknown<'_, T, E>, body: impl FnOnce(Operation<E>) -> F) -> Result<T, E>
    where
        T: Serialize + DeserializeOwned + Comparable,
        F: IntoFuture<Output = Result<T, E>>,
    {
        self.outcome(on_unknown, body).await.map_err(Failure::into_error)
    }

    async fn outcome<T, F>(
        mut self,
        on_unknown: OnUnknown<'_, T, E>,
        body: impl FnOnce(Operation<E>) -> F,
    ) -> Outcome<T, E>
    where
        T: Serialize + DeserializeOwned + Comparable,
        F: IntoFuture<Output = Result<T, E>>,
    {
        let stack = stack_of(self.policy, |stack| &mut stack.idempotent);
        let keyed = Keyed::of(self.request.map(|request| (self.policy, request)), Codec::comparable(), on_unknown.0);
        let keyed = keyed.recording(self.errors.recorded());
        let mut call = Call::new(&stack, On::NOTHING, None);
        let mut owned = match keyed.claim(&mut call).await {
            Ok(owned) => owned,
            Err(found) => return keyed.answer(&mut call, found, &*self.errors),
        };
        let (operation, mut step_errors) = StepErrors::of(owned.operation(E::from));
        if let Some(ask) = on_unknown.1 {
            let operation = operation.clone();
            let found = {
                let ask = pin!(async move { ask(operation).await });
                step_errors.serve(&mut *self.errors, pin!(owned.reconcile(&mut call, ask))).await
            };
            if let Some(outcome) = found {
                owned.settle(&call).await;
                return outcome;
            }
        }
        let ran = {
            let body = pin!(async move { body(operation).await });
            step_errors.serve(&mut *self.errors, pin!(owned.run(&mut call, body))).await
        };
        let mut outcome = Failure::flatten(ran);
        call.judge(&outcome, |_| true, |_| false);
        owned.judge(&mut call, &mut outcome, &*self.errors, &self.release_when);
        owned.settle(&call).await;
        outcome
    }
}

impl<E> fmt::Debug for IdempotentCall<'_, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IdempotentCall").field("name", &self.policy.reporter().name()).finish_non_exhaustive()
    }
}
