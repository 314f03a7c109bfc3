//! A tower layer that applies retries, timeouts, breakers, rate limits and bulkheads.

mod answers;
mod classifiers;
pub(super) mod exchange;
mod layer;
mod request;
mod service;

#[cfg(feature = "http-server")]
pub use self::answers::AsResponse;
pub use self::answers::{AsError, BodyEnds};
pub use self::classifiers::{Fixed, ServerErrors};
pub use self::layer::PolicyLayer;
pub use self::request::{AnyRequest, RequestHooks};
pub use self::service::PolicyService;
pub use super::body::HeldBody;
pub use crate::pipeline::ByType;
