//! What a layered service gives for a refusal, an error and a response. These choices change its types.

#![expect(private_interfaces, reason = "the trait is public only as a bound of the service")]

use std::error::Error as StdError;

use http::Response;
use http_body::Body;

use crate::error::Error;
use crate::integration::body::HeldBody;
use crate::integration::upload::Upload;
use crate::pipeline::Held;

/// For an inner service whose results are `Result<T, E>`. Only this crate can name it.
#[diagnostic::on_unimplemented(
    note = "`new()` needs an error that can be boxed, `for_axum()` axum's response, and `until_body_ends()` an `http::Response`"
)]
pub trait Answers<T, E> {
    type Response;
    type Error;

    /// The result for a request that a policy has ended.
    fn refuse(error: Error) -> Result<T, Self::Error>;

    /// Converts the inner service's own error.
    fn pass_on(error: E) -> Self::Error;

    /// Whether `response` keeps its permits, unless it is a failure.
    fn keeps_permits(_response: &T) -> bool {
        false
    }

    fn respond(response: T, held: Option<Box<Held>>, upload: Upload) -> Self::Response;
}

/// Errors are boxed, as in tower's own layers. A policy's downcasts to [`Error`].
///
/// ```
/// use resilience::{Error, ErrorKind};
///
/// fn timed_out(error: &(dyn std::error::Error + 'static)) -> bool {
///     error.downcast_ref::<Error>().is_some_and(|error| error.kind() == ErrorKind::Timeout)
/// }
///
/// assert!(!timed_out(&std::io::Error::other("the service's own error")));
/// ```
#[derive(Clone, Copy, Debug)]
pub struct AsError;

impl<T, E: Into<Box<dyn StdError + Send + Sync>>> Answers<T, E> for AsError {
    type Response = T;
    type Error = Box<dyn StdError + Send + Sync>;

    fn refuse(error: Error) -> Result<T, Self::Error> {
        Err(Box::new(error))
    }

    fn pass_on(error: E) -> Self::Error {
        error.into()
    }

    fn respond(response: T, _: Option<Box<Held>>, _: Upload) -> T {
        response
    }
}

/// A policy's error becomes a problem+json response, and the service keeps its error type.
///
/// ```
/// use resilience::tower::{AsResponse, Fixed, PolicyLayer, ServerErrors};
///
/// let layer: PolicyLayer<Fixed, ServerErrors, AsResponse> = PolicyLayer::for_axum();
/// let app: axum::Router = axum::Router::new().route("/", axum::routing::get("hello")).layer(layer);
/// ```
#[cfg(feature = "http-server")]
#[derive(Clone, Copy, Debug)]
pub struct AsResponse;

#[cfg(feature = "http-server")]
impl<E> Answers<axum::response::Response, E> for AsResponse {
    type Response = axum::response::Response;
    type Error = E;

    fn refuse(error: Error) -> Result<Self::Response, E> {
        Ok(axum::response::IntoResponse::into_response(error))
    }

    fn pass_on(error: E) -> E {
        error
    }

    fn respond(response: Self::Response, _: Option<Box<Held>>, _: Upload) -> Self::Response {
        response
    }
}

/// As `A`, and the layer keeps its permits [until the response's body ends](super::PolicyLayer::until_body_ends).
///
/// ```
/// use resilience::tower::{AsError, BodyEnds, ByType, PolicyLayer};
///
/// let layer: PolicyLayer<ByType, ByType, BodyEnds<AsError>> = PolicyLayer::new().until_body_ends();
/// ```
#[derive(Clone, Copy, Debug)]
pub struct BodyEnds<A>(A);

impl<A: Answers<Response<B>, E>, B: Body, E> Answers<Response<B>, E> for BodyEnds<A> {
    type Response = Response<HeldBody<B>>;
    type Error = A::Error;

    fn refuse(error: Error) -> Result<Response<B>, A::Error> {
        A::refuse(error)
    }

    fn pass_on(error: E) -> A::Error {
        A::pass_on(error)
    }

    /// A server never polls an empty body.
    fn keeps_permits(response: &Response<B>) -> bool {
        !response.body().is_end_stream()
    }

    fn respond(response: Response<B>, held: Option<Box<Held>>, upload: Upload) -> Self::Response {
        response.map(|body| HeldBody::new(body, held.map(Held::with_good_start), upload, |_| None))
    }
}
