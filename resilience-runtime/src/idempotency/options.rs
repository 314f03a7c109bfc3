//! The options of `#[idempotent]` that a registry can change.

use std::time::Duration;

use crate::settings::options;

options! {
    /// The options of `#[idempotent]` and [`Idempotent`](crate::Idempotent).
    ///
    /// ```
    /// use std::time::Duration;
    /// use resilience::{Idempotent, store::MemoryStore};
    ///
    /// let week = Duration::from_secs(7 * 24 * 3600);
    /// assert!(Idempotent::new("charge", MemoryStore::new(), |options| options.ttl(week)).is_ok());
    /// ```
    Idempotent: IdempotentOptions, IdempotentSettings, given o {
        /// How long an outcome is replayed. Default: 24 h.
        ttl: Duration = Duration::from_secs(24 * 3600), |v| v.as_millis() >= 1 => "at least 1 ms";
        /// How long providers remember a derived key, and so for how long `rerun` may repeat it. Default: `ttl`.
        rerun_within: Duration, |v| v.as_millis() >= 1 => "at least 1 ms";
        /// How long a claim outlives its owner's last sign of life. Default: 30 s.
        lease: Duration = Duration::from_secs(30), |v| v.as_millis() >= 10 => "at least 10 ms";
        /// How long a duplicate waits for the running call's outcome. Default: 5 s.
        max_wait: Duration = Duration::from_secs(5);
        /// How long after its first claim an unfinished saga is undone, by the next call or recovery. Default: never.
        undo_after: Duration, |v| v.as_millis() >= 1 => "at least 1 ms";
        /// Whether an unknown record keeps what its error displayed. Default: false.
        report_error: bool = false;
    }
}

/// The settings that a record's transitions depend on, with their defaults filled in.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LeaseSettings {
    pub(crate) ttl: Duration,
    pub(crate) lease: Duration,
    pub(crate) rerun_within: Duration,
    pub(crate) undo_after: Option<Duration>,
}
