//! Takes a function's return type apart, under any alias, and puts it together again.

use std::convert::Infallible;
use std::marker::PhantomData;
use std::ops::Deref;
use std::time::Duration;

use crate::error::Error;
use crate::error::{Failure, Outcome};

/// The shape of a function that returns `Result<T, E>`.
pub struct Fallible<T, E>(PhantomData<fn() -> (T, E)>);

impl<T, E> Clone for Fallible<T, E> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T, E> Copy for Fallible<T, E> {}

/// The shape of a function that returns a plain `T`.
pub struct Plain<T>(Fallible<T, Infallible>);

/// The shape of a function that returns a stream `S` with no `Result` around it.
pub struct BareStream<S>(Plain<S>);

/// Tells the first two apart: the inherent `shape` goes before [`ReturnsPlain`]'s.
pub struct Returns<R>(PhantomData<fn() -> R>);

impl<R> Returns<R> {
    /// The only value.
    pub const THIS: Self = Self(PhantomData);

    /// A stream that has to carry its own refusal.
    #[must_use]
    pub const fn bare_stream(self) -> BareStream<R> {
        BareStream(Plain(Fallible(PhantomData)))
    }
}

impl<T, E> Returns<Result<T, E>> {
    /// A `Result`.
    #[inline]
    #[must_use]
    pub fn shape(self) -> Fallible<T, E> {
        Fallible(PhantomData)
    }
}

/// Any other return type.
pub trait ReturnsPlain<T> {
    /// A plain value.
    fn shape(self) -> Plain<T>;
}

impl<T> ReturnsPlain<T> for Returns<T> {
    #[inline]
    fn shape(self) -> Plain<T> {
        Plain(Fallible(PhantomData))
    }
}

/// A return type that has to be a `Result`.
#[diagnostic::on_unimplemented(
    message = "this function must return a `Result`, because a policy can refuse or end the call",
    label = "`{Self}` has no room for an error",
    note = "return `Result<{Self}, resilience::Error>`, or add a `#[fallback(..)]` that takes every failure"
)]
pub trait IsResult {
    /// Unknown for any other type, which spares the user an error at each use of the shape.
    type Shape;
    /// The only value.
    const SHAPE: Self::Shape;
}

#[diagnostic::do_not_recommend]
impl<T, E> IsResult for Result<T, E> {
    type Shape = Fallible<T, E>;
    const SHAPE: Self::Shape = Fallible(PhantomData);
}

/// Stands in for the conversion under a fallback that takes every policy's error.
#[must_use]
#[expect(clippy::needless_pass_by_value, reason = "it has the type of a conversion")]
pub fn no_conversion<E>(error: Error) -> E {
    unreachable!("the fallback takes every policy's error, and passed on this one: {error}")
}

impl<T, E> Fallible<T, E> {
    /// The outcome of a run.
    ///
    /// # Errors
    /// The policy's or the body's.
    #[inline]
    pub fn split(&self, ran: Result<Result<T, E>, Error>) -> Outcome<T, E> {
        Failure::flatten(ran)
    }

    /// What the function returns.
    ///
    /// # Errors
    /// The body's, or the policy's after `convert`.
    #[inline]
    pub fn join(&self, outcome: Outcome<T, E>, convert: impl FnOnce(Error) -> E) -> Result<T, E> {
        outcome.map_err(|failure| failure.convert(convert))
    }

    /// What the function returns, with `change` made to its value.
    ///
    /// # Errors
    /// The one that it had.
    #[inline]
    pub fn map<U>(&self, returned: Result<T, E>, change: impl FnOnce(Result<T, Error>) -> U) -> Result<U, E> {
        returned.map(|value| change(Ok(value)))
    }

    /// Gives `convert` its types, where it must be a plain function.
    #[inline]
    #[must_use]
    pub fn converting(&self, convert: fn(Error) -> E) -> fn(Error) -> E {
        convert
    }
}

macro_rules! hooks {
    ($($name:ident: $Of:ident -> $Answer:ty,)*) => {
        impl<T, E> Fallible<T, E> {$(
            /// Gives the hook its types, which a bare `Some` would hide from inference.
            #[inline]
            pub fn $name<F: FnOnce(&$Of) -> $Answer>(&self, hook: F) -> Option<F> {
                Some(hook)
            }
        )*}
    };
}

hooks! {
    when: E -> bool,
    when_ok: T -> bool,
    retry_after: E -> Option<Duration>,
    retry_after_ok: T -> Option<Duration>,
}

impl<T> Plain<T> {
    /// The outcome of a run.
    ///
    /// # Errors
    /// The policy's.
    #[inline]
    pub fn split(&self, ran: Result<T, Error>) -> Outcome<T, Infallible> {
        Ok(ran?)
    }

    /// What the function returns.
    #[inline]
    pub fn join(&self, outcome: Outcome<T, Infallible>, convert: impl FnOnce(Error) -> Infallible) -> T {
        let Ok(value) = outcome.map_err(|failure| failure.convert(convert));
        value
    }

    /// What the function returns, with `change` made to it.
    #[inline]
    pub fn map<U>(&self, returned: T, change: impl FnOnce(Result<T, Error>) -> U) -> U {
        change(Ok(returned))
    }
}

#[expect(clippy::unused_self, reason = "the receiver picks the method")]
impl<S> BareStream<S> {
    /// The stream.
    ///
    /// # Errors
    /// The policy's, for the stream to give.
    pub fn join(&self, outcome: Outcome<S, Infallible>, convert: impl FnOnce(Error) -> Error) -> Result<S, Error> {
        outcome.map_err(|Failure::Policy(error)| convert(error))
    }

    /// What the function returns: the stream that `change` makes of the stream or of its refusal.
    pub fn map<U>(&self, returned: Result<S, Error>, change: impl FnOnce(Result<S, Error>) -> U) -> U {
        change(returned)
    }

    /// A refusal stays as it is, until the stream makes an item of it.
    #[must_use]
    pub fn converting(&self, convert: fn(Error) -> Error) -> fn(Error) -> Error {
        convert
    }
}

impl<S> Deref for BareStream<S> {
    type Target = Plain<S>;

    fn deref(&self) -> &Plain<S> {
        &self.0
    }
}

impl<T> Deref for Plain<T> {
    type Target = Fallible<T, Infallible>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}
