//! Storage: a map with compare-and-swap, on each database. It knows nothing of what records mean.

#[cfg(feature = "sql")]
pub mod driver;
pub(crate) mod key_store;
pub(crate) mod scheduler;
#[cfg(feature = "sql")]
pub(crate) mod sql;
pub mod store;
