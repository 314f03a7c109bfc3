//! A saga's steps, as its body sees them.
//!
//! An undo is a closure, so it cannot be stored. A step hands its undo over before it starts, and a call that resumes
//! the undos gets them by replaying the body. In that replay no step starts. A step with no value waits for ever, so
//! that its error cannot cancel the steps beside it, unless the body went on after that error the first time. It can
//! have done so only if the error is recorded. After `undo_after`, the first step that would start begins such a replay.

use std::collections::HashMap;
use std::fmt;
use std::future::pending;
use std::panic::Location;
use std::pin::Pin;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::operation::Operation;
use crate::error::{Error, ErrorKind};
use crate::idempotency::encoding::{Codec, Comparable, Payload};
use crate::idempotency::protocol::cause::UnknownCause;
use crate::idempotency::protocol::code::StepSite;
use crate::idempotency::protocol::lease::Lease;
use crate::idempotency::protocol::record::SagaEvent;

/// What [`Operation::saga`] gives its body: steps that each come with an undo.
///
/// `'a` is what the undos may borrow for, and `E` is the function's error type.
///
/// ```
/// use resilience::{Saga, Uuid};
/// # async fn charge(key: Uuid, cents: u64) -> std::io::Result<u64> { Ok(1) }
/// # async fn refund(charge: Uuid) -> std::io::Result<()> { Ok(()) }
///
/// async fn pay(saga: &Saga<'_, std::io::Error>, cents: u64) -> std::io::Result<u64> {
///     let key = saga.derived_key("charge");
///     saga.step("charge", charge(key, cents), move |_receipt| refund(key)).await
/// }
/// ```
pub struct Saga<'a, E> {
    pub(crate) operation: Operation<E>,
    pub(super) steps: Arc<Mutex<DeclaredSteps<'a, E>>>,
}

/// The steps that the body has named in this attempt. There are at most 256.
pub(super) struct DeclaredSteps<'a, E> {
    pub(super) labels: Vec<String>,
    pub(super) undos: HashMap<String, Undo<'a, E>>,
    /// The steps that have given an error since the latest start.
    failed: Vec<String>,
    /// The body has returned.
    pub(super) is_closed: bool,
    /// The saga is being undone, so the body runs only to hand over its undos.
    pub(super) is_replay: bool,
    /// The step with no value at which that replay is stuck for good.
    pub(super) stuck_at: Option<String>,
}

pub(crate) type UndoFuture<'a, E> = Pin<Box<dyn Future<Output = Result<(), (E, Option<UnknownCause>)>> + Send + 'a>>;

pub(crate) struct Undo<'a, E> {
    /// Takes the step's result, if it has one. An error comes with a cause only if it does not tell that itself.
    pub(crate) run: Box<dyn FnOnce(Option<Payload>) -> UndoFuture<'a, E> + Send + 'a>,
    /// It commits at most once, and its step cannot commit after it.
    pub(crate) is_transaction: bool,
}

impl<E> Default for DeclaredSteps<'_, E> {
    fn default() -> Self {
        let (labels, undos, failed) = Default::default();
        Self { labels, undos, failed, is_closed: false, is_replay: false, stuck_at: None }
    }
}

impl<'a, E> Saga<'a, E> {
    /// The same as [`Operation::derived_key`], for a body that does not have `op`.
    #[must_use]
    pub fn derived_key(&self, label: &str) -> Uuid {
        self.operation.derived_key(label)
    }

    /// The same as [`Operation::patched`], for a body that does not have `op`.
    ///
    /// # Errors
    /// As [`Operation::patched`].
    ///
    /// # Cancellation
    /// As [`Operation::patched`].
    pub async fn patched(&self, label: &str) -> Result<bool, E> {
        self.operation.patched(label).await
    }

    /// A [step](Operation::step), and what undoes it if the saga ends with an error that `record_err` takes.
    ///
    /// `undo` gets the step's value. It gets `None` if the step is in doubt, or its value could not be recorded, and
    /// must then undo whatever there is to undo. Its own `Ok` value is dropped. An undo that was cut off or has failed
    /// runs again, so give its effect a [derived key](Self::derived_key).
    ///
    /// # Errors
    /// As [`Operation::step`]. Also `Store`, without starting `work`, if an earlier step's value could not be recorded.
    ///
    /// # Cancellation
    /// Dropping this drops `work`. If that had begun, the step is in doubt.
    #[track_caller]
    pub fn step<T, U, F>(
        &self,
        label: &str,
        work: impl IntoFuture<Output = Result<T, E>>,
        undo: impl FnOnce(Option<T>) -> F + Send + 'a,
    ) -> impl Future<Output = Result<T, E>>
    where
        T: Serialize + DeserializeOwned + Comparable + 'a,
        F: IntoFuture<Output = Result<U, E>, IntoFuture: Send + 'a>,
    {
        self.step_with(Codec::comparable(), Some(Location::caller()), label, work, undo)
    }

