//! A body's `op`: derived keys, and steps that are checkpointed in the operation's record.
//!
//! A step starts only after a write has confirmed the lease and saved the steps before it. So a rerun skips every
//! step that finished, except one that was cut off before its checkpoint.

use std::fmt;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::step_errors::{Queries, Query, ask};
use crate::backend::key_store::RecordId;
use crate::error::{Error, ErrorKind, Reason};
use crate::idempotency::encoding::{Codec, Comparable, MAX_BYTES, NO_RECORD_ERR, Payload};
use crate::idempotency::policy::Idempotent;
use crate::idempotency::protocol::identity::derived_key;
use crate::idempotency::protocol::lease::Lease;
use crate::policy::Policy;

const MAX_STEPS: usize = 256;
const MAX_LABEL_BYTES: usize = 255;

const OVER: Reason = &"this attempt is over, or another call has taken over";

/// What `operation = op` gives a body: keys for its effects, and steps that a rerun skips.
///
/// `E` is the function's error type.
///
/// ```
/// # async fn charge(key: resilience::Uuid, cents: u64) -> std::io::Result<u64> { Ok(1) }
/// # async fn ship(key: resilience::Uuid, receipt: u64) -> std::io::Result<()> { Ok(()) }
/// #[resilience::idempotent(name = "checkout", key = order, scope = customer, on_unknown = rerun, operation = op)]
/// async fn checkout(customer: u64, order: u64, cents: u64) -> std::io::Result<()> {
///     let receipt = op.step("charge", charge(op.derived_key("charge"), cents)).await?;
///     op.step("ship", ship(op.derived_key("ship"), receipt)).await
/// }
/// ```
pub struct Operation<E> {
    pub(crate) policy: Idempotent,
    pub(crate) id: RecordId,
    /// `None` in a transaction.
    lease: Option<Arc<Lease>>,
    pub(crate) convert: fn(Error) -> E,
    pub(super) record_err: Option<Queries<E>>,
}

pub(crate) enum Step<'a> {
    Recorded(Payload),
    /// The store has just confirmed that the operation is still ours.
    Due(&'a Lease),
}

impl<E> Operation<E> {
    pub(crate) fn new(policy: &Idempotent, id: RecordId, lease: Option<Arc<Lease>>, convert: fn(Error) -> E) -> Self {
        Self { policy: policy.clone(), id, lease, convert, record_err: None }
    }

    /// An idempotency key to send to a provider. It depends only on the operation's name, scope and
    /// key, and on `label`, so every attempt gets the same one.
    #[must_use]
    pub fn derived_key(&self, label: &str) -> Uuid {
        derived_key(self.id, label)
    }

    /// Runs `work` and records its `Ok`, or an error that `record_err` takes. If an earlier attempt
    /// recorded either, returns that instead.
    ///
    /// The value is compared with its decoded copy. Where the attribute sees `op.step(..)` in the body,
    /// `Debug` will do for that. Elsewhere the value must be [`Comparable`].
    ///
    /// A step that was cut off before its checkpoint runs again, so give its effect a
    /// [derived key](Self::derived_key). An operation has up to 256 steps, of 1 MiB together.
    ///
    /// # Errors
    /// The error of `work`. Without starting it: `Config` if this attempt has used `label` before
    /// or the function has `transaction`,
    /// `InProgress` if another call has taken over, and `Store` if the store cannot confirm that
    /// none has, or the recorded value cannot be replayed.
    ///
    /// # Cancellation
    /// Dropping this drops `work`. A value that `work` has returned is recorded all the same.
    pub async fn step<T>(&self, label: &str, work: impl IntoFuture<Output = Result<T, E>>) -> Result<T, E>
    where
        T: Serialize + DeserializeOwned + Comparable,
    {
        self.run_step(Codec::comparable(), label, work).await
    }

    pub(crate) async fn run_step<T>(
        &self,
        values: Codec<T>,
        label: &str,
        work: impl IntoFuture<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let lease = match self.begin_step(label).await.map_err(self.convert)? {
            Step::Recorded(recorded) => return self.replay_step(recorded, values).await,
            Step::Due(lease) => lease,
        };
        lease.state.lock().steps_in_doubt += 1;
        let returned = work.await;
        lease.state.lock().steps_in_doubt -= 1;
        let value = match returned {
            Ok(value) => value,
            Err(error) => return Err(self.fail_step(lease, label, error).await),
        };
        lease.add_step(label, values.encode(&value));
        lease.checkpoint().await;
        Ok(value)
    }

