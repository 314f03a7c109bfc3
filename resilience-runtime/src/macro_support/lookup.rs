//! Finds the class and the text of a value whose type may have neither.
//!
//! Method lookup takes the first receiver whose bounds hold, and it tries those with the most `&` first.

use std::fmt::Display;
use std::ops::Deref;

use crate::error::{Class, Classify};

/// The class of `$value`, a reference.
///
/// `deep` looks through two pointers, as in `Arc<anyhow::Error>`. `shallow` is for a type with a lifetime: lookup
/// ignores those, and would take a `Box<dyn Error + 'a>` for one that is `'static`. `hidden` is for an `impl Trait`.
#[doc(hidden)]
#[macro_export]
macro_rules! __resilience_class_of {
    (deep $value:expr) => {{
        #[allow(unused_imports)]
        use $crate::__private::lookup::{Direct as _, OnePointer as _, TwoPointers as _, Without as _};
        (&&&$crate::__private::lookup::Value($value)).class()
    }};
    (shallow $value:expr) => {{
        #[allow(unused_imports)]
        use $crate::__private::lookup::{Direct as _, Without as _};
        (&&&$crate::__private::lookup::Value($value)).class()
    }};
    (hidden $value:expr) => {{
        let _ = $value;
        $crate::__private::Class::NONE
    }};
}

/// What `$error`, a reference, displays, if it is `Display`.
#[doc(hidden)]
#[macro_export]
macro_rules! __resilience_text_of {
    ($error:expr) => {{
        #[allow(unused_imports)]
        use $crate::__private::lookup::{Displays as _, Without as _};
        (&&&$crate::__private::lookup::Value($error)).text()
    }};
}

/// The receiver of the lookups.
pub struct Value<'a, T: ?Sized>(pub &'a T);

impl<T: ?Sized> Clone for Value<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: ?Sized> Copy for Value<'_, T> {}

/// A type that has classes.
pub trait Direct {
    /// Its class.
    fn class(self) -> Class;
}

impl<T: Classify + ?Sized> Direct for &&&Value<'_, T> {
    #[inline]
    fn class(self) -> Class {
        self.0.classify()
    }
}

/// A pointer to one.
pub trait OnePointer {
    /// Its target's class.
    fn class(self) -> Class;
}

impl<T: Deref<Target: Classify> + ?Sized> OnePointer for &&Value<'_, T> {
    #[inline]
    fn class(self) -> Class {
        (**self.0).classify()
    }
}

/// A pointer to such a pointer.
pub trait TwoPointers {
    /// The last target's class.
    fn class(self) -> Class;
}

impl<T: Deref<Target: Deref<Target: Classify>> + ?Sized> TwoPointers for &Value<'_, T> {
    #[inline]
    fn class(self) -> Class {
        (***self.0).classify()
    }
}

/// A type that is `Display`.
pub trait Displays {
    /// Its text. In the alternate form an `anyhow::Error` tells its causes too.
    fn text(self) -> Option<String>;
}

impl<T: Display + ?Sized> Displays for &&&Value<'_, T> {
    fn text(self) -> Option<String> {
        Some(format!("{:#}", self.0))
    }
}

/// Any other type.
pub trait Without: Sized {
    /// No class.
    #[inline]
    fn class(self) -> Class {
        Class::NONE
    }

    /// No text.
    fn text(self) -> Option<String> {
        None
    }
}

impl<T: ?Sized> Without for Value<'_, T> {}
