//! [`PolicyMiddleware`], for a client of reqwest-middleware. This feature also gives reqwest's types their classes.

mod body;
mod class;
mod delivery;
mod exchanges;
mod middleware;
mod proof;

pub use self::class::policy_error;
pub use self::middleware::PolicyMiddleware;
/// As [`PolicyMiddleware::standard`], under another name. Clients with different names share no settings and no state.
///
/// It is a macro so that `install()` knows the name, as it knows an attribute's.
///
/// ```standalone_crate
/// use resilience::Registry;
/// use resilience::reqwest::policy_middleware;
///
/// Registry::builder().retry("payments", |r| r.attempts(5)).install()?;
/// let client = policy_middleware!("payments").client(reqwest::Client::builder())?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[doc(inline)]
pub use crate::__resilience_policy_middleware as policy_middleware;
