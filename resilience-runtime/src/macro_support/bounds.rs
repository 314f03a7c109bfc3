//! What the attributes need of a function's error type, and of a `per` value.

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
