//! The driver for sea-orm on PostgreSQL. Only a body's transaction is sea-orm's: all else runs on the sqlx pool inside.

mod connection;
mod pool;
mod value;

pub use self::pool::SeaOrm;
