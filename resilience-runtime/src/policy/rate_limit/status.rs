/// A rate limit's state.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct RateLimitStatus {
    /// The calls that could pass at once. With `per`, for the value that has the fewest.
    pub available: u32,
    /// The `per` values that have an instance.
    pub values: usize,
}
