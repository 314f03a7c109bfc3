//! Gives the options of `#[idempotent]` their types, from the function's return type.

use super::recorded::{Comparison, Serde};
use crate::error::Reason;
use crate::idempotency::encoding::{Codec, ErrorCodec, Payload, RecordErr, RecordedType};
use crate::macro_support::Fallible;

type Found<T, E> = Result<Option<T>, E>;

/// A shape whose value `R` is a web framework's response, which brings its own encoding and comparison.
pub trait RecordsResponse<R> {
    /// Takes `self`, and so goes before [`Fallible::codec`].
    fn codec(self, unused: Serde<()>, also_unused: Comparison<()>) -> Codec<R>;
}

impl<T, E> Fallible<T, E> {
    /// Gives the codec of `Ok` values its type.
    #[must_use]
    pub fn codec(&self, serde: Serde<T>, comparison: Comparison<T>) -> Codec<T> {
        serde.with(comparison)
    }

    /// `record_err = select`.
    pub fn record_err<F, D>(
        &self,
        select: F,
        serde: Serde<D>,
        comparison: Comparison<D>,
        replay: Replay<F, D, E>,
    ) -> Recording<F, D, E>
    where
        F: Fn(&E) -> Option<D>,
    {
        Recording { errors: RecordErr { select, codec: serde.with(comparison) }, replay }
    }

    /// The type that `errors` records.
    pub fn error_type(&self, errors: &impl ErrorCodec<E>) -> Option<RecordedType> {
        errors.recorded()
    }

    /// Gives `reconcile(expr)` its type. Unlike a method, a pointer has no source for an error to quote.
    #[must_use]
    pub fn reconciled(&self) -> fn(Found<T, E>) -> Found<T, E> {
        |found| found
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

type Replay<F, D, E> = fn(&RecordErr<F, D>) -> &dyn ErrorCodec<E>;

/// `record_err`, with its bounds already met, so that a missing one is reported only once.
pub struct Recording<F, D, E> {
    errors: RecordErr<F, D>,
    replay: Replay<F, D, E>,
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
