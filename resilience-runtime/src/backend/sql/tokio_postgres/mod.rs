//! The driver for tokio-postgres, with deadpool's pool.

mod connection;
mod error;
mod pool;
mod transaction;
mod value;

pub use self::error::TokioPostgresError;
pub use self::pool::TokioPostgres;
pub use self::transaction::{TokioPostgresClient, TokioPostgresSavepoint, TokioPostgresTransaction};
