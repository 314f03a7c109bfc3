//! A handler's `Operation`, as an extractor.

use std::convert::Infallible;

use axum::extract::{FromRequestParts, OptionalFromRequestParts};
use axum::response::{IntoResponse, Response};
use http::request::Parts;

use crate::error::{Classify, Error, ErrorKind};
use crate::idempotency::workflow::Operation;
use crate::integration::axum::{IdempotencyKey, KeyRejection};
use crate::integration::unhandled::Handling;

/// In the extensions of a request that runs under a key.
#[derive(Clone)]
pub(super) struct Current {
    pub(super) operation: Operation<Error>,
}

fn operation_of<E: From<Error> + Classify>(request: &Parts) -> Option<Operation<E>> {
    Handling::note_handler(&request.extensions);
    Some(request.extensions.get::<Current>()?.operation.with_errors())
}

/// Behind an [`IdempotencyLayer`](super::IdempotencyLayer). `E` is the error of its steps, and its class tells
/// whether a step that failed is in doubt. A request without a key gets 400.
///
/// It has no `record_err`, and so runs no saga: call an `#[idempotent]` function for that.
impl<S: Sync, E: From<Error> + Classify> FromRequestParts<S> for Operation<E> {
    type Rejection = Response;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, Response> {
        operation_of(request).ok_or_else(|| match IdempotencyKey::find(&request.headers) {
            Ok(Some(_)) => {
                let reason = &"a handler extracts an `Operation`, and no `IdempotencyLayer` took its request";
                Error::new(ErrorKind::Config, "IdempotencyLayer", reason).into_response()
            }
            Ok(None) => KeyRejection::Missing.into_response(),
            Err(rejection) => rejection.into_response(),
        })
    }
}

/// `None` for a request that passed the layer.
impl<S: Sync, E: From<Error> + Classify> OptionalFromRequestParts<S> for Operation<E> {
    type Rejection = Infallible;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Option<Self>, Infallible> {
        Ok(operation_of(request))
    }
}
