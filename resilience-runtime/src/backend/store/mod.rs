//! Where idempotency records are kept.
//!
//! A store is a map with compare-and-swap and expiry. It knows nothing of what records mean.

pub mod conformance;
mod memory;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod open_tables;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod pools;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "redis")]
mod redis;
#[cfg(feature = "sqlite")]
mod sqlite;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod table;

pub use self::memory::MemoryStore;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub(crate) use self::open_tables::open_tables;
#[cfg(feature = "postgres")]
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
