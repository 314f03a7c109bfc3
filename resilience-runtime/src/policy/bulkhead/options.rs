use std::time::Duration;

use crate::policy::per::default_per_limit;
use crate::settings::options;

/// The ceiling of an adaptive limit, if `limit` is not set.
const ADAPTIVE_LIMIT: usize = 1000;

options! {
    /// The options of `#[bulkhead]` and [`Bulkhead`](crate::Bulkhead).
    ///
    /// ```
    /// use std::time::Duration;
    /// use resilience::{Registry, options::BulkheadOptions};
    ///
    /// let options = BulkheadOptions::new().limit(8).queue(100).max_wait(Duration::from_millis(250));
    /// let registry = Registry::builder().bulkhead("reports", |_| options).build()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    Bulkhead: BulkheadOptions, BulkheadSettings, given o {
        /// The most bodies that run at once. Default: 25, or 1,000 with `adaptive`.
        limit: usize = if o.adaptive == Some(true) { ADAPTIVE_LIMIT } else { 25 },
            |v| v >= 1 && v <= 1_000_000 => "from 1 to 1000000";
        /// Whether the limit follows the dependency's capacity, between `min_limit` and `limit`. Default: false.
        adaptive: bool = false;
        /// The lowest that an adaptive limit goes. Default: 1.
        min_limit: usize = 1, |v| v >= 1 && v <= 1_000_000 => "from 1 to 1000000";
        /// The most calls that wait for a permit. Default: 0.
        queue: usize = 0, |v| v <= 1_000_000 => "at most 1000000";
        /// The longest wait in the queue. Default: 1 s.
        max_wait: Duration = Duration::from_secs(1);
        /// The share of the permits that optional calls cannot take. Default: 0.2.
        reserve: f64 = 0.2, |v| v >= 0.0 && v <= 1.0 => "a share from 0.0 to 1.0";
        /// Whether `limit` holds for all processes of the registry's [fleet](crate::fleet) together. Default: false.
        shared: bool = false;
        /// The most `per` values that have an instance at once. Default: 1,000,000, or 200,000 with `shared`.
        per_limit: usize = default_per_limit(o.shared), |v| v >= 1 && v <= 10_000_000 => "from 1 to 10000000";
    }
    unless match (o.adaptive, o.min_limit, o.limit) {
        (Some(true), Some(min_limit), Some(limit)) => min_limit > limit,
        (Some(true), Some(min_limit), None) => min_limit > ADAPTIVE_LIMIT,
        _ => false,
    } => "`min_limit` is more than `limit`, which is 1000 unless set: raise `limit`";
    unless matches!((o.adaptive, o.shared), (Some(true), Some(true)))
        => "an `adaptive` limit is found by each process, so it cannot be `shared`: remove one of them";
}
