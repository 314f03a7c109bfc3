//! Gives each attempt of an annotated method its own `Request`, which is not `Clone`.

use tonic::Request;

use crate::macro_support::Argument;

impl<T> Argument<'_, Request<T>> {
    /// Copies the metadata and the extensions, and the message with `reuse`.
    #[must_use]
    pub fn for_attempt(self, reuse: fn(&T) -> T) -> Request<T> {
        Request::from_parts(self.0.metadata().clone(), self.0.extensions().clone(), reuse(self.0.get_ref()))
    }
}
