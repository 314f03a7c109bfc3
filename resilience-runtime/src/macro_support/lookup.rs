//! Finds the class and the text of a value whose type may have neither.
//!
//! Method lookup takes the first receiver whose bounds hold, and it tries those with the most `&` first. An inherent
//! method goes before a trait's. The methods' names are long so that no trait of the user's has the same.

use std::fmt::Display;
use std::ops::Deref;

use crate::error::{Class, Classify, Failure};

/// The class of `$value`, a reference.
///
/// `deep` looks through two pointers, as in `Arc<anyhow::Error>`. `shallow` is for a type with a lifetime: lookup
/// ignores those, and would take a `Box<dyn Error + 'a>` for one that is `'static`. `hidden` is for an `impl Trait`.
#[doc(hidden)]
#[macro_export]
macro_rules! __resilience_class_of {
    (deep $value:expr) => {{
        use $crate::__private::lookup::{Value, deep::*};
        match Value($value).__resilience_inside() {
            ::core::result::Result::Ok(value) => (&&&&Value(value)).__resilience_class(),
            ::core::result::Result::Err(class) => class,
        }
    }};
    (shallow $value:expr) => {{
        use $crate::__private::lookup::{Value, shallow::*};
        (&&&&Value($value)).__resilience_class()
    }};
    (hidden $value:expr) => {{
        let _ = $value;
        $crate::__private::Class::NONE
    }};
}

/// The class of `$item`, a reference to a stream's item. Only an `Err` has one.
#[doc(hidden)]
#[macro_export]
macro_rules! __resilience_class_of_item {
    ($lookup:ident $item:expr) => {{
        use $crate::__private::lookup::{Value, shallow::*};
        match Value($item).__resilience_error() {
            ::core::option::Option::Some(error) => {
                $crate::__private::class_of!($lookup error).or($crate::__private::Class::TRANSIENT)
            }
            ::core::option::Option::None => $crate::__private::Class::NONE,
        }
    }};
}

/// What `$error`, a reference, displays, if it is `Display`.
#[doc(hidden)]
#[macro_export]
macro_rules! __resilience_text_of {
    ($error:expr) => {{
        use $crate::__private::lookup::{Value, shallow::*};
        (&&Value($error)).__resilience_text()
    }};
}

/// The traits for any type. A glob is never an unused import.
pub mod shallow {
    pub use super::{OwnClass as _, PlainItem as _, Text as _};
}

/// The traits for a type with no lifetime.
pub mod deep {
    pub use super::shallow::*;
    pub use super::{NoFailure as _, TargetClass as _};
}

/// The traits for a value that is no stream, and for an item with no room for an error.
pub mod streams {
    pub use crate::macro_support::stream::{CarriesNothing as _, NoStream as _};
}

/// The receiver of the lookups.
pub struct Value<'a, T: ?Sized>(pub &'a T);

impl<'a, E> Value<'a, Failure<E>> {
    /// The body's error.
    ///
    /// # Errors
    /// The class of a policy's error, which has one even if the body's has none.
    #[inline]
    pub fn __resilience_inside(self) -> Result<&'a E, Class> {
        match self.0 {
            Failure::Body(error) => Ok(error),
            Failure::Policy(error) => Err(error.classify()),
        }
    }
}

/// Any type but a [`Failure`].
pub trait NoFailure<'a, T: ?Sized> {
    /// The value.
    ///
    /// # Errors
    /// None.
    fn __resilience_inside(self) -> Result<&'a T, Class>;
}

impl<'a, T: ?Sized> NoFailure<'a, T> for Value<'a, T> {
    #[inline]
    fn __resilience_inside(self) -> Result<&'a T, Class> {
        Ok(self.0)
    }
}

impl<'a, T, E> Value<'a, Result<T, E>> {
    /// The error of an item that is a `Result`.
    #[must_use]
    pub fn __resilience_error(self) -> Option<&'a E> {
        self.0.as_ref().err()
    }
}

/// Any other item.
pub trait PlainItem: Sized {
    /// No error.
    fn __resilience_error(self) -> Option<&'static ()> {
        None
    }
}

impl<T> PlainItem for Value<'_, T> {}

/// Asks the value itself.
pub trait OwnClass {
    /// Its class, if its type has classes.
    #[inline]
    fn __resilience_class(&self) -> Class {
        Class::NONE
    }
}

impl<T: Classify + ?Sized> OwnClass for &&&Value<'_, T> {
    #[inline]
    fn __resilience_class(&self) -> Class {
        self.0.classify()
    }
}

impl<T: ?Sized> OwnClass for Value<'_, T> {}

/// Asks what the value points to, through one pointer or two.
pub trait TargetClass {
    /// The target's class.
    fn __resilience_class(&self) -> Class;
}

impl<T: Deref<Target: Classify> + ?Sized> TargetClass for &&Value<'_, T> {
    #[inline]
    fn __resilience_class(&self) -> Class {
        (**self.0).classify()
    }
}

impl<T: Deref<Target: Deref<Target: Classify>> + ?Sized> TargetClass for &Value<'_, T> {
    #[inline]
    fn __resilience_class(&self) -> Class {
        (***self.0).classify()
    }
}

/// Asks an error for its text.
pub trait Text {
    /// What it displays, if its type is `Display`.
    fn __resilience_text(&self) -> Option<String> {
        None
    }
}

impl<T: Display + ?Sized> Text for &Value<'_, T> {
    /// In the alternate form an `anyhow::Error` tells its causes too.
    fn __resilience_text(&self) -> Option<String> {
        Some(format!("{:#}", self.0))
    }
}

impl<T: ?Sized> Text for Value<'_, T> {}
