//! What the SQL stores, transactions and the outbox share, and what each database does its own way.

mod columns;
mod dialect;
mod failover;
mod failure;
#[cfg(feature = "postgres")]
mod postgres;
mod queue;
mod schema;
mod session;
#[cfg(feature = "sqlite")]
pub(crate) mod sqlite;

#[cfg(feature = "postgres")]
pub(crate) use self::columns::EntryRow;
pub(crate) use self::columns::{listed, millis, page, span};
pub use self::dialect::Dialect;
pub(crate) use self::dialect::{Adapter, LockWait, Reply};
pub(crate) use self::failure::{CommitError, bounded, is_stale, stayed_busy};
#[cfg(feature = "postgres")]
pub(crate) use self::failure::{locked, silence};
pub(crate) use self::queue::Resource;
pub(crate) use self::schema::{Schema, migrate};
#[cfg(feature = "postgres")]
pub(crate) use self::session::connection_permit;
pub(crate) use self::session::{Pooled, Session, write_permit};
