//! A tower layer that applies timeouts, breakers, rate limits and bulkheads.

mod hooks;
mod layer;
mod service;

#[cfg(feature = "axum")]
pub use self::hooks::AsResponse;
pub use self::hooks::{AsError, Fixed, Predicate, Refusals, ServerErrors};
pub use self::layer::PolicyLayer;
pub use self::service::PolicyService;
