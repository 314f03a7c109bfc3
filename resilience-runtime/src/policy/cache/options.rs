use std::time::Duration;

use crate::settings::options;

options! {
    /// The options of `#[cache]` and [`Cache`](crate::Cache).
    ///
    /// ```
    /// use std::time::Duration;
    /// use resilience::{Registry, options::CacheOptions};
    ///
    /// let options = CacheOptions::new().ttl(Duration::from_secs(30)).capacity(500);
    /// let registry = Registry::builder().cache("menus", |_| options).build()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    Cache: CacheOptions, CacheSettings, given o {
        /// How long a value is fresh, less a random share of up to a tenth. Zero only joins concurrent calls. Required.
        ttl: Duration;
        /// For this much longer, one caller refreshes a value while the others get the old one. Default: none.
        stale: Duration;
        /// The most values, or with `weight` their most weight. Default: 10,000.
        capacity: usize = 10_000, |v| v >= 1 => "at least 1";
        /// The most callers that wait for one value. Any more are refused. Default: 10,000.
        max_waiters: usize = 10_000, |v| v <= 1_000_000 => "at most 1000000";
        /// How long a load may take before another caller starts one too. Default: 10 s.
        takeover_after: Duration = Duration::from_secs(10), |v| !v.is_zero() => "longer than zero";
    }
    needs o.ttl.is_some() => "it needs a `ttl`";
}
