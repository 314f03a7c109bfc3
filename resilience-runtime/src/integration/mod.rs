//! The policies in other libraries' terms.

#[cfg(feature = "http-server")]
pub mod axum;
#[cfg(any(feature = "reqwest", feature = "tower"))]
mod body;
#[cfg(feature = "http")]
pub mod http;
#[cfg(feature = "redis")]
mod redis;
#[cfg(feature = "reqwest")]
pub mod reqwest;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod sqlx;
#[cfg(feature = "tonic")]
pub mod tonic;
#[cfg(feature = "tower")]
pub mod tower;
#[cfg(feature = "http-server")]
mod unhandled;
#[cfg(any(feature = "reqwest", feature = "tower"))]
mod upload;