    /// What the attribute makes of `saga.step(..)`.
    #[doc(hidden)]
    pub fn step_with<T: 'a, U, F: IntoFuture<Output = Result<U, E>, IntoFuture: Send + 'a>>(
        &self,
        values: Codec<T>,
        site: StepSite,
        label: &str,
        work: impl IntoFuture<Output = Result<T, E>>,
        undo: impl FnOnce(Option<T>) -> F + Send + 'a,
    ) -> impl Future<Output = Result<T, E>> {
        let run = Box::new(move |result: Option<Payload>| -> UndoFuture<'a, E> {
            let undoing = undo(result.and_then(|result| result.value(values).ok())).into_future();
            Box::pin(async move { undoing.await.map(drop).map_err(|error| (error, None)) })
        });
        let declared = self.declare(label, Undo { run, is_transaction: false });
        self.run(declared, values, site, label, move || self.operation.run_labelled(values, label, work))
    }

    /// This does not wait for the step's first poll, which `try_join!` may never make in a rerun.
    pub(crate) fn declare(&self, label: &str, undo: Undo<'a, E>) -> Result<(), Error> {
        self.operation.use_label(label)?;
        let mut steps = self.steps.lock();
        steps.labels.push(label.to_owned());
        steps.undos.insert(label.to_owned(), undo);
        Ok(())
    }

    pub(crate) async fn run<T, F: Future<Output = Result<T, E>>>(
        &self,
        declared: Result<(), Error>,
        values: Codec<T>,
        site: StepSite,
        label: &str,
        forward: impl FnOnce() -> F,
    ) -> Result<T, E> {
        declared.map_err(self.operation.convert)?;
        if self.is_replay(label) {
            return self.replay(values, label).await;
        }
        self.operation.keep_to_path(label, site).await.map_err(self.operation.convert)?;
        self.start(label).map_err(self.operation.convert)?;
        Box::pin(forward()).await.inspect_err(|_| self.steps.lock().failed.push(label.to_owned()))
    }

    fn is_replay(&self, label: &str) -> bool {
        let is_too_late = self.operation.lease().is_ok_and(|lease| lease.state.lock().journal.is_too_late_for(label));
        let mut steps = self.steps.lock();
        steps.is_replay |= is_too_late && !steps.is_closed;
        steps.is_replay
    }

    fn start(&self, label: &str) -> Result<(), Error> {
        let mut steps = self.steps.lock();
        if steps.is_closed {
            return Err(self
                .operation
                .refuse(ErrorKind::Config, &"a saga's step cannot start after its body returned"));
        }
        let admitted = {
            let journal = &mut self.operation.lease()?.state.lock().journal;
            // A step that is refused gets no place in the order of the undos.
            journal.admit_step(label).map(|()| journal.start_saga_step(label, std::mem::take(&mut steps.failed)))
        };
        drop(steps);
        admitted.map_err(|(kind, reason)| self.operation.refuse(kind, reason))
    }

    async fn replay<T>(&self, values: Codec<T>, label: &str) -> Result<T, E> {
        let lease = self.operation.lease().map_err(self.operation.convert)?;
        let (result, was_tolerated) = {
            let journal = &lease.state.lock().journal;
            (journal.result_of(label).cloned(), journal.has(SagaEvent::Tolerated, label))
        };
        match result {
            Some(value @ Payload::Value(_)) => self.operation.replay_step(value, values).await,
            Some(error @ Payload::Failure(_)) if was_tolerated => Err(self.operation.replay_error(error).await),
            _ => {
                Box::pin(self.note_if_stuck(lease, label)).await;
                pending().await
            }
        }
    }

    /// The replay cannot get past `label`, but the body's other branches may still hand over their undos. They get
    /// only `max_wait` if that step may be new.
    async fn note_if_stuck(&self, lease: &Lease, label: &str) {
        let is_expected = {
            let journal = &lease.state.lock().journal;
            let is_old = journal.has(SagaEvent::Started, label) || journal.is_in_unchanged_body(label);
            is_old && journal.code.is_concurrent
        };
        if !is_expected {
            self.operation.catch_up(lease, |_| false).await;
            self.steps.lock().stuck_at.get_or_insert_with(|| label.to_owned());
        }
    }
}

impl<E> fmt::Debug for Saga<'_, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Saga").field("operation", &self.operation).finish_non_exhaustive()
    }
}
