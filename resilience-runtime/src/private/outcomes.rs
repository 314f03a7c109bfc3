//! What the attributes need of a function's value and error types.

use crate::error::{Error, Reason};
use crate::idempotent::{ErrorCodec, Payload, RecordErr, RecordedType};

/// `From<Error>`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` must implement `From<resilience::Error>`, to carry a timeout or a refusal",
    label = "this function's error type",
    note = "with thiserror, add the variant `#[error(transparent)] Policy(#[from] resilience::Error)`",
    note = "for a type from another crate, add `map_err = |error| ..` to one of the attributes"
)]
pub trait CarriesPolicyError {
    /// Converts.
    fn carry(error: Error) -> Self;
}

#[diagnostic::do_not_recommend]
impl<E: From<Error>> CarriesPolicyError for E {
    #[inline]
    fn carry(error: Error) -> Self {
        error.into()
    }
}

/// `From<D>`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` must implement `From<{D}>`, to replay what `record_err` recorded",
    label = "records a `{D}`",
    note = "write `impl From<{D}> for {Self}`, or record a type that it converts from"
)]
pub trait Replays<D> {
    /// `errors` itself.
    fn replay<F: Fn(&Self) -> Option<D>>(errors: &RecordErr<F, D>) -> &dyn ErrorCodec<Self>;
}

#[diagnostic::do_not_recommend]
impl<D, E: From<D>> Replays<D> for E {
    fn replay<F: Fn(&Self) -> Option<D>>(errors: &RecordErr<F, D>) -> &dyn ErrorCodec<Self> {
        errors
    }
}

pub(super) type Replay<F, D, E> = fn(&RecordErr<F, D>) -> &dyn ErrorCodec<E>;

/// `record_err`, with its bounds already met, so that a missing one is reported only once.
pub struct Recording<F, D, E> {
    pub(super) errors: RecordErr<F, D>,
    pub(super) replay: Replay<F, D, E>,
}

impl<F, D, E> ErrorCodec<E> for Recording<F, D, E> {
    fn encode(&self, error: &E) -> Option<Payload> {
        (self.replay)(&self.errors).encode(error)
    }

    fn decode(&self, bytes: &[u8]) -> Result<E, Reason> {
        (self.replay)(&self.errors).decode(bytes)
    }

    fn recorded(&self) -> Option<RecordedType> {
        Some(self.errors.codec.recorded)
    }
}
