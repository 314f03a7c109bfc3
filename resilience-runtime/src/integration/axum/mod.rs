//! For axum services: errors as responses, the `Idempotency-Key` header, and a status page.
//!
//! With this feature, [`Error`](crate::Error) is a problem+json response, and
//! [`#[idempotent]`](macro@crate::idempotent) can record a handler's `Json<T>` or `(StatusCode, Json<T>)`.

mod key;
mod problem;
mod recorded;
mod status;

pub use self::key::{IdempotencyKey, KeyRejection};
pub use self::status::status_router;
