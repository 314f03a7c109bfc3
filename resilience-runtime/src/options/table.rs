//! Every option's name, type, default and range.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::define::options;
use super::layer::{Declared, Layer, Row, Table};
use super::value::{Rate, UNSET, Value, Window};
use crate::kind::PolicyKind;

const MILLION: u32 = 1_000_000;
const PER_LIMIT: usize = 10_000;
const MAX_PER_LIMIT: usize = 10_000_000;

const fn is_share(value: f64) -> bool {
    value >= 0.0 && value <= 1.0
}

options! {
    /// The options of `#[timeout]` and [`Timeout`](crate::Timeout). At least one must be set.
    Timeout: TimeoutOptions, TimeoutSettings, given o {
        /// The limit for one attempt, with every wait in it.
        limit: Duration, |v| !v.is_zero() => "longer than zero";
        /// The limit for all attempts and the pauses between them.
        total: Duration, |v| !v.is_zero() => "longer than zero";
    }
    needs o.limit.or(o.total).is_some() => "needs a `limit` or a `total`";
}

options! {
    /// The options of `#[fallback]` and [`Fallback`](crate::Fallback).
    Fallback: FallbackOptions, FallbackSettings, given o {
        /// How old the latest success may be, to serve as the answer. Default: none is kept.
        last_good: Duration, |v| !v.is_zero() => "longer than zero";
        /// The most sets of arguments that `last_good` keeps a success for. Default: 10,000.
        capacity: usize = 10_000, |v| v >= 1 && v <= 10 * MILLION as usize => "from 1 to 10000000";
    }
}

options! {
    /// The options of `#[retry]` and [`Retry`](crate::Retry).
    Retry: RetryOptions, RetrySettings, given o {
        /// Attempts in all, the first included. Default: 3.
        attempts: u32 = 3, |v| v >= 1 => "at least 1: it counts the first attempt too";
        /// The first pause. Default: 100 ms.
        delay: Duration = Duration::from_millis(100);
        /// Each pause is this many times the one before. Default: 2.0.
        multiplier: f64 = 2.0, |v| v >= 1.0 && v.is_finite() => "a finite number, 1.0 or more";
        /// The longest pause. A server's hint above it ends the retries. Default: 10 s.
        max_delay: Duration = Duration::from_secs(10);
        /// The largest random share taken off each pause. Default: 0.5.
        jitter: f64 = 0.5, |v| is_share(v) => "a share from 0.0 to 1.0";
        /// Retries allowed for each call of the last 10 s, above a reserve of 100. Default: 0.2.
        budget: f64 = 0.2, |v| v >= 0.0 && v.is_finite() => "a finite number, 0.0 or more";
    }
}

options! {
    /// The options of `#[circuit_breaker]` and [`CircuitBreaker`](crate::CircuitBreaker).
    CircuitBreaker: BreakerOptions, BreakerSettings, given o {
        /// The calls that rates are measured over: a count or a duration. Default: 100 calls.
        window via const_window: Window = Window::Calls(100), |v| match v {
            Window::Calls(calls) => calls >= 1 && calls <= MILLION,
            Window::Time(span) => !span.is_zero(),
        } => "from 1 to 1000000 calls, or a duration longer than zero";
        /// The calls that the window must hold before the breaker can open. Default: 20, or the
        /// window if smaller.
        min_calls: u32 = match o.window {
            Some(Window::Calls(window)) => window.min(20),
            _ => 20,
        }, |v| v >= 1 => "at least 1";
        /// The share of failures that opens the breaker. Default: 0.5.
        failure_rate: f64 = 0.5, |v| v > 0.0 && v <= 1.0 => "a share above 0.0 and at most 1.0, such as 0.5 for 50%";
        /// How long the breaker stays open, before jitter. Default: 30 s.
        cooldown: Duration = Duration::from_secs(30), |v| !v.is_zero() => "longer than zero";
        /// The largest random share added to the cooldown. Default: 0.2.
        jitter: f64 = 0.2, |v| is_share(v) => "a share from 0.0 to 1.0";
        /// The calls let through after the cooldown. All must succeed. Default: 3.
        probes: u32 = 3, |v| v >= 1 && v <= 1000 => "from 1 to 1000";
        /// A probe that runs this long counts as failed. Default: 60 s.
        probe_timeout: Duration = Duration::from_mins(1), |v| !v.is_zero() => "longer than zero";
        /// A body that runs this long is slow. Default: none is.
        slow_call: Duration, |v| !v.is_zero() => "longer than zero";
        /// The share of slow calls that opens the breaker. Default: 0.5.
        slow_rate: f64 = 0.5, |v| v > 0.0 && v <= 1.0 => "a share above 0.0 and at most 1.0, such as 0.5 for 50%";
        /// The most `per` values that have an instance at once. Default: 10,000.
        per_limit: usize = PER_LIMIT, |v| v >= 1 && v <= MAX_PER_LIMIT => "from 1 to 10000000";
    }
    unless match (o.min_calls, o.window) {
        (Some(min_calls), Some(Window::Calls(window))) => min_calls > window,
        (Some(min_calls), None) => min_calls > 100,
        _ => false,
    } => "`min_calls` is more than `window` holds, so the breaker could never open: raise `window`";
}

