//! The idempotent part of a call, which stands between the attempt's timeout and the breaker.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::Poll;

use serde::Serialize;

use super::{Call, Latest, Stack};
use crate::alarm::Alarm;
use crate::canonical::Fingerprint;
use crate::clock::Moment;
use crate::error::{Error, ErrorKind};
use crate::event::Event;
use crate::failure::{Failure, Outcome};
use crate::idempotent::{
    Claim, Claimed, Codec, Ending, ErrorCodec, Idempotent, Mode, Operation, Payload, RecordedType, Request,
};
use crate::key::Key;
use crate::key_store::STORE_WAIT;
use crate::policy::Policy;

/// One call's key, over all its attempts.
pub struct Keyed<'a, T> {
    pub(super) request: Result<(&'a Idempotent, Request), Error>,
    mode: Mode,
    pub(super) values: Codec<T>,
}

/// One attempt's claim. Dropping it records what is known so far, in the background.
pub struct Owned<'a, T> {
    policy: &'a Idempotent,
    claim: Claim,
    mode: Mode,
    values: Codec<T>,
}

impl<'a, T> Keyed<'a, T> {
    /// Any error here comes out of [`claim`](Self::claim).
    pub fn new(
        stack: &'a Stack,
        values: Codec<T>,
        mode: Mode,
        scope: &(impl Key + ?Sized),
        key: &(impl Key + ?Sized),
        input: Fingerprint,
    ) -> Self {
        let request = match (&stack.idempotent, stack.fault()) {
            (_, Some(fault)) if fault.kind() == ErrorKind::Config => Err(stack.function.refused(Error::clone(fault))),
            (Some(policy), _) => Request::new(policy.reporter(), scope, key, input).map(|request| (policy, request)),
            (None, _) => Err(stack.function.refuse(ErrorKind::Config, &"the function has no idempotent policy")),
        };
        Self::of(request, values, mode)
    }

    /// `keep_input = expr`.
    #[must_use]
    pub fn keeping(mut self, input: &(impl Serialize + ?Sized), comes_back_whole: bool) -> Self {
        self.request = self
            .request
            .and_then(|(policy, request)| Ok((policy, request.keeping(policy.reporter(), input, comes_back_whole)?)));
        self
    }

    /// Notes the types that the function records, for whoever resolves its record.
    #[must_use]
    pub fn recording(mut self, error_type: Option<RecordedType>) -> Self {
        if let Ok((policy, request)) = &mut self.request {
            policy.note_types(request, self.values.recorded, error_type);
        }
        self
    }

