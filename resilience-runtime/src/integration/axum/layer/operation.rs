//! A handler's `Operation`, as an extractor.

use std::convert::Infallible;
use std::sync::Arc;

use axum::extract::{FromRequestParts, OptionalFromRequestParts};
use axum::response::{IntoResponse, Response};
use http::request::Parts;

use crate::error::{Error, ErrorKind};
use crate::idempotency::workflow::Operation;
use crate::integration::axum::{IdempotencyKey, KeyRejection};
use crate::pipeline::ByClass;

/// In the extensions of a request that runs under a key.
#[derive(Clone)]
pub(super) struct Current {
    pub(super) operation: Operation<Error>,
}

fn operation_of(request: &Parts) -> Option<Operation<Error>> {
    let mut operation = request.extensions.get::<Current>()?.operation.clone();
    operation.reader.classifier = Some(Arc::new(ByClass));
    Some(operation)
}

/// Behind an [`IdempotencyLayer`](super::IdempotencyLayer). A request without a key gets 400.
impl<S: Sync> FromRequestParts<S> for Operation<Error> {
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
impl<S: Sync> OptionalFromRequestParts<S> for Operation<Error> {
    type Rejection = Infallible;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Option<Self>, Infallible> {
        Ok(operation_of(request))
    }
}
