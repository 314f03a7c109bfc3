//! What the attributes need of a function's error type, of a `per` value and of a cost.

use std::hash::Hash;
use std::time::Duration;

use crate::error::Error;
use crate::util::digest::Digest;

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

/// `Hash`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` must be `Hash`, because `per` keeps one instance for each value",
    label = "chooses the instance",
    note = "derive `Hash`, or give the field that tells values apart"
)]
pub trait PerValue {
    /// `per = expr`.
    fn per_key(&self) -> Digest;
}

#[diagnostic::do_not_recommend]
impl<T: Hash + ?Sized> PerValue for T {
    fn per_key(&self) -> Digest {
        Digest::of(self)
    }
}

/// `Key`.
#[cfg(any(feature = "idempotent", feature = "fleet"))]
#[diagnostic::on_unimplemented(
    message = "`{Self}` must be a `resilience::Key`, because all processes must know a shared `per` value by one name",
    label = "must be a string, an integer, a UUID, or a newtype or tuple of those",
    note = "on a newtype, write `#[derive(resilience::Key)]`"
)]
pub trait SharedValue {
    /// `per = expr`, beside `shared`.
    fn per_key(&self) -> Digest;
}

#[cfg(any(feature = "idempotent", feature = "fleet"))]
#[diagnostic::do_not_recommend]
impl<T: crate::util::key::Key + ?Sized> SharedValue for T {
    fn per_key(&self) -> Digest {
        Digest::of_key(self)
    }
}

/// An integer.
#[diagnostic::on_unimplemented(
    message = "`cost` must be a whole number, and this is a `{Self}`",
    label = "the units that the call uses",
    note = "round a fraction up, as in `cost = (weight.ceil() as u64)`"
)]
pub trait Cost {
    /// `cost = expr`. A negative one fits no limit.
    fn units(&self) -> u64;
}

#[diagnostic::do_not_recommend]
impl<T: Copy + TryInto<u64>> Cost for T {
    #[inline]
    fn units(&self) -> u64 {
        (*self).try_into().unwrap_or(u64::MAX)
    }
}

/// A field with `#[classify(retry_after)]`.
#[diagnostic::on_unimplemented(
    message = "`retry_after` needs a `Duration` or an `Option<Duration>`, and this field is a `{Self}`",
    label = "the least wait before another try"
)]
pub trait Hint {
    /// The wait, if there is one.
    fn wait(&self) -> Option<Duration>;
}

#[diagnostic::do_not_recommend]
impl<T: Copy + Into<Option<Duration>>> Hint for T {
    fn wait(&self) -> Option<Duration> {
        (*self).into()
    }
}