    pub(crate) fn of(request: Result<(&'a Idempotent, Request), Error>, values: Codec<T>, mode: Mode) -> Self {
        Self { request, mode, values }
    }

    /// Claims the record.
    ///
    /// # Errors
    /// What ends the attempt without the body: hand it to [`answer`](Self::answer).
    ///
    /// # Cancellation
    /// A claim that may have landed is released in the background.
    pub async fn claim(&self, call: &mut Call<'_>) -> Result<Owned<'a, T>, Result<Payload, Error>> {
        call.cooperate().await;
        let (policy, request) = self.request.as_ref().map_err(|error| Err(error.clone()))?;
        let mut tried_before = false;
        let claimed = call.bound(Box::pin(request.claim(policy, self.mode, &mut tried_before)).as_mut()).await;
        call.may_have_run |= tried_before;
        match claimed.flatten() {
            Ok(Claimed::Owned(claim)) => Ok(Owned { policy, claim, mode: self.mode, values: self.values }),
            Ok(Claimed::Recorded(outcome)) => Err(Ok(outcome)),
            Err(error) => Err(Err(call.stamp(error))),
        }
    }

    /// The outcome of an attempt that got no claim.
    ///
    /// # Errors
    /// The refusal, the recorded error, or `Store` if the record cannot be replayed.
    pub fn answer<E>(
        &self,
        call: &mut Call<'_>,
        found: Result<Payload, Error>,
        errors: &(impl ErrorCodec<E> + ?Sized),
    ) -> Outcome<T, E> {
        let recorded = found?;
        let reporter = self.request.as_ref().map_err(Error::clone)?.0.reporter();
        call.latest = Latest::Final;
        let outcome = recorded.replay(self.values, errors);
        let outcome = outcome.map_err(|reason| call.stamp(reporter.refuse(ErrorKind::Store, reason)))?;
        reporter.emit(Event::Replay);
        outcome.map_err(Failure::Body)
    }
}

impl<T> Owned<'_, T> {
    /// The body's `op`.
    pub fn operation<E>(&self, convert: fn(Error) -> E) -> Operation<E> {
        self.claim.operation(convert)
    }

    /// Asks what became of an earlier attempt, if one is in doubt. `None` lets the body run.
    ///
    /// # Cancellation
    /// The record stays unknown.
    pub async fn reconcile<E, F>(&mut self, call: &mut Call<'_>, mut ask: Pin<&mut F>) -> Option<Outcome<T, E>>
    where
        F: Future<Output = Result<Option<T>, E>>,
    {
        let may_land_for = self.claim.doubt()?;
        self.claim.keep_renewed();
        Some(match call.bound(ask.as_mut()).await {
            Ok(Ok(Some(value))) => {
                self.complete(call, self.values.encode(&value));
                Ok(value)
            }
            Ok(Ok(None)) if may_land_for.is_zero() => return None,
            Ok(Ok(None)) => {
                let reason = &"an earlier attempt has had no effect so far, but its request may still land";
                let error = self.policy.reporter().refuse(ErrorKind::OutcomeUnknown, reason);
                Err(error.with_retry_after(Some(may_land_for)).into())
            }
            Ok(Err(error)) => Err(Failure::Body(error)),
            Err(error) => Err(error.into()),
        })
    }

    /// [`Call::run`], under this claim.
    ///
    /// # Errors
    /// A policy's refusal or timeout.
    ///
    /// # Cancellation
    /// The record turns unknown if the body began, and is otherwise released.
    pub async fn run<F: Future>(&mut self, call: &mut Call<'_>, body: Pin<&mut F>) -> Result<F::Output, Error> {
        let (mut run, mut lease_end) = (pin!(call.run(body)), pin!(Alarm::new()));
        // A successor takes the end of the lease for the end of this attempt, and may then act itself.
        let stops_with_lease = self.mode == Mode::Reconcile;
        poll_fn(|cx| {
            let began = run.call().attempt.body_began();
            if (stops_with_lease || !began) && self.claim.held_until() <= Moment::now() {
                let (kind, reason) = if began {
                    (ErrorKind::OutcomeUnknown, &"the lease ran out, so the body was stopped")
                } else {
                    (ErrorKind::Store, &"the lease ran out before the body began")
                };
                return Poll::Ready(Err(run.call().stamp(self.policy.reporter().refuse(kind, reason))));
            }
            // Set before the poll, because the body may begin and panic within it.
            self.claim.set_ending(Ending::Unknown);
            let progress = run.as_mut().poll(cx);
            if !run.call().attempt.body_began() {
                self.claim.set_ending(Ending::Release);
            }
            if progress.is_pending() {
                self.claim.keep_renewed();
                if stops_with_lease && lease_end.as_mut().poll_until(self.claim.held_until(), cx).is_ready() {
                    cx.waker().wake_by_ref();
                }
            }
            progress
        })
        .await
    }

    /// Decides what the body's outcome makes of the record.
    pub fn judge<E>(
        &mut self,
        call: &mut Call<'_>,
        outcome: &mut Outcome<T, E>,
        errors: &(impl ErrorCodec<E> + ?Sized),
        release_when: impl FnOnce(&E) -> bool,
    ) {
        match outcome {
            Ok(value) => self.complete(call, self.values.encode(value)),
            Err(Failure::Body(error)) => match errors.encode(error) {
                Some(recorded) => self.complete(call, recorded),
                None if release_when(error) => self.claim.set_ending(Ending::Release),
                None => {}
            },
            Err(Failure::Policy(error)) => {
                let reads_as_never_ran =
                    matches!(error.kind(), ErrorKind::CircuitOpen | ErrorKind::Overloaded | ErrorKind::RateLimited);
                if reads_as_never_ran && self.claim.doubt().is_some() {
                    let reason = &"an earlier attempt's outcome is unknown, and this one was refused";
                    let unknown = self.policy.reporter().refuse(ErrorKind::OutcomeUnknown, reason);
                    *error = unknown.with_retry_after(error.retry_after()).with_source(error.clone());
                }
            }
        }
    }

    /// Writes the ending to the store.
    ///
    /// # Cancellation
    /// Recording goes on in the background, as it does once the wait is too long.
    pub async fn settle(self, call: &Call<'_>) {
        self.claim.settle(call.deadline().at.since(Moment::now()).min(STORE_WAIT)).await;
    }

    fn complete(&mut self, call: &mut Call<'_>, outcome: Payload) {
        self.claim.set_ending(Ending::Complete(outcome));
        call.latest = Latest::Final;
    }
}
