//! Gives the options of `#[idempotent]` their types, from the function's return type.

use crate::error::Class;
use crate::idempotency::encoding::{Codec, ErrorCodec, RecordErr, RecordedType};
use crate::idempotency::workflow::errors::ErrorReader;
use crate::macro_support::Fallible;

type Found<T, E> = Result<Option<T>, E>;

/// A shape whose value `R` is a web framework's response, which brings its own encoding and comparison.
pub trait RecordsResponse<R> {
    /// Takes `self`, and so goes before [`Fallible::codec`].
    fn codec(self, unused: Codec<()>) -> Codec<R>;
}

impl<T, E> Fallible<T, E> {
    /// Gives the codec of `Ok` values its type.
    #[must_use]
    pub fn codec(&self, codec: Codec<T>) -> Codec<T> {
        codec
    }

    /// `record_err = select`. Its bounds are met here, so that a missing one is reported only once.
    pub fn record_err<F, D>(&self, select: F, codec: Codec<D>, replay: fn(D) -> E) -> RecordErr<F, D, fn(D) -> E>
    where
        F: Fn(&E) -> Option<D>,
    {
        RecordErr { select, codec, replay }
    }

    /// The type that `errors` records.
    pub fn error_type(&self, errors: &impl ErrorCodec<E>) -> Option<RecordedType> {
        errors.recorded()
    }

    /// Gives `reconcile(expr)` its type. Unlike a method, a pointer has no source for an error to quote.
    #[must_use]
    pub fn reconciled(&self) -> fn(Found<T, E>) -> Found<T, E> {
        |found| found
    }

    /// Gives the closures their types. An expansion makes those for errors and values together.
    #[must_use]
    pub fn error_reader(
        &self,
        class: fn(&E) -> Class,
        _: fn(&T) -> Class,
        text: fn(&E) -> Option<String>,
    ) -> ErrorReader<E> {
        ErrorReader { class, classifier: None, text }
    }
}
