//! A response in the key store. Stored data depends on this form.

use std::pin::pin;
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::response::Parts;
use http_body_util::{BodyExt, Limited};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_bytes::ByteBuf;
use tokio::task::coop::consume_budget;

use super::buffer::{Buffer, body_of};
use super::pipe::{End, Writer};
use crate::idempotency::{Comparable, MAX_BYTES, Payload};
use crate::integration::axum::headers::RecordedHeaders;
use crate::util::timer::within;

/// What an [`IdempotencyLayer`](super::IdempotencyLayer) records. Resolve its unknown records with this.
///
/// ```
/// use axum::{Json, http::StatusCode};
/// use resilience::{UnknownRecord, axum::RecordedResponse};
///
/// async fn was_placed(record: UnknownRecord, order: u64) -> Result<(), axum::BoxError> {
///     let response = RecordedResponse::of((StatusCode::CREATED, Json(order))).await?;
///     Ok(record.complete(&response).await?)
/// }
/// ```
#[derive(Clone, Debug)]
pub struct RecordedResponse {
    status: StatusCode,
    headers: RecordedHeaders,
    trailers: Option<RecordedHeaders>,
    /// `None` if it was over a limit.
    body: Option<Bytes>,
}

impl RecordedResponse {
    /// Reads `response` to its end.
    ///
    /// # Errors
    /// If its body fails, or is over 1 MiB.
    ///
    /// # Cancellation
    /// Dropping this drops the response.
    pub async fn of(response: impl IntoResponse) -> Result<Self, axum::Error> {
        let (head, body) = response.into_response().into_parts();
        let body = Limited::new(body, MAX_BYTES).collect().await.map_err(axum::Error::new)?;
        let trailers = body.trailers().map(RecordedHeaders::of);
        Ok(Self { trailers, body: Some(body.to_bytes()), ..Self::of_head(&head) })
    }

    pub(super) fn of_head(head: &Parts) -> Self {
        Self { status: head.status, headers: RecordedHeaders::of(&head.headers), trailers: None, body: None }
    }

    /// Adds `body` if it ends within the limits, and passes all of it on to `client`. `None` if it fails.
    pub(super) async fn with_body(mut self, mut body: Body, client: &Writer, limit: Duration) -> Option<Self> {
        let mut data = Buffer::default();
        let reading = async {
            while data.len() <= MAX_BYTES {
                match body.frame().await.map(|frame| frame.map(http_body::Frame::into_data)) {
                    Some(Ok(Ok(chunk))) => {
                        data.push(chunk.clone());
                        client.data(chunk);
                    }
                    Some(Ok(Err(frame))) => return Some(End::Whole(frame.into_trailers().ok())),
                    Some(Err(error)) => return Some(End::Broken(error)),
                    None => return Some(End::Whole(None)),
                }
                // A body that is always ready must not keep the thread from its timer and its client.
                if !body.is_end_stream() {
                    consume_budget().await;
                }
            }
            None
        };
        let end = within(limit, pin!(reading)).await.flatten();
        let end = end.unwrap_or(End::Unread(body));

        if let End::Whole(trailers) = &end {
            (self.body, self.trailers) = (Some(data.take()), trailers.as_ref().map(RecordedHeaders::of));
        }
        let is_broken = matches!(end, End::Broken(_));
        client.end(end);
        (!is_broken).then_some(self)
    }
}

impl IntoResponse for RecordedResponse {
    fn into_response(self) -> Response {
        let trailers = self.trailers.map(|trailers| trailers.0);
        let mut response = Response::new(body_of(self.body.unwrap_or_default(), trailers));
        (*response.status_mut(), *response.headers_mut()) = (self.status, self.headers.0);
        response
    }
}

#[diagnostic::do_not_recommend]
impl Comparable for RecordedResponse {
    const EXACT_ENCODING: Option<fn(&Self) -> Payload> =
        Some(|response| if response.body.is_some() { Payload::unchecked(response) } else { Payload::TooLarge });

    fn is_same_as(&self, copy: &Self, alike: fn(&Self, &Self) -> bool) -> Option<bool> {
        Some(alike(self, copy))
    }
}

/// The body comes last, so that the buffer which it is written to grows once.
impl Serialize for RecordedResponse {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let body = serde_bytes::Bytes::new(self.body.as_deref().unwrap_or_default());
        (self.status.as_u16(), &self.headers, &self.trailers, body).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for RecordedResponse {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (status, headers, trailers, body): (_, _, _, ByteBuf) = Deserialize::deserialize(deserializer)?;
        let status = StatusCode::from_u16(status).map_err(serde::de::Error::custom)?;
        Ok(Self { status, headers, trailers, body: Some(body.into_vec().into()) })
    }
}
