//! The driver for diesel-async on PostgreSQL, with deadpool's pool or bb8's.

mod connection;
mod error;
mod pool;
mod value;

pub use self::pool::Diesel;
