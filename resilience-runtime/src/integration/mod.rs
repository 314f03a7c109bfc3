//! The policies in other libraries' terms.

#[cfg(feature = "http-server")]
pub mod axum;
#[cfg(any(feature = "reqwest", feature = "tower"))]
mod body;
#[cfg(any(feature = "diesel", feature = "tokio-postgres"))]
mod deadpool;
#[cfg(feature = "diesel")]
mod diesel;
#[cfg(feature = "http")]
pub mod http;
#[cfg(feature = "redis")]
mod redis;
#[cfg(feature = "reqwest")]
pub mod reqwest;
#[cfg(feature = "sea-orm")]
mod sea_orm;
#[cfg(any(feature = "sqlite", feature = "postgres", feature = "diesel", feature = "tokio-postgres"))]
mod sqlstate;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod sqlx;
#[cfg(feature = "tokio-postgres")]
mod tokio_postgres;
#[cfg(feature = "tonic")]
pub mod tonic;
#[cfg(feature = "tower")]
pub mod tower;
#[cfg(feature = "http-server")]
mod unhandled;
#[cfg(any(feature = "reqwest", feature = "tower"))]
mod upload;
