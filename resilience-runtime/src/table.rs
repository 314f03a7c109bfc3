//! The list of the policies. A new policy is a folder under `policy`, and a row here.
//!
//! This is the one place that names the layers above it. They read the list through `policies!`.

use std::fmt;

/// Calls the macro `$then` with `all` rows, or with those of the `limiters`.
///
/// A row is the policy's type and its place in a snapshot, its attribute, its module, its options and its status.
/// Rows go from the outermost policy in, and an attempt passes the limiters in exactly this order.
macro_rules! policies {
    ($which:ident, $then:ident) => {
        $crate::table::policies! { @$which $then [
            Fallback = 6, fallback, policy::fallback, FallbackOptions;
            Timeout = 4, timeout, policy::timeout, TimeoutOptions;
            #[cfg(feature = "cache")]
            Cache = 8, cache, policy::cache, CacheOptions, CacheStatus;
            Retry = 5, retry, policy::retry, RetryOptions;
            Hedge = 7, hedge, policy::hedge, HedgeOptions, HedgeStatus;
            #[cfg(feature = "idempotent")]
            Idempotent = 2, idempotent, idempotency, IdempotentOptions, IdempotentStatus;
        ] [
            CircuitBreaker = 0, circuit_breaker, policy::circuit_breaker, BreakerOptions, BreakerStatus;
            RateLimit = 3, rate_limit, policy::rate_limit, RateLimitOptions, RateLimitStatus;
            Bulkhead = 1, bulkhead, policy::bulkhead, BulkheadOptions, BulkheadStatus;
        ] }
    };
    (@all $then:ident [$($outer:tt)*] [$($limiters:tt)*]) => { $then! { $($outer)* $($limiters)* } };
    (@limiters $then:ident $outer:tt [$($Kind:ident = $place:literal, $name:ident, $module:path $(, $rest:ident)*;)*]) => {
        $then! { $($Kind $name)* }
    };
}
pub(crate) use policies;

macro_rules! policy_kind {
    ($($(#[$cfg:meta])* $Kind:ident = $place:literal, $name:ident, $module:path $(, $rest:ident)*;)*) => {
        /// One of the policies.
        ///
        /// ```
        /// assert_eq!(resilience::PolicyKind::CircuitBreaker.as_str(), "circuit_breaker");
        /// ```
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
        #[non_exhaustive]
        pub enum PolicyKind {
            $(#[doc = concat!("`#[", stringify!($name), "]`.")] $(#[$cfg])* $Kind = $place,)*
        }

        impl PolicyKind {
            /// From the outermost in.
            #[cfg(feature = "config")]
            pub(crate) const ALL: &[Self] = &[$($(#[$cfg])* Self::$Kind,)*];

            /// The attribute's name.
            #[must_use]
            pub const fn as_str(self) -> &'static str {
                match self {
                    $($(#[$cfg])* Self::$Kind => stringify!($name),)*
                }
            }
        }
    };
}

policies!(all, policy_kind);

impl PolicyKind {
    /// Its member in a set of kinds.
    #[doc(hidden)]
    #[must_use]
    pub const fn bit(self) -> u16 {
        1 << self as u16
    }
}

impl fmt::Display for PolicyKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
