//! Where idempotency records are kept.
//!
//! A store is a map with compare-and-swap and expiry. It knows nothing of what records mean.

pub mod conformance;
mod memory;
#[cfg(feature = "sql")]
mod open_tables;
#[cfg(feature = "sql")]
mod pools;
#[cfg(feature = "sql")]
mod postgres;
#[cfg(feature = "redis")]
mod redis;
#[cfg(feature = "sqlite")]
mod sqlite;
#[cfg(feature = "sql")]
mod table;

pub use self::memory::MemoryStore;
#[cfg(feature = "sql")]
pub(crate) use self::open_tables::open_tables;
#[cfg(feature = "sql")]
pub use self::postgres::PostgresStore;
#[cfg(feature = "redis")]
pub use self::redis::{RedisStore, RedisStoreBuilder};
#[cfg(feature = "sqlite")]
pub use self::sqlite::SqliteStore;
pub use crate::backend::key_store::{
    BatchLimits, Entry, KeyStore, RecordId, StoreError, Swap, SwapRequest, Version, Write,
};
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub use crate::backend::sql::SqlxDatabase as Dialect;
#[cfg(feature = "redis")]
pub use crate::redis_link::RedisConnector;
