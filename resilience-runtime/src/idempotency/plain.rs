//! Idempotent calls without the attribute: on their own, or through a `Pipeline`.

use std::fmt;
use std::pin::{Pin, pin};
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::attempt::Keyed;
use super::encoding::fingerprint::Input;
use super::encoding::{Codec, Comparable, ErrorCodec, RecordErr};
use super::policy::Idempotent;
use super::protocol::machine::Mode;
use super::protocol::request::{Request, parts_of};
use super::workflow::errors::ErrorReader;
use super::workflow::operation::Operation;
use crate::error::{Error, ErrorKind, Failure, On, Reason};
use crate::pipeline::{Call, Classifier, Finality, Pipeline, Policies, PolicySet, Unclassified, no_hook};
use crate::util::key::Key;
use crate::{__resilience_attempts as attempts, __resilience_claimed as claimed};

const ALREADY_RECONCILED: Reason = &"an earlier attempt's outcome is unknown, and this call has asked about it once";

type ReconcileFuture<'a, T, E> = Pin<Box<dyn Future<Output = Result<Option<T>, E>> + Send + 'a>>;
type Reconcile<'a, T, E> = Box<dyn FnOnce(Operation<E>) -> ReconcileFuture<'a, T, E> + Send + 'a>;

/// What to do when an earlier attempt may or may not have had its effect.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// use resilience::{Error, OnUnknown};
/// # let charges = resilience::Idempotent::new("charge", resilience::store::MemoryStore::new(), |options| options)?;
///
/// let lost = charges.call::<std::io::Error>("alice", "order-7", &1250);
/// let lost = lost.run(OnUnknown::<u64, _>::refuse(), |_| async { Err(std::io::Error::other("no reply")) });
/// assert!(lost.await.is_err());
///
/// // The provider says that the charge went through, so the body does not run again.
/// let ask_provider = OnUnknown::reconcile(|_| async { Ok(Some(41_u64)) });
/// let call = charges.call::<Error>("alice", "order-7", &1250);
/// assert_eq!(call.run(ask_provider, |_| async { Ok(42) }).await?, 41);
/// # Ok(()) }
/// ```
pub struct OnUnknown<'a, T, E>(Mode, Option<Reconcile<'a, T, E>>);

impl<'a, T, E> OnUnknown<'a, T, E> {
    /// The body starts at most once. Later calls get `OutcomeUnknown`.
    #[must_use]
    pub fn refuse() -> Self {
        Self(Mode::Refuse, None)
    }

