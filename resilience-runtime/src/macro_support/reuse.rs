//! How each attempt gets the original arguments.

use std::pin::Pin;

/// An argument that one attempt needs, and that something after it needs too.
///
/// Inherent methods go before a trait's, so unique references are reborrowed under any alias, and
/// all else is cloned.
pub struct Argument<'a, T>(pub &'a mut T);

impl<'a, T: ?Sized> Argument<'a, &mut T> {
    /// Reborrows.
    #[inline]
    #[must_use]
    pub fn for_attempt(self, _: fn(&())) -> &'a mut T {
        self.0
    }
}

impl<'a, T: ?Sized> Argument<'a, Option<&mut T>> {
    /// Reborrows.
    #[inline]
    #[must_use]
    pub fn for_attempt(self, _: fn(&())) -> Option<&'a mut T> {
        self.0.as_deref_mut()
    }
}

impl<'a, T: ?Sized> Argument<'a, Pin<&mut T>> {
    /// Reborrows.
    #[inline]
    #[must_use]
    pub fn for_attempt(self, _: fn(&())) -> Pin<&'a mut T> {
        self.0.as_mut()
    }
}

/// The other arguments.
pub trait CloneForAttempt<T> {
    /// `reuse` is [`Reusable::reuse`], which the reborrowing methods take for `()`.
    fn for_attempt(self, reuse: fn(&T) -> T) -> T;
}

impl<T> CloneForAttempt<T> for Argument<'_, T> {
    #[inline]
    fn for_attempt(self, reuse: fn(&T) -> T) -> T {
        reuse(self.0)
    }
}

/// `Clone`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` must be `Clone`, because this argument is needed again after the body has had it",
    label = "cloned for each attempt of `#[retry]`, and for a fallback or predicate that mentions it",
    note = "derive `Clone`, take the argument by reference, or put it in an `Arc`"
)]
pub trait Reusable {
    /// Clones.
    #[must_use]
    fn reuse(&self) -> Self;
}

#[diagnostic::do_not_recommend]
impl<T: Clone> Reusable for T {
    #[inline]
    fn reuse(&self) -> Self {
        self.clone()
    }
}
