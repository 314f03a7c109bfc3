//! Key stores that are overloaded, stalled or down, under a steady stream of calls.

mod background;
mod model;
mod own_store;
mod postgres;
mod servers;
pub(crate) mod traffic;