    pub(crate) async fn begin_step(&self, label: &str) -> Result<Step<'_>, Error> {
        let no_steps = &"a function with `transaction` commits as a whole, and has no steps";
        let lease = self.lease.as_deref().ok_or_else(|| self.refuse(ErrorKind::Config, no_steps))?;
        if let Some(recorded) = lease.use_label(label).map_err(|reason| self.refuse(ErrorKind::Config, reason))? {
            return Ok(Step::Recorded(recorded));
        }
        match lease.renew().await {
            Ok(true) => Ok(Step::Due(lease)),
            Ok(false) => Err(self.refuse(ErrorKind::InProgress, OVER)),
            Err(error) => Err(self.policy.store_failed(error).after_running(true)),
        }
    }

    pub(crate) async fn replay_step<T>(&self, recorded: Payload, values: Codec<T>) -> Result<T, E> {
        let refuse = |kind, reason| (self.convert)(self.refuse(kind, reason));
        let Payload::Failure(bytes) = recorded else {
            return recorded.value(values).map_err(|reason| refuse(ErrorKind::Store, reason));
        };
        let Some(record_err) = &self.record_err else { return Err(refuse(ErrorKind::Store, NO_RECORD_ERR)) };
        Err(match ask(record_err, |reply| Query::Decode(bytes, reply)).await {
            Some(decoded) => decoded.unwrap_or_else(|reason| refuse(ErrorKind::Store, reason)),
            None => refuse(ErrorKind::InProgress, OVER),
        })
    }

    /// Records an error that is an outcome before the body can act on it, so that a rerun takes the same path.
    pub(crate) async fn fail_step(&self, lease: &Lease, label: &str, error: E) -> E {
        let Some(record_err) = &self.record_err else { return error };
        let Some((error, recorded)) = ask(record_err, |reply| Query::Encode(error, reply)).await else {
            return (self.convert)(self.refuse(ErrorKind::InProgress, OVER));
        };
        if let Some(recorded) = recorded {
            lease.add_step(label, recorded);
            lease.checkpoint().await;
        }
        error
    }

    pub(crate) fn refuse(&self, kind: ErrorKind, reason: Reason) -> Error {
        self.policy.reporter().refuse(kind, reason).after_running(true)
    }
}

impl Lease {
    fn use_label(&self, label: &str) -> Result<Option<Payload>, Reason> {
        let mut state = self.state.lock();
        let recorded = state.open.steps.get(label).cloned();
        if label.len() > MAX_LABEL_BYTES {
            Err(&"a step's label must be at most 255 bytes long")
        } else if state.labels_used.len() >= MAX_STEPS || (recorded.is_none() && state.open.steps.len() >= MAX_STEPS) {
            Err(&"an operation can have at most 256 steps")
        } else if state.labels_used.insert(label.to_owned()) {
            Ok(recorded)
        } else {
            Err(&"a step's label was used twice in one attempt")
        }
    }

    pub(crate) fn add_step(&self, label: &str, value: Payload) {
        let loss = {
            let steps = &mut self.state.lock().open.steps;
            let fits = steps.values().map(Payload::len).sum::<usize>() + value.len() <= MAX_BYTES;
            steps.entry(label.to_owned()).or_insert(if fits { value } else { Payload::TooLarge }).loss()
        };
        loss.inspect(|loss| self.report(loss));
    }

    /// If the store fails here, the steps go with the next write, and no step starts before that.
    pub(crate) async fn checkpoint(&self) {
        if self.renew().await.is_err() {
            self.report(&"the key store failed at a step's checkpoint");
        }
    }
}

impl<E> Clone for Operation<E> {
    fn clone(&self) -> Self {
        Self { policy: self.policy.clone(), lease: self.lease.clone(), record_err: self.record_err.clone(), ..*self }
    }
}

impl<E> fmt::Debug for Operation<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Operation").field("name", &self.policy.reporter().name()).finish_non_exhaustive()
    }
}
