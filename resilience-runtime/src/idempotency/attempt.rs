//! The idempotent part of a call, which stands between the attempt's timeout and the breaker.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;

use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::encoding::fingerprint::Fingerprint;
use super::encoding::{Codec, ErrorCodec, Payload, RecordedType, saga_timeout};
use super::policy::Idempotent;
use super::protocol::cause::UnknownCause;
use super::protocol::claim::{Claim, Claimed};
use super::protocol::code::Code;
use super::protocol::machine::{Ending, Mode};
use super::protocol::request::Request;
use super::workflow::errors::{ErrorReader, Query, answering};
use super::workflow::operation::Operation;
use crate::backend::key_store::STORE_WAIT;
use crate::error::{Classify, Error, ErrorKind, Failure, Outcome, Reason};
use crate::pipeline::{Attempt, Finality, Policies};
use crate::telemetry::Event;
use crate::util::clock::Timestamp;
use crate::util::timer::Timer;

/// One attempt under a key: claim, reconcile, run, classify and settle. It is a macro for the reason that
/// `attempts!` is one.
///
/// `bind` makes the body's `op` from `$claimed`. `reconcile` and `run` are what those methods of
/// [`ClaimedAttempt`] gave.
#[doc(hidden)]
#[macro_export]
macro_rules! __resilience_claimed {
    (
        $attempt:ident, $keyed:ident, $errors:tt, $reader:ident, |$claimed:ident|
        bind: { $($bind:tt)* }, $(reconcile: $reconcile:tt,)? run: $run:tt,
        classify($($classification:tt)*), release_when($($release_when:tt)*)
    ) => {
        'attempt: {
            let mut $claimed = match $keyed.claim(&mut $attempt).await {
                ::core::result::Result::Ok(claimed) => claimed,
                ::core::result::Result::Err(found) => break 'attempt $keyed.answer(&mut $attempt, found, &$errors),
            };
            $($bind)*
            $(let found = $reconcile;
            if let ::core::option::Option::Some(outcome) = found {
                $claimed.settle(&$attempt).await;
                break 'attempt outcome;
            })?
            let mut outcome = $run;
            $attempt.classify(&outcome, $($classification)*);
            $claimed.classify(&mut $attempt, &mut outcome, &$errors, &$reader, $($release_when)*);
            $claimed.settle(&$attempt).await;
            outcome
        }
    };
}

/// One call's key, over all its attempts.
pub struct Keyed<'a, T> {
    /// An error here ends each attempt, in place of its claim.
    pub(super) request: Result<(&'a Idempotent, Request), Error>,
    pub(super) mode: Mode,
    pub(super) values: Codec<T>,
}

/// One attempt's claim. Dropping it records what is known so far, in the background.
pub struct ClaimedAttempt<T, E> {
    claim: Claim,
    mode: Mode,
    values: Codec<T>,
    /// What the body's steps ask of `record_err`, if it has both.
    queries: Option<UnboundedReceiver<Query<E>>>,
}

impl<'a, T> Keyed<'a, T> {
    /// The key of a call of the function that has `policies`.
    #[must_use]
    pub fn new(
        policies: &'a Policies,
        values: Codec<T>,
        mode: Mode,
        [scope, key]: [Vec<String>; 2],
        input: Fingerprint,
    ) -> Self {
        let request = match (&policies.idempotent, policies.fault()) {
            (_, Some(fault)) if fault.kind() == ErrorKind::Config => Err(policies.function.refused(fault.clone())),
            (Some(policy), _) => Request::new(policy, scope, key, input.finish()).map(|request| (policy, request)),
            (None, _) => Err(policies.function.refuse(ErrorKind::Config, &"the function has no idempotent policy")),
        };
        Self { request, mode, values }
    }

    /// `keep_input`.
    #[must_use]
    pub fn keeping(self, input: Payload, comes_back_whole: bool) -> Self {
        let keep = |(policy, request): (_, Request)| Ok((policy, request.keeping(policy, input, comes_back_whole)?));
        Self { request: self.request.and_then(keep), ..self }
    }

