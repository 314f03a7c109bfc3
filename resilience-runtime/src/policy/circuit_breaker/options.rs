use std::time::Duration;

use crate::policy::per::default_per_limit;
use crate::settings::{Window, options};

/// The calls that a window holds, if it is not set.
pub(super) const DEFAULT_WINDOW: u32 = 100;
pub(super) const DEFAULT_MIN_CALLS: u32 = 20;

options! {
    /// The options of `#[circuit_breaker]` and [`CircuitBreaker`](crate::CircuitBreaker).
    ///
    /// ```
    /// use std::time::Duration;
    /// use resilience::{Registry, options::BreakerOptions};
    ///
    /// let options = BreakerOptions::new().failure_rate(0.25).cooldown(Duration::from_secs(10));
    /// let registry = Registry::builder().circuit_breaker("payments", |_| options).build()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    CircuitBreaker: BreakerOptions, BreakerSettings, given o {
        /// The calls that rates are measured over: a count or a duration. Default: 100 calls, and a rate must
        /// also last a second, unless nothing has succeeded in that time.
        window via const_window: Window, |v| match v {
            Window::Calls(calls) => calls >= 1 && calls <= 1_000_000,
            Window::Time(span) => !span.is_zero(),
        } => "from 1 to 1000000 calls, or a duration longer than zero";
        /// The calls that the window must hold before the breaker can open. Default: 20, or the
        /// window if smaller.
        min_calls: u32 = match o.window {
            Some(Window::Calls(window)) => window.min(DEFAULT_MIN_CALLS),
            _ => DEFAULT_MIN_CALLS,
        }, |v| v >= 1 => "at least 1";
        /// The share of failures that opens the breaker. Default: 0.5.
        failure_rate: f64 = 0.5, |v| v > 0.0 && v <= 1.0 => "a share above 0.0 and at most 1.0, such as 0.5 for 50%";
        /// How long the breaker stays open, before jitter. Default: a fifth of the outage so far, from 1 s to 30 s.
        cooldown: Duration, |v| !v.is_zero() => "longer than zero";
        /// The largest random share added to the cooldown. Default: 0.2.
        jitter: f64 = 0.2, |v| v >= 0.0 && v <= 1.0 => "a share from 0.0 to 1.0";
        /// The calls let through after the cooldown. All must succeed. Default: 3.
        probes: u32 = 3, |v| v >= 1 && v <= 1000 => "from 1 to 1000";
        /// A probe that runs this long counts as failed. Default: 60 s.
        probe_timeout: Duration = Duration::from_secs(60), |v| !v.is_zero() => "longer than zero";
        /// A body that runs this long is slow. Default: none is.
        slow_call: Duration, |v| !v.is_zero() => "longer than zero";
        /// The share of slow calls that opens the breaker. Default: 0.5.
        slow_rate: f64 = 0.5, |v| v > 0.0 && v <= 1.0 => "a share above 0.0 and at most 1.0, such as 0.5 for 50%";
        /// Whether it opens for the registry's whole [fleet](crate::fleet), once the processes that make most of its calls
        /// have opened it. Default: false.
        shared: bool = false;
        /// The most `per` values that have an instance at once. Default: 1,000,000, or 200,000 with `shared`.
        per_limit: usize = default_per_limit(o.shared), |v| v >= 1 && v <= 10_000_000 => "from 1 to 10000000";
    }
    unless match (o.min_calls, o.window) {
        (Some(min_calls), Some(Window::Calls(window))) => min_calls > window,
        (Some(min_calls), None) => min_calls > DEFAULT_WINDOW,
        _ => false,
    } => "`min_calls` is more than `window` holds, so the breaker could never open: raise `window`";
}

impl BreakerSettings {
    pub(super) fn window_or_default(&self) -> Window {
        self.window.unwrap_or(Window::Calls(DEFAULT_WINDOW))
    }

    /// Before jitter. Unless it is set, callers wait past the end of an outage for a small share of its length.
    pub(super) fn cooldown_after(&self, outage: Duration) -> Duration {
        self.cooldown.unwrap_or_else(|| (outage / 5).clamp(Duration::from_secs(1), Duration::from_secs(30)))
    }
}
