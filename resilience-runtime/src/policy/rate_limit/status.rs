use std::time::Duration;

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
    /// The units that could be spent at once, as far as this process knows. With `per`, for the value that has the fewest.
    pub available: u32,
    /// What is left of a pause that a throttled answer asked for. With `per`, of the longest.
    #[cfg_attr(feature = "serde", serde(rename = "paused_for_seconds", serialize_with = "seconds"))]
    pub paused_for: Option<Duration>,
    /// The `per` values that have an instance.
    pub values: usize,
}

#[cfg(feature = "serde")]
#[expect(clippy::ref_option, reason = "serde passes a reference to the field")]
fn seconds<S: serde::Serializer>(span: &Option<Duration>, serializer: S) -> Result<S::Ok, S::Error> {
    serde::Serialize::serialize(&span.map(|span| span.as_secs_f64()), serializer)
}