    /// Notes the types that the function records, for whoever resolves its record.
    #[must_use]
    pub fn recording(mut self, error_type: Option<RecordedType>) -> Self {
        if let Ok((policy, request)) = &mut self.request {
            request.types = Some(policy.0.types.note(self.values.recorded, error_type));
        }
        self
    }

    /// What the attribute has read of the body's steps, and whether it has `effects = steps`.
    #[must_use]
    pub fn with_steps(mut self, code: &'static Code, effects_in_steps: bool) -> Self {
        if let Ok((_, request)) = &mut self.request {
            (request.code, request.effects_in_steps) = (code, effects_in_steps);
        }
        self
    }

    /// Claims the record.
    ///
    /// # Errors
    /// What ends the attempt without the body: hand it to [`answer`](Self::answer).
    ///
    /// # Cancellation
    /// A claim that may have landed is released in the background.
    pub async fn claim<E>(
        &self,
        attempt: &mut Attempt<&Policies>,
    ) -> Result<ClaimedAttempt<T, E>, Result<Payload, Error>> {
        attempt.cooperate().await;
        let (policy, request) = self.request.as_ref().map_err(|error| Err(error.clone()))?;
        let mut tried_before = false;
        let claimed = attempt.bound(Box::pin(request.claim(policy, self.mode, &mut tried_before)).as_mut()).await;
        attempt.report.may_have_run |= tried_before;
        match claimed {
            Ok(Ok(Claimed::Acquired(claim))) => {
                Ok(ClaimedAttempt { claim, mode: self.mode, values: self.values, queries: None })
            }
            Ok(Ok(Claimed::Recorded(outcome))) => Err(Ok(outcome)),
            Ok(Err(error)) | Err(error) => Err(Err(attempt.stamp(error))),
        }
    }

    /// The outcome of an attempt that got no claim.
    ///
    /// # Errors
    /// The refusal, the recorded error, or `Store` if the record cannot be replayed.
    pub fn answer<E>(
        &self,
        attempt: &mut Attempt<&Policies>,
        found: Result<Payload, Error>,
        errors: &(impl ErrorCodec<E> + ?Sized),
    ) -> Outcome<T, E> {
        let recorded = found?;
        let policy = self.request.as_ref().map_err(Error::clone)?.0;
        attempt.report.finality = Finality::Final;
        let outcome = replay(policy, &recorded, self.values, errors).map_err(|error| attempt.stamp(error))?;
        policy.reporter().emit(Event::Replay);
        #[cfg(feature = "http-server")]
        self.request.iter().for_each(|(_, request)| super::replay_mark::count_replay(&request.identity.key));
        outcome
    }
}

/// The outer error is `Store`, for an outcome that cannot be replayed.
fn replay<T, E>(
    policy: &Idempotent,
    recorded: &Payload,
    values: Codec<T>,
    errors: &(impl ErrorCodec<E> + ?Sized),
) -> Result<Outcome<T, E>, Error> {
    let replayed = match recorded {
        Payload::TimedOut => Ok(Err(saga_timeout(policy.reporter().name()).after_running(true).into())),
        Payload::Failure(bytes) => errors.decode(bytes).map(|error| Err(Failure::Body(error))),
        _ => recorded.value(values).map(|mut value| {
            (values.on_replay)(&mut value);
            Ok(value)
        }),
    };
    replayed.map_err(|reason| policy.refuse(ErrorKind::Store, reason))
}

impl<T, E> ClaimedAttempt<T, E> {
    /// The body's `op`. Its steps record their errors if the function has `record_err`.
    pub fn operation(
        &mut self,
        convert: fn(Error) -> E,
        reader: &ErrorReader<E>,
        records_errors: bool,
    ) -> Operation<E> {
        let lease = &self.claim.lease;
        let mut operation = Operation::new(&lease.policy, lease.id, Some(Arc::clone(lease)), convert);
        operation.reader = reader.clone();
        (operation.record_err, self.queries) = records_errors.then(unbounded_channel).unzip();
        operation
    }

