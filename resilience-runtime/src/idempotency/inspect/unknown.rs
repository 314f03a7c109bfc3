//! Listing and resolving operations whose outcome is unknown.

use std::any::type_name;
use std::fmt;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::unfinished::Unfinished;
use crate::backend::key_store::Version;
use crate::error::{Error, ErrorKind};
use crate::idempotency::encoding::{Codec, Comparable, Payload};
use crate::idempotency::key::Key;
use crate::idempotency::policy::Idempotent;
use crate::idempotency::protocol::identity::{Identity, derived_key};
use crate::idempotency::protocol::machine::{self, Ending};
use crate::idempotency::protocol::record::{Open, Record, RecordStatus};
use crate::policy::Policy;
use crate::telemetry::Event;

impl Idempotent {
    /// Up to `limit` of this name's records whose outcome is unknown. For the next ones, pass the last
    /// one as `after`.
    ///
    /// # Errors
    /// `Store` if the store fails, and `Config` if there is none.
    ///
    /// # Cancellation
    /// This only reads.
    pub async fn unknown_records(
        &self,
        after: Option<&UnknownRecord>,
        limit: usize,
    ) -> Result<Vec<UnknownRecord>, Error> {
        let mut found = Vec::new();
        let mut after = after.map(|unknown| unknown.record.id);
        loop {
            let (page, next) = Unfinished::page(self, after).await?;
            found.extend(page.into_iter().filter_map(UnknownRecord::of).take(limit - found.len()));
            if next.is_none() || found.len() == limit {
                return Ok(found);
            }
            after = next;
        }
    }

    /// The record for this scope and key, if its outcome is unknown.
    ///
    /// # Errors
    /// As [`unknown_records`](Self::unknown_records), and `InvalidKey`.
    ///
    /// # Cancellation
    /// This only reads.
    pub async fn unknown_record(
        &self,
        scope: &(impl Key + ?Sized),
        key: &(impl Key + ?Sized),
    ) -> Result<Option<UnknownRecord>, Error> {
        let identity = Identity::new(self.reporter().name(), scope, key);
        let id = identity.map_err(|reason| self.reporter().refuse(ErrorKind::InvalidKey, reason))?.id();
        let Some(entry) = self.store()?.get(id).await.map_err(|error| self.store_failed(error))? else {
            return Ok(None);
        };
        Ok(Unfinished::read(self, id, entry)?.and_then(UnknownRecord::of))
    }
}

/// An operation that may or may not have had its effect. Find out which, then resolve it.
///
/// Resolving fails with `InProgress`, and changes nothing, if the record has changed since it was
/// listed. If it fails with `Store` or is dropped, it may have taken effect: list the record again.
///
/// ```
/// # async fn find_receipt(key: resilience::Uuid) -> Option<u64> { None }
/// async fn resolve(charges: &resilience::Idempotent) -> Result<(), resilience::Error> {
///     for record in charges.unknown_records(None, 100).await? {
///         if let Some(receipt) = find_receipt(record.derived_key("charge")).await {
///             record.complete(&receipt).await?;
///         }
///     }
///     Ok(())
/// }
/// ```
pub struct UnknownRecord {
    record: Unfinished,
    since_last_attempt: Duration,
}

impl UnknownRecord {
    fn of(record: Unfinished) -> Option<Self> {
        let last_attempt = machine::unknown_since(&record.open, &record.entry)?;
        Some(Self { since_last_attempt: record.entry.read_at.saturating_sub(last_attempt), record })
    }

    /// The scope as text: one part for each string, integer or UUID in it.
    #[must_use]
    pub fn scope(&self) -> &[String] {
        &self.record.open.identity.scope
    }

    /// The key as text, in parts like the scope.
    #[must_use]
    pub fn key(&self) -> &[String] {
        &self.record.open.identity.key
    }

    /// The key that the body got for `label`, to look the effect up at the provider.
    #[must_use]
    pub fn derived_key(&self, label: &str) -> Uuid {
        derived_key(self.record.id, label)
    }

    /// The labels of the finished steps, in alphabetical order.
    pub fn steps(&self) -> impl Iterator<Item = &str> {
        self.record.open.steps.keys().map(String::as_str)
    }

    /// How long before the listing the last attempt ended. A recent one's request may still land.
    #[must_use]
    pub fn since_last_attempt(&self) -> Duration {
        self.since_last_attempt
    }

    /// How often a [`Recovery`](crate::Recovery) has tried to finish the operation.
    #[must_use]
    pub fn recoveries(&self) -> u32 {
        self.record.open.recoveries
    }

    /// The effect happened. Later calls get `value`, which must be of the function's `Ok` type.
    ///
    /// # Errors
    /// See the [type](Self). Also `Store`, with nothing changed, if `value` is of another type or could
    /// not be replayed.
    ///
    /// # Cancellation
    /// See the [type](Self).
    pub async fn complete<T: Serialize + DeserializeOwned + Comparable>(self, value: &T) -> Result<(), Error> {
        self.resolve_with(Codec::comparable().encode(value), type_name::<T>()).await
    }

    /// The operation failed for good. Later calls get `error`, which must be of the type that the
    /// function's `record_err` gives.
    ///
    /// # Errors
    /// As [`complete`](Self::complete).
    ///
    /// # Cancellation
    /// See the [type](Self).
    pub async fn fail<D: Serialize + DeserializeOwned + Comparable>(self, error: &D) -> Result<(), Error> {
        self.resolve_with(Codec::comparable().encode(error).into_failure(), type_name::<D>()).await
    }

    /// The effect did not happen, and never will. The next call with the same input runs the body, past
    /// any finished steps.
    ///
    /// # Errors
    /// See the [type](Self).
    ///
    /// # Cancellation
    /// See the [type](Self).
    pub async fn release(self) -> Result<(), Error> {
        self.resolve(Ending::Release).await
    }

    async fn resolve_with(self, outcome: Payload, given: &str) -> Result<(), Error> {
        let Unfinished { policy, open, .. } = &self.record;
        let refuse = |reason| policy.reporter().refuse(ErrorKind::Store, reason);
        if outcome.loss().is_some() {
            return Err(refuse(
                &"this outcome does not survive serialization, or is over 1 MiB or nests over 200 levels",
            ));
        }
        let checked = policy.0.types.check(&outcome, given, open.types.as_ref());
        checked.map_err(|problem| refuse(&"this outcome is of the wrong type").with_text(problem))?;
        self.resolve(Ending::Complete(outcome)).await
    }

    async fn resolve(mut self, ending: Ending) -> Result<(), Error> {
        let reporter = self.record.policy.reporter();
        // A stalled owner that wakes up must find itself replaced.
        self.record.open.owner = Version::fresh().0;
        let open = &self.record.open;
        let record = match ending {
            // Never a tombstone: only this generation finds a transaction step that committed unheard.
            Ending::Release => Record::Open(Open { status: RecordStatus::Released, first_claim: None, ..open.clone() }),
            ending => machine::end(open, None, ending),
        };
        if !self.record.replace(&record).await? {
            return Err(reporter.refuse(ErrorKind::InProgress, &"the record has changed since it was listed"));
        }
        reporter.emit(Event::Resolved);
        Ok(())
    }
}

impl fmt::Debug for UnknownRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UnknownRecord")
            .field("name", &self.record.open.identity.name)
            .field("scope", &self.scope())
            .field("key", &self.key())
            .field("since_last_attempt", &self.since_last_attempt)
            .finish_non_exhaustive()
    }
}
