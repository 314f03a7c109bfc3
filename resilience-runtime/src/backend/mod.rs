//! Storage: a map with compare-and-swap, on each database. It knows nothing of what records mean.

pub(crate) mod key_store;
pub(crate) mod scheduler;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub(crate) mod sql;
pub mod store;
