//! The SQL seam, on which the SQL stores, transactions and the outbox all run. Each module imports only those below it.
//!
//! | Module | Job |
//! |---|---|
//! | `schema` | Makes our tables |
//! | `checkout` | Takes a connection from a pool, in turn |
//! | `session` | A connection and its transaction, safe to drop |
//! | `dialect` | The operations on records, once for each database |
//! | `sqlx` | The driver for sqlx |
//! | `queue`, `failover`, `standby` | What a pool's users share |
//! | `driver` | The traits that a client library implements |
//! | `value`, `error` | Parameters, rows and errors, in no library's terms |

mod checkout;
mod dialect;
mod driver;
mod error;
mod failover;
mod queue;
mod schema;
mod session;
mod sqlx;
mod standby;
mod value;

pub(crate) use self::checkout::Checkout;
#[cfg(feature = "postgres")]
pub(crate) use self::dialect::swap_answer;
pub(crate) use self::dialect::{LockWait, RowSwap};
#[cfg(feature = "postgres")]
pub(crate) use self::driver::PostgresPool;
pub(crate) use self::driver::{Borrowable, Connection, Database, Driver, Pool, PoolId, PoolOf, PoolStatus, Reply};
pub(crate) use self::error::{SqlError, SqlErrorKind, SqlResult, bounded};
pub(crate) use self::queue::Resource;
pub(crate) use self::schema::Schema;
pub(crate) use self::session::Session;
pub use self::sqlx::SqlxDatabase;
pub(crate) use self::value::{Param, Row, Rows, millis, span};
