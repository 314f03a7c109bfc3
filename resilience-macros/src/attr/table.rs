//! How each attribute's options are spelled. Their defaults and ranges are the runtime's.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Policy {
    Fallback,
    Timeout,
    Retry,
    Idempotent,
    CircuitBreaker,
    RateLimit,
    Bulkhead,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Syntax {
    /// A constant that goes to the runtime's setter of the same name.
    Setting(Unit),
    /// A string constant.
    Name,
    /// An expression that is evaluated before the body begins.
    Input,
    /// An expression that is evaluated after the body has ended.
    Hook,
    /// `on = [..]`.
    Kinds,
    /// `skip(..)`.
    Arguments,
    /// A name for the body to use.
    Binding,
    OnUnknown,
    /// `transaction(..)`.
    Transaction,
    /// A word with no value.
    Flag,
    Path,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unit {
    Duration,
    Count,
    Number,
    Window,
    Rate,
}

type Row = (&'static str, Syntax);

const DURATION: Syntax = Syntax::Setting(Unit::Duration);
const COUNT: Syntax = Syntax::Setting(Unit::Count);
const NUMBER: Syntax = Syntax::Setting(Unit::Number);

const COMMON: &[Row] = &[("name", Syntax::Name), ("map_err", Syntax::Hook), ("crate", Syntax::Path)];

/// What an `on = [..]` list can hold: the body's error, then each `ErrorKind`.
pub(crate) const KINDS: &[&str] = &[
    "error",
    "timeout",
    "circuit_open",
    "overloaded",
    "rate_limited",
    "key_reused",
    "in_progress",
    "outcome_unknown",
    "invalid_key",
    "store",
    "config",
];

pub(crate) const PRIORITIES: &[&str] = &["critical", "normal", "optional"];

impl Policy {
    pub(crate) const ALL: [Self; 7] = [
        Self::Fallback,
        Self::Timeout,
        Self::Retry,
        Self::Idempotent,
        Self::CircuitBreaker,
        Self::RateLimit,
        Self::Bulkhead,
    ];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Fallback => "fallback",
            Self::Timeout => "timeout",
            Self::Retry => "retry",
            Self::Idempotent => "idempotent",
            Self::CircuitBreaker => "circuit_breaker",
            Self::RateLimit => "rate_limit",
            Self::Bulkhead => "bulkhead",
        }
    }

    /// Its variant of the runtime's `PolicyKind`.
    pub(crate) fn kind(self) -> proc_macro2::Ident {
        quote::format_ident!("{}", format!("{self:?}"), span = proc_macro2::Span::mixed_site())
    }

    pub(crate) fn options_type(self) -> &'static str {
        match self {
            Self::Fallback => "FallbackOptions",
            Self::Timeout => "TimeoutOptions",
            Self::Retry => "RetryOptions",
            Self::Idempotent => "IdempotentOptions",
            Self::CircuitBreaker => "BreakerOptions",
            Self::RateLimit => "RateLimitOptions",
            Self::Bulkhead => "BulkheadOptions",
        }
    }

    /// The option that comes first and has no name.
    pub(crate) fn unnamed(self) -> Option<Row> {
        match self {
            Self::Fallback => Some(("answer", Syntax::Hook)),
            Self::Timeout => Some(("limit", DURATION)),
            _ => None,
        }
    }

    /// The kinds of error that this policy can end a call with.
    pub(crate) fn raises(self) -> &'static [&'static str] {
        match self {
            Self::Fallback | Self::Timeout | Self::Retry => &[],
            Self::Idempotent => &["key_reused", "in_progress", "outcome_unknown", "invalid_key", "store", "config"],
            Self::CircuitBreaker => &["circuit_open"],
            Self::RateLimit => &["rate_limited"],
            Self::Bulkhead => &["overloaded"],
        }
    }

    pub(crate) fn options(self) -> impl Iterator<Item = Row> {
        let own: &[Row] = match self {
            Self::Fallback => &[
                ("on", Syntax::Kinds),
                ("when", Syntax::Hook),
                ("last_good", DURATION),
                ("capacity", COUNT),
                ("skip", Syntax::Arguments),
            ],
            Self::Timeout => &[("limit", DURATION), ("total", DURATION)],
            Self::Retry => &[
                ("attempts", COUNT),
                ("delay", DURATION),
                ("multiplier", NUMBER),
                ("max_delay", DURATION),
                ("jitter", NUMBER),
                ("budget", NUMBER),
                ("on", Syntax::Kinds),
                ("when", Syntax::Hook),
                ("when_ok", Syntax::Hook),
                ("retry_after", Syntax::Hook),
                ("retry_after_ok", Syntax::Hook),
            ],
            Self::Idempotent => &[
                ("key", Syntax::Input),
                ("scope", Syntax::Input),
                ("on_unknown", Syntax::OnUnknown),
                ("skip", Syntax::Arguments),
                ("fingerprint", Syntax::Input),
                ("ttl", DURATION),
                ("lease", DURATION),
                ("max_wait", DURATION),
                ("release_when", Syntax::Hook),
                ("record_err", Syntax::Hook),
                ("operation", Syntax::Binding),
                ("store", Syntax::Name),
                ("transaction", Syntax::Transaction),
                ("detach", Syntax::Flag),
                ("lossy", Syntax::Flag),
                ("keep_input", Syntax::Input),
            ],
            Self::CircuitBreaker => &[
                ("window", Syntax::Setting(Unit::Window)),
                ("min_calls", COUNT),
                ("failure_rate", NUMBER),
                ("cooldown", DURATION),
                ("jitter", NUMBER),
                ("probes", COUNT),
                ("probe_timeout", DURATION),
                ("slow_call", DURATION),
                ("slow_rate", NUMBER),
                ("when", Syntax::Hook),
                ("when_ok", Syntax::Hook),
                ("per", Syntax::Input),
                ("per_limit", COUNT),
            ],
            Self::RateLimit => &[
                ("rate", Syntax::Setting(Unit::Rate)),
                ("burst", COUNT),
                ("max_wait", DURATION),
                ("per", Syntax::Input),
                ("per_limit", COUNT),
            ],
            Self::Bulkhead => &[
                ("limit", COUNT),
                ("queue", COUNT),
                ("max_wait", DURATION),
                ("priority", Syntax::Input),
                ("reserve", NUMBER),
                ("per", Syntax::Input),
                ("per_limit", COUNT),
            ],
        };
        own.iter().chain(COMMON).copied()
    }
}
