//! What `last_good` needs of a function's arguments and value.

use std::any::TypeId;
use std::borrow::Cow;
use std::hash::Hash;

use serde::Serialize;

use crate::policy::fallback::{Fallback, LastGood, Memory};
use crate::util::canonical::whole_digest;

/// An argument, to be seen through its outermost borrow. The inherent methods go before [`ViewWhole`]'s.
pub struct View<'a, T>(pub &'a T);

macro_rules! views {
    ($($argument:ty $(where T: $bound:path)? => $view:ty, |$it:ident| $get:expr;)*) => {$(
        impl<'a, T: ?Sized $(+ $bound)?> View<'a, $argument> {
            /// What it borrows.
            #[must_use]
            pub fn view(self) -> $view {
                let $it = self.0;
                $get
            }
        }
    )*};
}

views! {
    &T => &'a T, |it| it;
    &mut T => &'a T, |it| it;
    Option<&T> => Option<&'a T>, |it| *it;
    Cow<'_, T> where T: ToOwned => &'a T, |it| it;
}

/// An argument that borrows nothing.
pub trait ViewWhole<'a, T> {
    /// All of it.
    fn view(self) -> &'a T;
}

impl<'a, T> ViewWhole<'a, T> for View<'a, T> {
    fn view(self) -> &'a T {
        self.0
    }
}

/// The view of an argument that can be kept and compared.
#[diagnostic::on_unimplemented(
    message = "`last_good` keeps a copy of this argument, so it must be `Clone`, `PartialEq`, `Hash`, `Send` and `Sync`",
    label = "tells one caller's answer from another's",
    note = "write `#[derive(Clone, PartialEq, Hash)]` on its type",
    note = "name the argument in `skip(..)` only if the result does not depend on it"
)]
pub trait Remembered {
    /// Adds the argument.
    fn add_to(self, key: LastGood) -> LastGood;
}

#[diagnostic::do_not_recommend]
impl<T: Hash + ToOwned<Owned: PartialEq + Send + Sync + 'static> + ?Sized> Remembered for &T {
    fn add_to(self, key: LastGood) -> LastGood {
        key.hashing(self).keeping(self.to_owned())
    }
}

#[diagnostic::do_not_recommend]
impl<T: Hash + ToOwned<Owned: PartialEq + Send + Sync + 'static> + ?Sized> Remembered for Option<&T> {
    fn add_to(self, key: LastGood) -> LastGood {
        key.hashing(&self).keeping(self.map(T::to_owned))
    }
}

/// An argument whose `Hash` and `==` may both leave out a field that its `Serialize` has.
///
/// The inherent method goes before [`NoContent`]'s.
pub struct Content<'a, T>(pub &'a T);

impl<T: Serialize> Content<'_, T> {
    /// Adds what the argument serializes.
    #[must_use]
    pub fn add_to(self, key: LastGood) -> LastGood {
        key.hashing(&whole_digest(self.0))
    }
}

/// An argument that is not `Serialize`.
pub trait NoContent: Sized {
    /// Adds nothing.
    fn add_to(self, key: LastGood) -> LastGood {
        key
    }
}

impl<T> NoContent for Content<'_, T> {}

/// `Clone + Send + Sync + 'static`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` must be `Clone`, `Send` and `Sync`, because `last_good` keeps it for later calls",
    label = "kept as the latest success",
    note = "derive `Clone`, or return an `Arc`"
)]
pub trait Keepable: Sized {
    /// The latest success under `key`.
    fn kept(key: LastGood) -> Kept<Self>;
}

#[diagnostic::do_not_recommend]
impl<T: Clone + Send + Sync + 'static> Keepable for T {
    fn kept(key: LastGood) -> Kept<Self> {
        Kept { key, as_memory: |key| key }
    }
}

/// The key of `function`'s latest success, before its arguments are added.
#[must_use]
pub fn last_good(function: TypeId) -> LastGood {
    LastGood::new(function)
}

/// `last_good`, with its bounds already met.
pub struct Kept<T> {
    key: LastGood,
    as_memory: fn(&LastGood) -> &dyn Memory<T>,
}

impl<T> Memory<T> for Kept<T> {
    fn remember(&self, fallback: &Fallback, value: &T) {
        (self.as_memory)(&self.key).remember(fallback, value);
    }

    fn recall(&self, fallback: &Fallback) -> Option<T> {
        (self.as_memory)(&self.key).recall(fallback)
    }

    fn forget(&self, fallback: &Fallback) {
        (self.as_memory)(&self.key).forget(fallback);
    }
}

impl<T, E> super::Fallible<T, E> {
    /// Gives `last_good` its type.
    #[must_use]
    pub fn last_good(&self, kept: Kept<T>) -> Kept<T> {
        kept
    }
}
