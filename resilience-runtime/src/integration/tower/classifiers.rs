//! The classifiers of `PolicyLayer::for_axum()`.

use crate::error::{Class, Error, ErrorKind};
use crate::pipeline::Classifier;

/// Takes every value for a transient failure, or every one for a permanent answer.
///
/// ```
/// use resilience::tower::{Fixed, PolicyLayer, ServerErrors};
///
/// // Only responses count against the breaker, and no error does.
/// let layer = PolicyLayer::new().when(Fixed(false)).when_ok(ServerErrors);
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Fixed(pub bool);

impl<T> Classifier<T> for Fixed {
    fn class_of(&self, _: &T) -> Class {
        if self.0 { Class::TRANSIENT } else { Class::PERMANENT }
    }
}

/// Counts HTTP responses with a 5xx status as failures.
///
/// One that was made from an [`Error`] counts only if that is a timeout. The others are refusals, or about
/// one client's key, and that client's retries must not open a breaker for everyone.
///
/// ```
/// use resilience::{Class, Classifier, tower::ServerErrors};
///
/// let response = |status: u16| http::Response::builder().status(status).body(()).unwrap();
/// assert_eq!(ServerErrors.class_of(&response(502)), Class::TRANSIENT);
/// assert_eq!(ServerErrors.class_of(&response(404)), Class::NONE);
/// ```
#[derive(Clone, Copy, Debug)]
pub struct ServerErrors;

impl<B> Classifier<http::Response<B>> for ServerErrors {
    fn class_of(&self, response: &http::Response<B>) -> Class {
        let is_refusal =
            || response.extensions().get::<Error>().is_some_and(|error| error.kind() != ErrorKind::Timeout);
        if response.status().is_server_error() && !is_refusal() { Class::TRANSIENT } else { Class::NONE }
    }
}
