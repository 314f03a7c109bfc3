//! One call's key and input, checked and hashed.

use std::sync::Arc;

use serde::Serialize;

use super::code::Code;
use super::identity::Identity;
use crate::backend::key_store::RecordId;
use crate::error::{Error, ErrorKind, Reason};
use crate::idempotency::encoding::Payload;
use crate::idempotency::encoding::fingerprint::{Fingerprint, InputDigest, StoredDigest};
use crate::idempotency::encoding::outcome_types::OutcomeTypes;
use crate::idempotency::workflow::recovering;
use crate::telemetry::{Event, Reporter};
use crate::util::canonical::{Hash, Unencodable};
use crate::util::key::Key;

#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub(crate) identity: Arc<Identity>,
    pub(crate) id: RecordId,
    /// `None` for a step's own record, whose operation has checked the input.
    pub(crate) fingerprint: Option<InputDigest>,
    pub(crate) input: Option<Payload>,
    pub(crate) types: Option<OutcomeTypes>,
    /// `effects = steps`.
    pub(crate) effects_in_steps: bool,
    pub(crate) code: &'static Code,
}

impl Request {
    pub(crate) fn new(
        reporter: &Reporter,
        scope: &(impl Key + ?Sized),
        key: &(impl Key + ?Sized),
        input: Fingerprint,
    ) -> Result<Self, Error> {
        Self::of(reporter, Identity::new(reporter.name(), scope, key), input.finish())
    }

    pub(crate) fn of(
        reporter: &Reporter,
        identity: Result<Identity, Reason>,
        input: Result<InputDigest, Unencodable>,
    ) -> Result<Self, Error> {
        let invalid = |reason| reporter.refuse(ErrorKind::InvalidKey, reason);
        let identity = identity.map_err(invalid)?;
        let fingerprint = input.map_err(|failure| match failure {
            Unencodable::Failed => invalid(&"an argument cannot be serialized for the fingerprint"),
            Unencodable::TooDeep => invalid(&"an argument nests over 200 levels"),
        })?;
        let id = identity.id();
        if !recovering::admits(reporter.name(), id) {
            let reason = &"the kept input gives another scope or key than that of the operation to recover";
            reporter.emit(Event::RecordTrouble { reason });
            return Err(invalid(reason));
        }
        #[cfg(feature = "http-server")]
        crate::idempotency::replay_mark::count_call(&identity);
        Ok(Self { fingerprint: Some(fingerprint), ..Self::without_input(Arc::new(identity), id) })
    }

    /// For a step's own record.
    pub(crate) fn without_input(identity: Arc<Identity>, id: RecordId) -> Self {
        Self { identity, id, fingerprint: None, input: None, types: None, effects_in_steps: false, code: &Code::UNREAD }
    }

    /// Equal for the calls in this process that are duplicates of each other, if their ids are.
    pub(crate) fn input_digest(&self) -> Hash {
        self.fingerprint.as_ref().map_or(self.id.0, InputDigest::summary)
    }

    pub(crate) fn has_input(&self, first: &StoredDigest) -> bool {
        self.fingerprint.as_ref().is_none_or(|fingerprint| fingerprint.matches(first))
    }

    pub(crate) fn stored_digest(&self) -> StoredDigest {
        self.fingerprint.as_ref().map_or_else(|| StoredDigest::Version2(Arc::default()), InputDigest::stored)
    }

    /// The record of this call, once it has its outcome.
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub(crate) fn completed(&self, outcome: Payload) -> super::record::Record {
        super::record::Record::Complete { fingerprint: self.stored_digest(), outcome }
    }

    /// Refuses input that cannot be kept, because nothing could then finish the operation. Input that
    /// would come back altered is not kept, which leaves the operation to its client or to a person.
    pub(crate) fn keeping(
        self,
        reporter: &Reporter,
        input: &(impl Serialize + ?Sized),
        comes_back_whole: bool,
    ) -> Result<Self, Error> {
        let input = Payload::unchecked(input);
        if input.loss().is_some() {
            let reason = &"the input to keep cannot be serialized, or is over 1 MiB or nests over 200 levels";
            return Err(reporter.refuse(ErrorKind::InvalidKey, reason));
        }
        if !comes_back_whole {
            let reason = "the input to keep does not survive serialization, so no recovery will use it: if a field is \
                          skipped on purpose, add `lossy`";
            reporter.emit(Event::RecordTrouble { reason });
        }
        Ok(Self { input: comes_back_whole.then_some(input), ..self })
    }
}
