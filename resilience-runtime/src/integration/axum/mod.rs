//! For axum services: idempotent routers and handlers, errors as responses, and a status page.
//!
//! [`IdempotencyLayer`] makes a whole router idempotent. [`#[idempotent]`](macro@crate::idempotent) can record a
//! handler's status, headers and `Json<T>`, and [`Error`](crate::Error) is a problem+json response.

mod headers;
mod key;
mod layer;
mod problem;
mod recorded;
mod replays;
mod status;

pub use self::key::{IdempotencyKey, KeyRejection};
pub use self::layer::{IdempotencyLayer, IdempotencyService, RecordedResponse};
pub use self::problem::error_response;
pub use self::replays::mark_replays;
pub use self::status::status_router;
