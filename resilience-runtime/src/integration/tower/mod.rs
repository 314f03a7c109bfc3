//! A tower layer that applies retries, timeouts, breakers, rate limits and bulkheads.

mod body;
pub(super) mod dispatch;
mod hooks;
mod layer;
mod request;
mod service;

pub use self::body::{BodyEnds, HeadReturns, HeldBody};
#[cfg(feature = "http-server")]
pub use self::hooks::AsResponse;
pub use self::hooks::{AsError, Fixed, Predicate, Refusals, ServerErrors};
pub use self::layer::PolicyLayer;
#[cfg(feature = "idempotent")]
pub use self::request::ByKey;
pub use self::request::{AllRequests, IdempotentRequests, NoCopy};
pub use self::service::PolicyService;
use super::upload;
