//! Hands the class and the text of a function's errors to its steps and its record.

use crate::error::Class;
use crate::idempotency::workflow::error_reader::ErrorReader;
use crate::macro_support::Fallible;

impl<T, E> Fallible<T, E> {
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
