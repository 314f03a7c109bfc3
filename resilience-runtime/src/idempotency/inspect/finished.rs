//! Looking a finished record up, and forgetting it.
//!
//! To forget is to swap the version that was read for a tombstone. So it never removes a later record, finished or
//! not. The tombstone lasts as long as the old owner may try to write, and both that write and a delayed claim fail on it.

use std::fmt;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::backend::key_store::{RecordId, Store, Swap, Version, Write};
use crate::error::{Error, ErrorKind};
use crate::idempotency::encoding::{Payload, decode, saga_timeout};
use crate::idempotency::policy::Idempotent;
use crate::idempotency::protocol::machine;
use crate::idempotency::protocol::record::Record;
use crate::telemetry::Event;
use crate::util::key::Key;

impl Idempotent {
    /// The record for this scope and key, if it has an outcome that is still replayed.
    ///
    /// # Errors
    /// As [`unknown_record`](Self::unknown_record).
    ///
    /// # Cancellation
    /// This only reads.
    pub async fn finished_record(
        &self,
        scope: &(impl Key + ?Sized),
        key: &(impl Key + ?Sized),
    ) -> Result<Option<FinishedRecord>, Error> {
        let Some((store, id, entry)) = self.find(scope, key).await? else { return Ok(None) };
        let record = Record::decode(&entry).map_err(|reason| self.refuse(ErrorKind::Store, reason))?;
        let is_undone = matches!(record, Record::Undone { .. });
        let (Record::Complete { outcome, .. } | Record::Undone { outcome, .. }) = record else { return Ok(None) };
        let age = entry.read_at.saturating_sub(entry.written_at);
        Ok(Some(FinishedRecord { policy: self.clone(), store, id, version: entry.version, outcome, age, is_undone }))
    }
}

/// An operation's recorded outcome, as it was when it was looked up.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// use resilience::{Error, Idempotent, OnUnknown, store::MemoryStore};
///
/// let charges = Idempotent::new("charge", MemoryStore::new(), |options| options)?;
/// charges.call::<Error>("alice", "order-7", &1250).run(OnUnknown::refuse(), |_| async { Ok(41) }).await?;
///
/// let record = charges.finished_record("alice", "order-7").await?.unwrap();
/// assert_eq!(record.value::<u32>()?, Some(41));
/// record.forget().await?;
/// assert!(charges.finished_record("alice", "order-7").await?.is_none());
/// # Ok(()) }
/// ```
pub struct FinishedRecord {
    policy: Idempotent,
    store: Store,
    id: RecordId,
    version: Version,
    outcome: Payload,
    age: Duration,
    is_undone: bool,
}

impl FinishedRecord {
    /// How long before the look-up the outcome was recorded.
    #[must_use]
    pub fn age(&self) -> Duration {
        self.age
    }

    /// Whether the outcome is that of a saga that undid an effect. Such a record is kept for ten years.
    #[must_use]
    pub fn is_undone(&self) -> bool {
        self.is_undone
    }

    /// The function's `Ok` value. `None` if the outcome is an error.
    ///
    /// # Errors
    /// `Store` if it does not decode as a `T`, or could not be kept. `Timeout` for a saga that was undone for
    /// `undo_after`.
    pub fn value<T: Serialize + DeserializeOwned>(&self) -> Result<Option<T>, Error> {
        self.decode(if let Payload::Value(bytes) = &self.outcome { Some(bytes) } else { None })
    }

    /// What `record_err` made of the function's error. `None` if the outcome is an `Ok`.
    ///
    /// # Errors
    /// As [`value`](Self::value).
    pub fn error<D: Serialize + DeserializeOwned>(&self) -> Result<Option<D>, Error> {
        self.decode(if let Payload::Failure(bytes) = &self.outcome { Some(bytes) } else { None })
    }

    fn decode<T: Serialize + DeserializeOwned>(&self, bytes: Option<&[u8]>) -> Result<Option<T>, Error> {
        if self.outcome == Payload::TimedOut {
            return Err(saga_timeout(self.policy.reporter().name()));
        }
        let decoded = self.outcome.loss().map_or_else(|| bytes.map(decode).transpose(), Err);
        decoded.map_err(|reason| Error::new(ErrorKind::Store, self.policy.reporter().name(), reason))
    }

    /// Removes the record. The next call with its key runs the body from the start, with any input.
    ///
    /// That call gets the same [derived keys](crate::Operation::derived_key), which a provider may still know.
    ///
    /// # Errors
    /// `InProgress`, with nothing changed, if the record has changed or expired since it was looked up. `Store` if the
    /// store fails: look the record up again. `Config` for a saga that was undone, because a provider would answer a
    /// new run with an effect that is gone: see [`forget_even_if_undone`](Self::forget_even_if_undone).
    ///
    /// # Cancellation
    /// The record may or may not be removed.
    pub async fn forget(self) -> Result<(), Error> {
        if self.is_undone {
            let reason = &"a saga that was undone cannot run again with the same derived keys: use a new key";
            return Err(self.policy.refuse(ErrorKind::Config, reason));
        }
        self.forget_even_if_undone().await
    }

    /// As [`forget`](Self::forget), for a saga that was undone too. Call it only if the key will never come again, or
    /// if every provider has forgotten its derived keys. Otherwise a new run could take a refunded charge for paid.
    ///
    /// # Errors
    /// `InProgress` and `Store`, as for [`forget`](Self::forget).
    ///
    /// # Cancellation
    /// The record may or may not be removed.
    pub async fn forget_even_if_undone(self) -> Result<(), Error> {
        let (reporter, settings) = (self.policy.reporter(), self.policy.lease_settings());
        // An owner that never heard its outcome's reply tries again for this long, and would fill an empty place.
        let keep = settings.ttl.max(settings.lease).saturating_add(machine::keep(&Record::Tombstone, settings));
        let write = Write { version: Version::fresh(), value: &Record::Tombstone.encode(), keep, listed: false };
        let swap = self.store.swap(self.id, Some(self.version), write).await;
        if let Swap::Conflict(_) = swap.map_err(|error| self.policy.store_failed(error))? {
            return Err(reporter.refuse(ErrorKind::InProgress, &"the record has changed since it was looked up"));
        }
        reporter.emit(Event::Forgotten);
        Ok(())
    }
}

/// Without the outcome, which is the user's.
impl fmt::Debug for FinishedRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.policy.reporter().name();
        f.debug_struct("FinishedRecord").field("name", &name).field("age", &self.age).finish_non_exhaustive()
    }
}
