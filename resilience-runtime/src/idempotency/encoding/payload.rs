//! An outcome or a step's result, as a record holds it.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::strict::encode;
use crate::error::{Error, ErrorKind, Reason};
use crate::util::canonical::{Unencodable, check_depth};

/// The most bytes of one outcome, and of all the steps of one operation.
pub(crate) const MAX_BYTES: usize = 1 << 20;

pub(crate) const NO_RECORD_ERR: Reason = &"an error was recorded, and the function no longer has `record_err`";

/// A recorded value. One that could not be kept still proves that the body ran.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Payload {
    /// An `Ok`.
    Value(ByteBuf),
    /// What `record_err` made of an error.
    Failure(ByteBuf),
    /// It was over the limit of size, of depth or of time.
    TooLarge,
    /// It would not have come back as it was.
    Unencodable,
    /// The `Timeout` of a saga that was undone for `undo_after`.
    TimedOut,
}

impl Payload {
    /// Encodes `value`, with no check that it comes back as it was.
    pub(crate) fn unchecked(value: &(impl Serialize + ?Sized)) -> Self {
        match check_depth(value).and_then(|()| encode(value).ok_or(Unencodable::Failed)) {
            Ok(bytes) if bytes.len() <= MAX_BYTES => Self::Value(bytes.into()),
            Ok(_) | Err(Unencodable::TooDeep) => Self::TooLarge,
            Err(Unencodable::Failed) => Self::Unencodable,
        }
    }

    pub(crate) fn into_failure(self) -> Self {
        match self {
            Self::Value(bytes) => Self::Failure(bytes),
            lost => lost,
        }
    }

    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Value(bytes) | Self::Failure(bytes) => bytes.len(),
            Self::TooLarge | Self::Unencodable | Self::TimedOut => 0,
        }
    }

    /// Why this cannot be replayed.
    pub(crate) fn loss(&self) -> Option<Reason> {
        match self {
            Self::Value(_) | Self::Failure(_) | Self::TimedOut => None,
            Self::TooLarge => Some(
                &"the operation ran, but its outcome is over 1 MiB or nests over 200 levels or streamed for too long, \
                  and cannot be replayed",
            ),
            Self::Unencodable => Some(
                &"the operation ran, but its outcome does not survive serialization and cannot be replayed: if a \
                  field is skipped on purpose, add `lossy`",
            ),
        }
    }
}

/// What [`Payload::TimedOut`] replays as, for the policy `name`.
pub(crate) fn saga_timeout(name: &'static str) -> Error {
    Error::new(ErrorKind::Timeout, name, &"the saga did not finish within `undo_after`, and has been undone")
}