    /// The body runs again, until `rerun_within` after the first claim. Its effects must dedupe on derived keys.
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
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// use std::io::{Error, ErrorKind::ConnectionRefused};
/// use resilience::OnUnknown;
/// # let charges = resilience::Idempotent::new("charge", resilience::store::MemoryStore::new(), |options| options)?;
///
/// let call = || charges.call::<Error>("alice", "order-7", &1250).release_when(|e| e.kind() == ConnectionRefused);
/// let refused = call().run(OnUnknown::<u64, _>::refuse(), |_| async { Err(ConnectionRefused.into()) });
/// assert!(refused.await.is_err());
///
/// // That error freed the key.
/// assert_eq!(call().run(OnUnknown::refuse(), |_| async { Ok(42_u64) }).await?, 42);
/// # Ok(()) }
/// ```
#[must_use = "call `run`"]
pub struct IdempotentCall<'a, E> {
    policy: &'a Idempotent,
    request: Result<Request, Error>,
    errors: Box<dyn ErrorCodec<E> + Send + Sync + 'a>,
    release_when: Box<dyn Fn(&E) -> bool + Send + Sync + 'a>,
    reader: ErrorReader<E>,
    keeps_current_span: bool,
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
        self.call_of(Request::new(self, parts_of(scope), parts_of(key), input.fingerprint().finish()))
    }

    /// As [`call`](Self::call), for a caller that owns the parts of its scope and has hashed its input.
    #[cfg(feature = "http-server")]
    pub(crate) fn call_with_hash<E>(&self, scope: Vec<String>, key: String, input: [u8; 32]) -> IdempotentCall<'_, E> {
        let input = super::encoding::fingerprint::InputDigest::hashed(input);
        self.call_of(Request::new(self, scope, vec![key], Ok(input)))
    }

    fn call_of<E>(&self, request: Result<Request, Error>) -> IdempotentCall<'_, E> {
        IdempotentCall {
            policy: self,
            request,
            errors: Box::new(()),
            release_when: Box::new(|_| false),
            reader: ErrorReader::default(),
            keeps_current_span: false,
        }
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
        self.errors =
            Box::new(RecordErr { select, codec: Codec::comparable(), replay: |recorded: D| E::from(recorded) });
        self
    }

    /// Declares that every effect of the body is inside a step, as `effects = steps` does. An error then frees the key
    /// unless a step is in doubt: one that was cut off, or whose error `classes` does not mark as `no_effect`.
    ///
    /// `classes` is [`ByClass`](crate::ByClass), [`ByCause`](crate::ByCause) or a closure.
    pub fn effects_in_steps(mut self, classes: impl Classifier<E> + Send + Sync + 'static) -> Self {
        if let Ok(request) = &mut self.request {
            request.effects_in_steps = true;
        }
        self.errors(classes)
    }

    /// Gives errors their classes, for the cause in an unknown record and for the steps of a saga.
    pub fn errors(mut self, classes: impl Classifier<E> + Send + Sync + 'static) -> Self {
        self.reader.classifier = Some(Arc::new(classes));
        self
    }

    /// Lets the option `report_error` read an error's text.
    pub fn display_errors(mut self) -> Self
    where
        E: fmt::Display,
    {
        self.reader.text = |error| Some(format!("{error:#}"));
        self
    }

    /// As [`Call::keep_current_span`].
    #[cfg(feature = "http-server")]
    pub(crate) fn keep_current_span(self) -> Self {
        Self { keeps_current_span: true, ..self }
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
    #[expect(clippy::missing_panics_doc, reason = "with no retry there is one attempt")]
    pub async fn run<T, F>(self, on_unknown: OnUnknown<'_, T, E>, body: impl FnOnce(Operation<E>) -> F) -> Result<T, E>
    where
        T: Serialize + DeserializeOwned + Comparable,
        F: IntoFuture<Output = Result<T, E>>,
    {
        let policies = self.policy.to_policies();
        let mut body = Some(body);
        self.run_through(&policies, (&Unclassified, &Unclassified), on_unknown, |operation| {
            body.take().expect("one attempt")(operation)
        })
        .await
    }

    async fn run_through<T, F, How, SayValuesByClass>(
        mut self,
        policies: &Policies,
        (errors, values): (&impl Classifier<E, How>, &impl Classifier<T, SayValuesByClass>),
        OnUnknown(mode, mut ask): OnUnknown<'_, T, E>,
        mut body: impl FnMut(Operation<E>) -> F,
    ) -> Result<T, E>
    where
        T: Serialize + DeserializeOwned + Comparable,
        F: IntoFuture<Output = Result<T, E>>,
    {
        let request = self.request.map(|request| (self.policy, request));
        let keyed = Keyed { request, mode, values: Codec::comparable() }.recording(self.errors.recorded());
        let (reader, records_errors) = (self.reader, self.errors.recorded().is_some());
        let mut call = Call::new(policies, On::NOTHING, None);
        if self.keeps_current_span {
            call.keep_current_span();
        }
        let outcome = attempts!(
            call,
            |attempt| {
                let mut is_free_of_doubt = false;
                let outcome = claimed!(attempt, keyed, (*self.errors), reader, |claimed|
                    bind: { let operation = claimed.operation(E::from, &reader, records_errors); },
                    reconcile: {
                        let asked = || self.policy.refuse(ErrorKind::OutcomeUnknown, ALREADY_RECONCILED);
                        let asking = pin!(async { ask.take().ok_or_else(asked)?(operation.clone()).await });
                        claimed.reconcile(&mut attempt, &mut *self.errors, asking).await
                    },
                    run: {
                        let body = async { body(operation).await };
                        let ran = claimed.run(&mut attempt, &mut *self.errors, pin!(body)).await;
                        is_free_of_doubt = claimed.is_free_of_doubt();
                        Failure::flatten(ran)
                    },
                    classify(|error| errors.class_of(error), |value| values.class_of_ok(value), no_hook(), no_hook()),
                    release_when(&self.release_when)
                );
                let is_in_doubt = match &outcome {
                    Ok(_) => false,
                    Err(Failure::Body(error)) => !(self.release_when)(error),
                    Err(Failure::Policy(error)) => error.kind() == ErrorKind::Timeout && error.may_have_run(),
                };
                // With nobody left to ask, a retry would only put `OutcomeUnknown` in place of this error.
                if is_in_doubt && !is_free_of_doubt && mode != Mode::Rerun && ask.is_none() {
                    attempt.report.finality = Finality::Final;
                }
                outcome
            };
            retry(On::RETRY, no_hook(), no_hook(), no_hook(), no_hook()),
            text(|_| None)
        );
        outcome.map_err(Failure::into_error)
    }
}

impl<Errors, Values> Pipeline<Errors, Values> {
    /// As [`call`](Self::call), under the key that [`Idempotent::call`] prepared. A replay passes no limiter, and each
    /// retry is one more caller with that key. [`OnUnknown::reconcile`] asks once in a call. A failure that leaves
    /// the outcome unknown is not retried after that, or under [`OnUnknown::refuse`].
    ///
    /// # Errors
    /// As [`IdempotentCall::run`], and a policy's refusal or timeout.
    ///
    /// # Cancellation
    /// As [`IdempotentCall::run`].
    pub async fn call_keyed<T, E: From<Error>, F, How, SayValuesByClass>(
        &self,
        keyed: IdempotentCall<'_, E>,
        on_unknown: OnUnknown<'_, T, E>,
        body: impl FnMut(Operation<E>) -> F,
    ) -> Result<T, E>
    where
        T: Serialize + DeserializeOwned + Comparable,
        F: IntoFuture<Output = Result<T, E>>,
        Errors: Classifier<E, How>,
        Values: Classifier<T, SayValuesByClass>,
    {
        keyed.run_through(&self.policies, (&self.errors, &self.values), on_unknown, body).await
    }
}

impl<E> fmt::Debug for IdempotentCall<'_, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IdempotentCall").field("name", &self.policy.reporter().name()).finish_non_exhaustive()
    }
}