    /// Asks what became of an earlier attempt, if one is in doubt and the mode is `reconcile`. `None` lets the body run.
    ///
    /// # Cancellation
    /// The record stays unknown.
    pub async fn reconcile<F>(
        &mut self,
        attempt: &mut Attempt<&Policies>,
        errors: &mut (impl ErrorCodec<E> + ?Sized),
        ask: Pin<&mut F>,
    ) -> Option<Outcome<T, E>>
    where
        F: Future<Output = Result<Option<T>, E>>,
    {
        let may_land_for =
            self.claim.lease.in_doubt.filter(|it| self.mode == Mode::Reconcile && !it.only_to_undo)?.may_land_for;
        self.claim.keep_renewed();
        self.claim.lease.state.lock().journal.position.is_reconciling = true;
        let found = attempt.bound(pin!(answering(&mut self.queries, errors, ask))).await;
        self.claim.lease.state.lock().journal.position.is_reconciling = false;
        Some(match found {
            Ok(Ok(Some(value))) => {
                self.complete(attempt, self.values.encode(&value));
                Ok(value)
            }
            Ok(Ok(None)) if may_land_for.is_zero() => return None,
            Ok(Ok(None)) => {
                let reason = &"an earlier attempt has had no effect so far, but its request may still land";
                Err(self.refuse(ErrorKind::OutcomeUnknown, reason).with_retry_after(Some(may_land_for)).into())
            }
            Ok(Err(error)) => Err(Failure::Body(error)),
            Err(error) => Err(error.into()),
        })
    }

    /// [`Attempt::run`], under this claim.
    ///
    /// # Errors
    /// A policy's refusal or timeout.
    ///
    /// # Cancellation
    /// The record turns unknown if the body began, and is otherwise released.
    pub async fn run<F: Future>(
        &mut self,
        attempt: &mut Attempt<&Policies>,
        errors: &mut (impl ErrorCodec<E> + ?Sized),
        body: Pin<&mut F>,
    ) -> Result<F::Output, Error> {
        let (mut run, mut lease_end) = (pin!(attempt.run(body)), pin!(Timer::new()));
        // A successor takes the end of the lease for the end of this attempt, and may then act itself.
        let stops_with_lease = self.mode == Mode::Reconcile;
        let claim = &mut self.claim;
        let running = poll_fn(|cx| {
            let began = run.attempt().body_began();
            if (stops_with_lease || !began) && claim.lease.held_until() <= Timestamp::now() {
                let (kind, reason) = if began {
                    claim.set_ending(Ending::Unknown(UnknownCause::LostLease));
                    (ErrorKind::OutcomeUnknown, &"the lease ran out, so the body was stopped")
                } else {
                    (ErrorKind::Store, &"the lease ran out before the body began")
                };
                return Poll::Ready(Err(run.attempt().stamp(claim.lease.policy.refuse(kind, reason))));
            }
            // Set before the poll, because the body may begin and panic within it.
            claim.set_ending(Ending::Unknown(UnknownCause::Panic));
            let progress = run.as_mut().poll(cx);
            claim.set_ending(match &progress {
                _ if !run.attempt().body_began() => Ending::Release,
                Poll::Ready(Err(error)) if error.kind() == ErrorKind::Timeout => Ending::Unknown(UnknownCause::Timeout),
                Poll::Ready(Err(error)) => Ending::Unknown(UnknownCause::error(error.classify(), None)),
                // What the body returned is still to be classified, by hooks that can panic too.
                Poll::Ready(Ok(_)) => Ending::Unknown(UnknownCause::Panic),
                Poll::Pending => Ending::Unknown(UnknownCause::Cancelled),
            });
            if progress.is_pending() {
                claim.keep_renewed();
                if stops_with_lease && lease_end.as_mut().poll_until(claim.lease.held_until(), cx).is_ready() {
                    cx.waker().wake_by_ref();
                }
            }
            progress
        });
        answering(&mut self.queries, errors, pin!(running)).await
    }

