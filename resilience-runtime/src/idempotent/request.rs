use std::sync::Arc;

use serde::Serialize;

use super::identity::Identity;
use super::payload::Payload;
use crate::canonical::{Fingerprint, Hash};
use crate::error::{Error, ErrorKind};
use crate::event::Reporter;
use crate::key_store::RecordId;

/// One call's key and input.
#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub(super) identity: Arc<Identity>,
    pub(super) id: RecordId,
    pub(super) fingerprint: Hash,
    pub(super) input: Option<Payload>,
}

impl Request {
    pub(crate) fn new(
        reporter: &Reporter,
        scope: &(impl Serialize + ?Sized),
        key: &(impl Serialize + ?Sized),
        input: Fingerprint,
    ) -> Result<Self, Error> {
        let invalid = |reason| reporter.refuse(ErrorKind::InvalidKey, reason);
        let identity = Identity::new(reporter.name(), scope, key).map_err(invalid)?;
        let fingerprint =
            input.finish().map_err(|_| invalid(&"an argument cannot be serialized for the fingerprint"))?;
        Ok(Self { id: identity.id(), identity: Arc::new(identity), fingerprint, input: None })
    }

    /// Equal for the calls in this process that are duplicates of each other, if their ids are.
    pub(super) fn input_digest(&self) -> Hash {
        self.fingerprint
    }

    /// The record of this call, once it has its outcome.
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub(super) fn completed(&self, outcome: Payload) -> super::record::Record {
        super::record::Record::Complete { fingerprint: self.fingerprint, outcome }
    }

    /// Refuses input that cannot be kept, because nothing could then finish the operation.
    pub(crate) fn keeping(self, reporter: &Reporter, input: &(impl Serialize + ?Sized)) -> Result<Self, Error> {
        let input = Payload::unchecked(input);
        if input.loss().is_some() {
            let reason = &"the input to keep cannot be serialized, or is over the limit of 1 MiB";
            return Err(reporter.refuse(ErrorKind::InvalidKey, reason));
        }
        Ok(Self { input: Some(input), ..self })
    }
}
