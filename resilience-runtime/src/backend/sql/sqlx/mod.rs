//! The driver for sqlx, on SQLite and on PostgreSQL. It calls only what sqlx exports and documents.

mod connection;
mod database;
mod pool;
mod savepoint;
mod transaction;

pub use self::database::SqlxDatabase;
