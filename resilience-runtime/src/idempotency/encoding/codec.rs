//! How one function's values and errors are recorded.

use std::any::type_name;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::compare::{self, Comparable, Same};
use super::payload::{NO_RECORD_ERR, Payload};
use super::strict::{UNREADABLE, decode, encode};
use crate::error::Reason;

/// How values of one type are recorded.
#[derive(Debug)]
pub struct Codec<T> {
    pub(crate) serialize: fn(&T) -> Payload,
    pub(crate) decode: fn(&[u8]) -> Result<T, Reason>,
    pub(crate) alike: fn(&T, &T) -> bool,
    pub(crate) same: Same<T>,
    pub(crate) recorded: RecordedType,
    /// Every value is known to come back as it was, so none is decoded to check that.
    pub(crate) is_exact: bool,
    /// Gets each value that is replayed.
    pub(crate) on_replay: fn(&mut T),
}

/// The type that an operator must resolve a record with.
#[derive(Clone, Copy, Debug)]
pub struct RecordedType {
    pub(crate) name: &'static str,
    /// Whether some value of the type is encoded as exactly these bytes. `None` if they do not even decode.
    pub(crate) writes: fn(&[u8]) -> Option<bool>,
}

impl RecordedType {
    pub(crate) fn of<T: Serialize + DeserializeOwned>() -> Self {
        let writes = |bytes: &[u8]| Some(encode(&decode::<T>(bytes).ok()?)? == bytes);
        Self { name: type_name::<T>(), writes }
    }
}

/// `Serialize` and `DeserializeOwned`, with an error message for an expansion.
#[diagnostic::on_unimplemented(
    message = "`{Self}` must be `Serialize` and `Deserialize`, because `#[idempotent]` records and replays it",
    label = "recorded in the key store",
    note = "derive `serde::Serialize` and `serde::Deserialize`, and return owned data",
    note = "for an axum handler that returns `Response` or `impl IntoResponse`, use `resilience::axum::IdempotencyLayer`"
)]
pub trait Recordable: Sized {
    /// How it is recorded, if `same` compares it with its decoded copy.
    fn codec(same: Same<Self>) -> Codec<Self>;
}

#[diagnostic::do_not_recommend]
impl<T: Serialize + DeserializeOwned> Recordable for T {
    fn codec(same: Same<Self>) -> Codec<Self> {
        Codec {
            serialize: Payload::unchecked,
            decode,
            alike: compare::by_content,
            same,
            recorded: RecordedType::of::<T>(),
            is_exact: false,
            on_replay: |_| {},
        }
    }
}

impl<T: Serialize + DeserializeOwned + Comparable> Codec<T> {
    /// Where the type is a parameter, and so cannot be asked whether it is `Debug`.
    pub(crate) fn comparable() -> Self {
        let checked = T::codec(compare::by_eq);
        T::EXACT_ENCODING.map_or(checked, |serialize| Self { serialize, is_exact: true, ..checked })
    }
}

impl<T> Codec<T> {
    /// `lossy`.
    #[must_use]
    pub fn lossy(self) -> Self {
        Self { same: compare::always, ..self }
    }

    pub(crate) fn encode(&self, value: &T) -> Payload {
        match (self.serialize)(value) {
            payload if self.is_exact => payload,
            Payload::Value(bytes) if !(self.decode)(&bytes).is_ok_and(|copy| (self.same)(value, &copy, self.alike)) => {
                Payload::Unencodable
            }
            payload => payload,
        }
    }
}

impl Payload {
    /// The `Ok` value that this holds.
    pub(crate) fn value<T>(&self, values: Codec<T>) -> Result<T, Reason> {
        match self {
            Self::Value(bytes) => (values.decode)(bytes),
            _ => Err(self.loss().unwrap_or(UNREADABLE)),
        }
    }
}

impl<T> Clone for Codec<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Codec<T> {}

/// Which of a function's errors are recorded, and how.
pub trait ErrorCodec<E> {
    /// `None` if the error is not an outcome.
    fn encode(&self, error: &E) -> Option<Payload>;

    /// The error that `encode` made `bytes` from.
    ///
    /// # Errors
    /// If they are not of the recorded type.
    fn decode(&self, bytes: &[u8]) -> Result<E, Reason>;

    /// The type that is recorded, if any is.
    fn recorded(&self) -> Option<RecordedType>;
}

/// For a function without `record_err`.
impl<E> ErrorCodec<E> for () {
    fn encode(&self, _: &E) -> Option<Payload> {
        None
    }

    fn decode(&self, _: &[u8]) -> Result<E, Reason> {
        Err(NO_RECORD_ERR)
    }

    fn recorded(&self) -> Option<RecordedType> {
        None
    }
}

/// `record_err = select`. `replay` makes an error of what was recorded.
#[derive(Debug)]
pub struct RecordErr<F, D, R> {
    pub(crate) select: F,
    pub(crate) codec: Codec<D>,
    pub(crate) replay: R,
}

impl<E, F: Fn(&E) -> Option<D>, D, R: Fn(D) -> E> ErrorCodec<E> for RecordErr<F, D, R> {
    fn encode(&self, error: &E) -> Option<Payload> {
        (self.select)(error).map(|recorded| self.codec.encode(&recorded).into_failure())
    }

    fn decode(&self, bytes: &[u8]) -> Result<E, Reason> {
        (self.codec.decode)(bytes).map(&self.replay)
    }

    fn recorded(&self) -> Option<RecordedType> {
        Some(self.codec.recorded)
    }
}

/// `From<D>`, with an error message for an expansion.
#[diagnostic::on_unimplemented(
    message = "`{Self}` must implement `From<{D}>`, to replay what `record_err` recorded",
    label = "records a `{D}`",
    note = "write `impl From<{D}> for {Self}`, or record a type that it converts from"
)]
pub trait Replays<D> {
    /// Converts.
    fn replay(recorded: D) -> Self;
}

#[diagnostic::do_not_recommend]
impl<D, E: From<D>> Replays<D> for E {
    fn replay(recorded: D) -> Self {
        recorded.into()
    }
}
