/// A rate limit's state.
///
/// ```
/// use resilience::{Registry, options::Rate, status::Status};
///
/// let registry = Registry::builder().rate_limit("search", |r| r.rate(Rate::per_second(5))).build()?;
/// let search = registry.rate_limit("search")?;
/// let Some(Status::RateLimit(status)) = &registry.snapshot().policies[0].status else { panic!() };
/// assert_eq!(status.available, 5);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct RateLimitStatus {
    /// The calls that could pass at once. With `per`, for the value that has the fewest.
    pub available: u32,
    /// The `per` values that have an instance.
    pub values: usize,
}
