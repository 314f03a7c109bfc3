//! Whether a decoded copy is the value that was encoded.
//!
//! Serializing both cannot tell: what `Serialize` redacts, rounds or skips, it does on both sides. So a value is also
//! compared by `PartialEq`, or by `Debug` where that is all it has.

use std::any::type_name;
use std::fmt::Debug;
use std::mem::discriminant;

use serde::{Deserialize, Serialize};

use super::payload::Payload;
use crate::util::canonical::same_content;

/// Of a value and its copy. The third argument tells whether they serialize alike.
pub(crate) type Same<T> = fn(&T, &T, fn(&T, &T) -> bool) -> bool;

/// A value that can be compared with its decoded copy before it is recorded: any `PartialEq` type, and
/// [`ByDebug`] and [`Lossy`].
///
/// ```
/// use resilience::{Comparable, Operation};
/// use serde::{Serialize, de::DeserializeOwned};
///
/// /// Gives every rerun the first attempt's value.
/// async fn pin_down<T: Serialize + DeserializeOwned + Comparable, E>(op: &Operation<E>, value: T) -> Result<T, E> {
///     op.step("pin down", async { Ok(value) }).await
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` must be `PartialEq`, to check that a replay would be the first answer",
    label = "compared with its decoded copy",
    note = "derive `PartialEq`, or wrap a type that has only `Debug` in `resilience::ByDebug`"
)]
pub trait Comparable {
    /// For a type of this crate whose values all come back as they were.
    #[doc(hidden)]
    const EXACT_ENCODING: Option<fn(&Self) -> Payload> = None;

    /// `alike` tells whether they serialize alike.
    /// `None` if the value is not even equal to itself, as one that holds a NaN.
    #[doc(hidden)]
    fn is_same_as(&self, copy: &Self, alike: fn(&Self, &Self) -> bool) -> Option<bool>;
}

#[diagnostic::do_not_recommend]
impl<T: PartialEq> Comparable for T {
    fn is_same_as(&self, copy: &Self, alike: fn(&Self, &Self) -> bool) -> Option<bool> {
        // A hand-written `==` may compare only an id.
        if self == copy { Some(alike(self, copy)) } else { self.eq(self).then_some(false) }
    }
}

/// Has a recorded value compared by its `Debug` text, where the attribute cannot choose that by itself.
/// It is stored as `T` is.
///
/// ```
/// use resilience::{ByDebug, Operation};
///
/// #[derive(Debug, serde::Serialize, serde::Deserialize)]
/// struct Charge(String);
///
/// async fn charge<E>(op: &Operation<E>) -> Result<Charge, E> {
///     let ByDebug(charge) = op.step("charge", async { Ok(ByDebug(Charge("ch_1".into()))) }).await?;
///     Ok(charge)
/// }
/// ```
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ByDebug<T>(pub T);

#[diagnostic::do_not_recommend]
impl<T: Debug + Serialize> Comparable for ByDebug<T> {
    fn is_same_as(&self, copy: &Self, _: fn(&Self, &Self) -> bool) -> Option<bool> {
        Some(by_debug(&self.0, &copy.0, by_content))
    }
}

/// Accepts one recorded value's round trip as it is, as `lossy` does for a whole function. It is stored
/// as `T` is.
///
/// ```
/// use resilience::{Lossy, Operation};
///
/// #[derive(serde::Serialize, serde::Deserialize)]
/// struct Quote {
///     cents: u64,
///     #[serde(skip)]
///     from_cache: bool,
/// }
///
/// async fn quote<E>(op: &Operation<E>) -> Result<Quote, E> {
///     Ok(op.step("quote", async { Ok(Lossy(Quote { cents: 1250, from_cache: true })) }).await?.0)
/// }
/// ```
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Lossy<T>(pub T);

#[diagnostic::do_not_recommend]
impl<T> Comparable for Lossy<T> {
    fn is_same_as(&self, _: &Self, _: fn(&Self, &Self) -> bool) -> Option<bool> {
        Some(true)
    }
}

/// `PartialEq` or `Debug`, for an expansion.
///
/// No bound can say "one or the other", so an expansion passes an integer literal, and each way of comparing belongs to
/// one integer type. The compiler picks the only type that fits, or `i32` if several do.
#[diagnostic::on_unimplemented(
    message = "`{Self}` must be `PartialEq` or `Debug`, to check that a replay would be the first answer",
    label = "compared with its decoded copy before it is recorded",
    note = "derive `PartialEq`",
    note = "to accept the round trip as it is, add `lossy` to `#[idempotent]`"
)]
pub trait Compared<Choice>: Sized {
    /// `choice` is an integer literal.
    fn comparison(choice: Choice) -> Same<Self>;
}

macro_rules! comparisons {
    ($($choice:ty: [$($bounds:tt)*] => $same:ident;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<T: $($bounds)*> Compared<$choice> for T {
            fn comparison(_: $choice) -> Same<T> {
                $same
            }
        }
    )*};
}

comparisons! {
    i32: [Comparable + Debug] => by_eq_or_debug;
    u8: [Comparable] => by_eq;
    u16: [Debug] => by_debug;
}

pub(crate) fn by_eq<T: Comparable>(value: &T, copy: &T, alike: fn(&T, &T) -> bool) -> bool {
    value.is_same_as(copy, alike).unwrap_or_else(|| alike(value, copy))
}

fn by_eq_or_debug<T: Comparable + Debug>(value: &T, copy: &T, alike: fn(&T, &T) -> bool) -> bool {
    value.is_same_as(copy, alike).unwrap_or_else(|| by_debug(value, copy, alike))
}

/// The content counts too, because `Debug` may hide a field, and lines in any order say little of lists.
pub(crate) fn by_debug<T: Debug>(value: &T, copy: &T, alike: fn(&T, &T) -> bool) -> bool {
    // A decoded hash table iterates in another order.
    let same_lines = || sorted_lines(&format!("{value:#?}")) == sorted_lines(&format!("{copy:#?}"));
    alike(value, copy) && (format!("{value:?}") == format!("{copy:?}") || same_lines())
}

/// `lossy`.
#[must_use]
pub fn always<T>(_: &T, _: &T, _: fn(&T, &T) -> bool) -> bool {
    true
}

/// Two variants of an untagged enum can serialize alike. A `Cow` is the same value in either of its own.
pub(crate) fn by_content<T: Serialize>(value: &T, copy: &T) -> bool {
    let same_variant = discriminant(value) == discriminant(copy) || type_name::<T>().starts_with("alloc::borrow::Cow<");
    same_variant && same_content(value, copy, true)
}

fn sorted_lines(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}
