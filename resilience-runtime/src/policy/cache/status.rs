/// A cache's state. Its counts are of calls, since the process started.
///
/// ```
/// use resilience::{Registry, status::Status};
///
/// let registry = Registry::builder().cache("menus", |c| c.ttl(std::time::Duration::from_secs(30))).build()?;
/// let menus = registry.cache("menus")?;
/// let Some(Status::Cache(status)) = &registry.snapshot().policies[0].status else { panic!() };
/// assert_eq!((status.values, status.hits), (0, 0));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct CacheStatus {
    /// The values that it holds, with those that have expired and are not yet freed.
    pub values: usize,
    /// The keys that are being loaded.
    pub loading: usize,
    /// The callers that wait for those loads.
    pub waiting: usize,
    /// Calls that got a fresh value.
    pub hits: u64,
    /// Calls that got an old value while another call refreshed it.
    pub stale_hits: u64,
    /// Calls that got the outcome of another call's load.
    pub joined: u64,
    /// Calls that had to load.
    pub misses: u64,
}
