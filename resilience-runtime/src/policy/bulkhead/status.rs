/// A bulkhead's state, summed over its `per` values.
///
/// ```
/// use resilience::{Registry, status::Status};
///
/// let registry = Registry::builder().bulkhead("reports", |b| b.limit(8)).build()?;
/// let reports = registry.bulkhead("reports")?;
/// let Some(Status::Bulkhead(status)) = &registry.snapshot().policies[0].status else { panic!() };
/// assert_eq!((status.running, status.limit), (0, 8));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct BulkheadStatus {
    /// The calls that hold a permit.
    pub running: usize,
    /// The calls in the queue.
    pub waiting: usize,
    /// The permits of one instance now. With `adaptive` and `per`, of the one that has most. With `shared`, the
    /// whole fleet's, of which `running` are this process's.
    pub limit: usize,
    /// Whether any instance has no permit left.
    pub full: bool,
    /// The `per` values that have an instance.
    pub values: usize,
}