    /// Decides what the body's outcome makes of the record.
    pub fn classify(
        &mut self,
        attempt: &mut Attempt<&Policies>,
        outcome: &mut Outcome<T, E>,
        errors: &(impl ErrorCodec<E> + ?Sized),
        reader: &ErrorReader<E>,
        release_when: impl FnOnce(&E) -> bool,
    ) {
        match outcome {
            Ok(value) => self.complete_unless_midway(attempt, self.values.encode(value), outcome),
            Err(Failure::Body(error)) => match errors.encode(error).ok_or_else(|| self.error_after_undos()) {
                Ok(recorded) => self.complete_unless_midway(attempt, recorded, outcome),
                Err(Some(original)) => {
                    let replayed = replay(&self.claim.lease.policy, &original, self.values, errors);
                    *outcome = replayed.unwrap_or_else(|error| Err(attempt.stamp(error).into()));
                    self.complete(attempt, original);
                }
                Err(None) if release_when(error) => self.claim.set_ending(Ending::Release),
                Err(None) => self.claim.set_ending(Ending::Unknown(reader.cause(&self.claim.lease.policy, error))),
            },
            Err(Failure::Policy(error)) => {
                let reads_as_never_ran =
                    matches!(error.kind(), ErrorKind::CircuitOpen | ErrorKind::Overloaded | ErrorKind::RateLimited);
                if reads_as_never_ran && self.claim.lease.in_doubt.is_some() {
                    let reason = &"an earlier attempt's outcome is unknown, and this one was refused";
                    let unknown = self.refuse(ErrorKind::OutcomeUnknown, reason);
                    *error = unknown.with_retry_after(error.retry_after()).with_source(error.clone());
                }
            }
        }
    }

    /// Writes the ending to the store.
    ///
    /// # Cancellation
    /// Recording goes on in the background, as it does once the wait is too long.
    pub async fn settle(self, attempt: &Attempt<&Policies>) {
        let deadline = attempt.deadline();
        let left = if deadline.is_set() { deadline.at.since(Timestamp::now()) } else { STORE_WAIT };
        self.claim.settle(left.min(STORE_WAIT)).await;
    }

    /// Whether `effects = steps` proves that another attempt would repeat no effect.
    pub(super) fn is_free_of_doubt(&self) -> bool {
        self.claim.lease.state.lock().journal.open.progress.is_free_of_doubt()
    }

    fn refuse(&self, kind: ErrorKind, reason: Reason) -> Error {
        self.claim.lease.policy.refuse(kind, reason)
    }

    /// The error that ended the saga, once all its steps are undone.
    fn error_after_undos(&self) -> Option<Payload> {
        let state = self.claim.lease.state.lock();
        state.journal.open.progress.undoing.as_ref().filter(|undoing| undoing.left == 0).map(|it| it.error.clone())
    }

    fn complete_unless_midway(
        &mut self,
        attempt: &mut Attempt<&Policies>,
        recorded: Payload,
        outcome: &mut Outcome<T, E>,
    ) {
        let refusal = self.claim.lease.state.lock().journal.refusal;
        if let Some((kind, reason)) = refusal {
            let error = self.refuse(kind, reason).after_running(true);
            self.claim.set_ending(Ending::Unknown(UnknownCause::error(error.classify(), None)));
            *outcome = Err(error.into());
            return;
        }
        if !self.claim.lease.state.lock().journal.saga_is_unfinished() {
            return self.complete(attempt, recorded);
        }
        let reason = &"the body gave an outcome, but its saga has neither finished nor been undone";
        *outcome = Err(self.refuse(ErrorKind::OutcomeUnknown, reason).into());
        self.claim.set_ending(Ending::Unknown(UnknownCause::SagaAbandoned));
    }

    fn complete(&mut self, attempt: &mut Attempt<&Policies>, outcome: Payload) {
        self.claim.set_ending(Ending::Complete(outcome));
        attempt.report.finality = Finality::Final;
    }
}
