//! What can be an idempotency key, a scope, or the `per` value of a shared policy.

use std::borrow::Cow;
use std::num::NonZero;
use std::rc::Rc;
use std::sync::Arc;

use uuid::Uuid;

/// An idempotency key, a scope or a shared `per` value, as a list of text parts.
///
/// Strings, integers and UUIDs are one part each, so `42` and `"42"` are the same key. A tuple has the
/// parts of its members, and `()` has none. `Serialize` is never asked, because it may redact a value,
/// and so make two customers one.
///
/// ```
/// #[derive(resilience::Key)]
/// struct CustomerId(u64);
///
/// enum Caller {
///     User(u64),
///     Shop(u64),
/// }
///
/// impl resilience::Key for Caller {
///     fn add_parts(&self, parts: &mut Vec<String>) {
///         match self {
///             Self::User(id) => ("user", id).add_parts(parts),
///             Self::Shop(id) => ("shop", id).add_parts(parts),
///         }
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be an idempotency key or scope",
    label = "must be a string, an integer, a UUID, or a newtype or tuple of those",
    note = "on a newtype, write `#[derive(resilience::Key)]`",
    note = "take the value out of an `Option` before the call, and give any other type as `value.to_string()`"
)]
pub trait Key {
    /// Adds the parts. Different values must add different ones, and each the same ones in every release
    /// of the program: stored records are found by them.
    fn add_parts(&self, parts: &mut Vec<String>);
}

macro_rules! as_text {
    ($($ty:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl Key for $ty {
            fn add_parts(&self, parts: &mut Vec<String>) {
                parts.push(self.to_string());
            }
        }
    )*};
}

macro_rules! integers {
    ($($ty:ty),*) => { as_text!($($ty, NonZero<$ty>),*); };
}

as_text!(str, String, char, Uuid);
integers!(u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize);

macro_rules! pointers {
    ($($pointer:ty $(: $bound:path)?),*) => {$(
        #[diagnostic::do_not_recommend]
        impl<K: Key + ?Sized $(+ $bound)?> Key for $pointer {
            fn add_parts(&self, parts: &mut Vec<String>) {
                (**self).add_parts(parts);
            }
        }
    )*};
}

pointers!(&K, &mut K, Box<K>, Rc<K>, Arc<K>, Cow<'_, K>: ToOwned);

macro_rules! tuples {
    () => {
        #[diagnostic::do_not_recommend]
        impl Key for () {
            fn add_parts(&self, _: &mut Vec<String>) {}
        }
    };
    ($first:ident $($rest:ident)*) => {
        #[diagnostic::do_not_recommend]
        impl<$first: Key, $($rest: Key),*> Key for ($first, $($rest,)*) {
            #[allow(non_snake_case, reason = "each member is named after its type")]
            fn add_parts(&self, parts: &mut Vec<String>) {
                let ($first, $($rest,)*) = self;
                $first.add_parts(parts);
                $($rest.add_parts(parts);)*
            }
        }
        tuples!($($rest)*);
    };
}

tuples!(A B C D E F G H I J K L);