options! {
    /// The options of `#[rate_limit]` and [`RateLimit`](crate::RateLimit). `rate` must be set.
    RateLimit: RateLimitOptions, RateLimitSettings, given o {
        /// The lasting rate.
        rate: Rate, |v| v.is_valid() => "at least one call in a period of whole milliseconds, up to 31 days";
        /// The calls that may pass at once after a quiet time. Default: the calls of one period.
        burst: u32 = o.rate.map_or(1, |rate| rate.calls), |v| v >= 1 => "at least 1";
        /// How long a call may wait for its turn. Default: not at all.
        max_wait: Duration = Duration::ZERO;
        /// The most `per` values that have an instance at once. Default: 10,000.
        per_limit: usize = PER_LIMIT, |v| v >= 1 && v <= MAX_PER_LIMIT => "from 1 to 10000000";
    }
    needs o.rate.is_some() => "needs a `rate`";
}

options! {
    /// The options of `#[bulkhead]` and [`Bulkhead`](crate::Bulkhead).
    Bulkhead: BulkheadOptions, BulkheadSettings, given o {
        /// The most bodies that run at once. Default: 25.
        limit: usize = 25, |v| v >= 1 && v <= MILLION as usize => "from 1 to 1000000";
        /// The most calls that wait for a permit. Default: 0.
        queue: usize = 0, |v| v <= MILLION as usize => "at most 1000000";
        /// The longest wait in the queue. Default: 1 s.
        max_wait: Duration = Duration::from_secs(1);
        /// The share of the permits that optional calls cannot take. Default: 0.2.
        reserve: f64 = 0.2, |v| is_share(v) => "a share from 0.0 to 1.0";
        /// The most `per` values that have an instance at once. Default: 10,000.
        per_limit: usize = PER_LIMIT, |v| v >= 1 && v <= MAX_PER_LIMIT => "from 1 to 10000000";
    }
}

options! {
    /// The options of `#[idempotent]` and [`Idempotent`](crate::Idempotent).
    Idempotent: IdempotentOptions, IdempotentSettings, given o {
        /// How long an outcome is replayed. Default: 24 h.
        ttl: Duration = Duration::from_hours(24), |v| v.as_millis() >= 1 => "at least 1 ms";
        /// How long a claim outlives its owner's last sign of life. Default: 30 s.
        lease: Duration = Duration::from_secs(30), |v| v.as_millis() >= 10 => "at least 10 ms";
        /// How long a duplicate waits for the running call's outcome. Default: 5 s.
        max_wait: Duration = Duration::from_secs(5);
    }
}

impl Layer {
    /// Of this policy's options, with none set.
    pub(crate) fn empty(kind: PolicyKind) -> Self {
        match kind {
            PolicyKind::Timeout => TimeoutOptions::new().layer(),
            PolicyKind::Fallback => FallbackOptions::new().layer(),
            PolicyKind::Retry => RetryOptions::new().layer(),
            PolicyKind::CircuitBreaker => BreakerOptions::new().layer(),
            PolicyKind::RateLimit => RateLimitOptions::new().layer(),
            PolicyKind::Bulkhead => BulkheadOptions::new().layer(),
            PolicyKind::Idempotent => IdempotentOptions::new().layer(),
        }
    }
}
