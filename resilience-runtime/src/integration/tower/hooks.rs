//! A layer's type parameters: what counts as a failure, and what a refusal becomes.

use std::error::Error as StdError;
use std::ops::Deref;

#[cfg(feature = "http-server")]
use axum::response::{IntoResponse, Response};

use crate::error::{Class, Classify, Error, ErrorKind};
use crate::pipeline::{ByCause, ByClass, Inferred, Unclassified, class_when, classless_types};

/// Says whether a response or an error counts as a failure. Any `Fn(&T) -> bool` is one.
///
/// ```
/// use resilience::tower::{PolicyLayer, Predicate};
///
/// #[derive(Clone)]
/// struct Throttled;
///
/// impl<B> Predicate<http::Response<B>> for Throttled {
///     fn is_failure(&self, response: &http::Response<B>) -> bool {
///         response.status() == 429
///     }
/// }
///
/// let layer = PolicyLayer::new().when_ok(Throttled);
/// ```
#[diagnostic::on_unimplemented(
    message = "the layer cannot tell which values of type `{T}` are failures",
    label = "needs the classes of `{T}`",
    note = "add `#[derive(resilience::Classify)]` to the type, or the bound `Classify` to a type parameter",
    note = "for an `anyhow::Error`, add `.when(resilience::ByCause)` to the layer",
    note = "or take every error for a failure with `.when(resilience::Unclassified)`, and every response for a success \
            with `.when_ok(resilience::Unclassified)`"
)]
pub trait Predicate<T> {
    /// Whether `value` counts against the breaker, and is retried.
    fn is_failure(&self, value: &T) -> bool;

    /// What the layer goes by. Unless this is overridden, a failure is transient and anything else is permanent.
    fn class_of(&self, value: &T) -> Class {
        class_when(self.is_failure(value))
    }
}

impl<T: Classify> Predicate<T> for ByClass {
    fn is_failure(&self, value: &T) -> bool {
        value.classify().failed() == Some(true)
    }

    fn class_of(&self, value: &T) -> Class {
        value.classify()
    }
}

impl<T: Deref<Target: Classify>> Predicate<T> for ByCause {
    fn is_failure(&self, value: &T) -> bool {
        self.class_of(value).failed() == Some(true)
    }

    fn class_of(&self, value: &T) -> Class {
        (**value).classify()
    }
}

/// Nothing has a class, so the layer takes every error for a failure and every response for a success.
impl<T> Predicate<T> for Unclassified {
    fn is_failure(&self, _: &T) -> bool {
        false
    }

    fn class_of(&self, _: &T) -> Class {
        Class::NONE
    }
}

// A `Service` impl cannot leave a type parameter to inference as a method can, so these impls must not overlap. That
// leaves out `anyhow::Error`, which only a blanket impl over `Deref` could reach.
macro_rules! inferred_as {
    ($Predicate:ident: $([$($generics:tt)*] $Type:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($generics)*> Predicate<$Type> for Inferred {
            fn is_failure(&self, value: &$Type) -> bool {
                $Predicate.is_failure(value)
            }

            fn class_of(&self, value: &$Type) -> Class {
                $Predicate.class_of(value)
            }
        }
    )*};
    ($($Type:ty),*) => { inferred_as!(Unclassified: $([] $Type),*); };
}

inferred_as!(ByClass: [T: Classify] T);
inferred_as!(ByCause: [] Box<dyn StdError + Send + Sync>);
classless_types!(inferred_as);

impl<T, F: Fn(&T) -> bool> Predicate<T> for F {
    fn is_failure(&self, value: &T) -> bool {
        self(value)
    }
}

/// The same answer for every value.
///
/// ```
/// use resilience::tower::{Fixed, PolicyLayer, ServerErrors};
///
/// // Only responses count against the breaker, and no error does.
/// let layer = PolicyLayer::new().when(Fixed(false)).when_ok(ServerErrors);
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Fixed(pub bool);

impl<T> Predicate<T> for Fixed {
    fn is_failure(&self, _: &T) -> bool {
        self.0
    }
}

/// Counts HTTP responses with a 5xx status as failures.
///
/// One that was made from an [`Error`] counts only if that is a timeout. The others are refusals, or about
/// one client's key, and that client's retries must not open a breaker for everyone.
///
/// ```
/// use resilience::tower::{Predicate, ServerErrors};
///
/// let response = |status: u16| http::Response::builder().status(status).body(()).unwrap();
/// assert!(ServerErrors.is_failure(&response(502)));
/// assert!(!ServerErrors.is_failure(&response(404)));
/// ```
#[derive(Clone, Copy, Debug)]
pub struct ServerErrors;

impl<B> Predicate<http::Response<B>> for ServerErrors {
    fn is_failure(&self, response: &http::Response<B>) -> bool {
        let error = response.extensions().get::<Error>();
        response.status().is_server_error() && error.is_none_or(|error| error.kind() == ErrorKind::Timeout)
    }
}

/// How a policy's error reaches the caller of a service whose own results are `Result<T, E>`.
///
/// ```
/// use resilience::tower::{AsError, Refusals};
///
/// let error = <AsError as Refusals<(), _>>::pass_on(std::io::Error::other("reset"));
/// assert!(error.is::<std::io::Error>());
/// ```
pub trait Refusals<T, E> {
    /// The error of the layered service.
    type Error;

    /// What the layered service answers when a policy ends the request.
    ///
    /// # Errors
    /// `error`, unless it becomes a response.
    fn refuse(error: Error) -> Result<T, Self::Error>;

    /// Converts the inner service's own error.
    fn pass_on(error: E) -> Self::Error;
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

impl<T, E: Into<Box<dyn StdError + Send + Sync>>> Refusals<T, E> for AsError {
    type Error = Box<dyn StdError + Send + Sync>;

    fn refuse(error: Error) -> Result<T, Self::Error> {
        Err(Box::new(error))
    }

    fn pass_on(error: E) -> Self::Error {
        error.into()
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
impl<E> Refusals<Response, E> for AsResponse {
    type Error = E;

    fn refuse(error: Error) -> Result<Response, E> {
        Ok(error.into_response())
    }

    fn pass_on(error: E) -> E {
        error
    }
}
