//! Timeouts, fallbacks, circuit breakers, bulkheads, retries, rate limits and idempotency keys, as
//! attributes on async functions.
//!
//! ```
//! use resilience::{fallback, timeout};
//!
//! #[timeout("2s")]
//! #[fallback(45)]
//! async fn minutes_to_delivery(order: u64) -> u32 {
//!     std::future::pending().await
//! }
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() {
//! assert_eq!(minutes_to_delivery(7).await, 45);
//! # }
//! ```
//!
//! The order in which attributes are written never matters. Outermost first, a call passes
//! [`macro@fallback`], the `total` of [`macro@timeout`], [`macro@retry`], the attempt's timeout,
//! [`macro@idempotent`], [`macro@circuit_breaker`], [`macro@rate_limit`] and [`macro@bulkhead`].
//!
//! [`Registry`] sets options by name and holds the key stores. Each policy is also a plain type,
//! such as [`CircuitBreaker`].
//!
//! # Cargo features
//!
//! All are additive, and off by default. The attributes and [`store::MemoryStore`] need none.
//!
//! | Feature | Adds |
//! |---|---|
//! | `sqlite` | `store::SqliteStore`, and transactions and the `outbox` on SQLite, which is compiled in |
//! | `postgres` | `store::PostgresStore`, and transactions and the `outbox` on PostgreSQL |
//! | `redis` | `store::RedisStore` |
//! | `config` | settings from a TOML file or the environment, and reloading |
//! | `metrics` | counters, gauges and a histogram, through the `metrics` facade |
//! | `http` | the `http` module: `Retry-After` as a retry hint |
//! | `tower` | the `tower` module: a layer for timeouts, breakers, rate limits and bulkheads; also `http` |
//! | `axum` | the `axum` module: idempotent handlers, errors as responses and a status page; also `http` |

#![forbid(unsafe_code)]
#![cfg_attr(docsrs, feature(doc_cfg))]

mod alarm;
mod ambient;
#[cfg(feature = "axum")]
pub mod axum;
mod backoff;
mod bulkhead;
mod call;
mod canonical;
mod circuit_breaker;
mod clock;
#[cfg(feature = "config")]
mod config;
mod config_error;
mod digest;
mod error;
mod event;
mod failure;
mod fallback;
#[cfg(feature = "http")]
pub mod http;
mod idempotent;
mod injection;
mod key;
mod key_store;
mod kind;
pub mod options;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub mod outbox;
mod per;
mod plain;
mod policy;
mod rate_limit;
mod recovery;
mod registry;
mod retry;
mod spelling;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod sql;
pub mod status;
pub mod store;
mod stripe;
mod sync;
pub mod testing;
mod timeout;
#[cfg(feature = "tower")]
pub mod tower;

#[doc(hidden)]
#[path = "private/mod.rs"]
pub mod __private;

#[cfg(feature = "metrics")]
pub use metrics;
pub use resilience_macros::{Key, bulkhead, circuit_breaker, fallback, idempotent, rate_limit, retry, timeout};
pub use uuid::Uuid;

pub use crate::ambient::{Priority, Scoped, remaining, with_deadline, with_priority};
pub use crate::bulkhead::Bulkhead;
pub use crate::circuit_breaker::CircuitBreaker;
#[cfg(feature = "config")]
pub use crate::config::Settings;
pub use crate::config_error::ConfigError;
pub use crate::error::{Error, ErrorKind};
pub use crate::event::{BreakerState, Counts, Event, Events, PolicyEvent};
pub use crate::failure::Failure;
pub use crate::fallback::Fallback;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub use crate::idempotent::StepConnection;
pub use crate::idempotent::{ByDebug, Comparable, Idempotent, Lossy, Operation, UnknownRecord};
pub use crate::key::Key;
pub use crate::kind::PolicyKind;
pub use crate::plain::{IdempotentCall, OnUnknown};
pub use crate::rate_limit::RateLimit;
pub use crate::recovery::Recovery;
pub use crate::registry::{Entered, InRegistry, Registry, RegistryBuilder};
pub use crate::retry::Retry;
pub use crate::timeout::Timeout;
