//! What the attributes cost in allocations and in the size of a future.

mod allocations;
#[cfg(feature = "metrics")]
mod metrics;
mod size;
