use crate::telemetry::BreakerState;

/// A breaker's state. With `per`, only `forced`, `values` and `tripped_values` say anything.
///
/// ```
/// use resilience::{Registry, status::Status};
///
/// let registry = Registry::builder().circuit_breaker("payments", |b| b).build()?;
/// registry.circuit_breaker("payments")?.force_open();
/// let Some(Status::CircuitBreaker(status)) = &registry.snapshot().policies[0].status else { panic!() };
/// assert!(status.forced);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct BreakerStatus {
    /// Closed, open or half-open.
    pub state: BreakerState,
    /// Whether an operator holds it in that state.
    pub forced: bool,
    /// What is left of the cooldown.
    pub open_for_seconds: Option<f64>,
    /// The calls in the window.
    pub calls: u64,
    /// Those that failed.
    pub failed: u64,
    /// Those that were slow.
    pub slow: u64,
    /// The `per` values that have an instance.
    pub values: usize,
    /// Those whose instance is not closed.
    pub tripped_values: usize,
}
