//! Checks that a part of `keep_input` survives serialization, where its type allows that.
//!
//! An expansion calls the method on five references to a [`KeptPart`], so of the traits here the first that
//! fits is taken.

use std::fmt::Debug;

use serde::{Deserialize, Serialize};

use crate::idempotency::encoding::compare::{self, Comparable, Same};
use crate::idempotency::encoding::{Payload, decode_input};

/// A variable or a field.
pub struct KeptPart<'a, T: ?Sized>(pub &'a T);

macro_rules! checks {
    ($($name:ident for $part:ty where T: $bound:path => $same:ident;)*) => {$(
        /// One way to check.
        pub trait $name<'de> {
            /// Whether the part decodes to what it is.
            fn comes_back_whole(&self, buffer: &'de mut Vec<u8>) -> bool;
        }

        impl<'de, T: Serialize + Deserialize<'de> + $bound> $name<'de> for $part {
            fn comes_back_whole(&self, buffer: &'de mut Vec<u8>) -> bool {
                round_trips::<T>(self.0, compare::$same, buffer)
            }
        }
    )*};
}

checks! {
    OwnedEq for &&&&KeptPart<'_, T> where T: Comparable => by_eq;
    BorrowedEq for &&&KeptPart<'_, &T> where T: Comparable => by_eq;
    OwnedDebug for &&KeptPart<'_, T> where T: Debug => by_debug;
    BorrowedDebug for &KeptPart<'_, &T> where T: Debug => by_debug;
}

/// A part that cannot be decoded as its own type, or cannot be compared.
pub trait Uncheckable {
    /// True.
    fn comes_back_whole(&self, _: &mut Vec<u8>) -> bool {
        true
    }
}

impl<T: ?Sized> Uncheckable for KeptPart<'_, T> {}

/// False if `value` decodes to another value. The copy may borrow from `buffer`.
fn round_trips<'de, T: Serialize + Deserialize<'de>>(value: &T, same: Same<T>, buffer: &'de mut Vec<u8>) -> bool {
    let Payload::Value(bytes) = Payload::unchecked(value) else { return false };
    *buffer = bytes.into_vec();
    // A `&[u8]`, for one, does not decode as itself. The recovery has its own type, and reports a failure.
    decode_input(buffer).ok().is_none_or(|copy| same(value, &copy, compare::by_content))
}
