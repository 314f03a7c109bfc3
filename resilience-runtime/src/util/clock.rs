//! Points on tokio's clock that fit in an atomic and never overflow.

use std::ops::{Add, Sub};
use std::sync::LazyLock;
use std::time::Duration;

use tokio::time::Instant;

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Where `ORIGIN` sits on the scale. Another runtime's paused clock can be behind it.
const ORIGIN_NANOS: u64 = 1 << 61;

/// Some platforms' `Instant` overflows a century from now.
const FARTHEST: Duration = Duration::from_secs(30 * 365 * 24 * 3600);

/// A point in time, in nanoseconds. Arithmetic saturates. The default is `MIN`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Timestamp(pub(crate) u64);

impl Timestamp {
    pub(crate) const MIN: Self = Self(0);
    pub(crate) const NEVER: Self = Self(u64::MAX);

    #[inline]
    pub(crate) fn now() -> Self {
        Self::from(Instant::now())
    }

    #[inline]
    pub(crate) fn after_nanos(self, nanos: u64) -> Self {
        Self(self.0.saturating_add(nanos))
    }

    /// Zero if `earlier` is in fact later.
    #[inline]
    pub(crate) fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }

    #[cold]
    fn before_origin(at: Instant) -> Self {
        Self(ORIGIN_NANOS) - ORIGIN.duration_since(at)
    }

    pub(crate) fn instant(self) -> Instant {
        let origin = Self(ORIGIN_NANOS);
        if self >= origin {
            *ORIGIN + self.since(origin).min(FARTHEST)
        } else {
            ORIGIN.checked_sub(origin.since(self)).unwrap_or(*ORIGIN)
        }
    }
}

impl From<Instant> for Timestamp {
    #[inline]
    fn from(at: Instant) -> Self {
        match at.into_std().checked_duration_since(ORIGIN.into_std()) {
            Some(after) => Self(ORIGIN_NANOS) + after,
            None => Self::before_origin(at),
        }
    }
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    #[inline]
    fn add(self, span: Duration) -> Self {
        self.after_nanos(nanos(span))
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;

    #[inline]
    fn sub(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(nanos(span)))
    }
}

#[inline]
pub(crate) fn nanos(span: Duration) -> u64 {
    u64::try_from(span.as_nanos()).unwrap_or(u64::MAX)
}

/// `span × factor`, saturating.
pub(crate) fn scale(span: Duration, factor: f64) -> Duration {
    if span.is_zero() {
        return span;
    }
    Duration::try_from_secs_f64(span.as_secs_f64() * factor).unwrap_or(Duration::MAX)
}

/// Reads the clock on first use and then repeats that reading, until told that time has passed.
#[derive(Debug)]
pub(crate) struct LazyNow(Timestamp);

impl LazyNow {
    #[inline]
    pub(crate) fn new() -> Self {
        Self(Timestamp::NEVER)
    }

    #[inline]
    pub(crate) fn get(&mut self) -> Timestamp {
        if self.0 == Timestamp::NEVER {
            self.0 = Timestamp::now();
        }
        self.0
    }

    #[inline]
    pub(crate) fn forget(&mut self) {
        self.0 = Timestamp::NEVER;
    }
}
