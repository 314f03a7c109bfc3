//! The request by which a member gets units of a rate limit.

use super::clock::Micros;
use super::usage::Usage;

/// With a `burst`: added to the entry of units that were granted and not spent. While later grants are waiting for
/// their time the units stay owed, or a new grant would begin at the same time as one of those.
pub(crate) const UNSPENT: Micros = 1 << 52;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Quota {
    pub(crate) calls: u64,
    pub(crate) period: Micros,
    /// Zero for a sliding window.
    pub(crate) burst: u64,
}

impl Quota {
    /// The most that can be spent at once.
    #[inline]
    pub(crate) fn capacity(self) -> u64 {
        if self.burst > 0 { self.burst } else { self.calls }
    }

    /// Units that come back within this time of each other share an entry.
    #[inline]
    pub(crate) fn slice(self) -> Micros {
        if self.calls > 128 { self.period.div_ceil(120) } else { 1 }
    }

    /// The time by which a usage knows units that are spent `at` this time: when they come back, or with a `burst`, `at`.
    #[inline]
    pub(crate) fn entry_for(self, at: Micros) -> Micros {
        if self.burst > 0 { at } else { (at + self.period).next_multiple_of(self.slice()) }
    }

    /// The time in which the rate earns `units`.
    #[expect(
        clippy::cast_precision_loss,
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "as Lua does"
    )]
    pub(crate) fn time_for(self, units: u64) -> Micros {
        (units as f64 / self.per_micro()).ceil() as Micros
    }

    #[expect(clippy::cast_precision_loss, reason = "as Lua does")]
    pub(super) fn per_micro(self) -> f64 {
        self.calls as f64 / self.period as f64
    }
}

/// Reports what became of earlier grants, and asks for another.
#[derive(Debug)]
pub(crate) struct Debit {
    pub(crate) quota: Quota,
    /// The grant begins as soon as `least` units fit, and has as many as fit then, up to `most`.
    pub(crate) least: u64,
    pub(crate) most: u64,
    /// There is no grant if it would begin later than this from now.
    pub(crate) wait: Micros,
    /// It ends no earlier than `lease` from now, and `slack` after it begins. With a `burst` it ends `lease` after it
    /// begins, and may be spent up to `slack` after that moment if earlier grants are still being earned back.
    pub(crate) lease: Micros,
    pub(crate) slack: Micros,
    /// No grant begins within this time, for any member.
    pub(crate) pause: Micros,
    /// Units to add or take away, by their [entry](Quota::entry_for).
    pub(crate) changes: Vec<(Micros, i64)>,
    /// The usage in the last reply, from which a fleet that has lost its data gets it back.
    pub(crate) seen: Usage,
}

impl Debit {
    /// The last moment for spending a grant that begins at `from`.
    pub(crate) fn end(&self, from: Micros, now: Micros) -> Micros {
        if self.quota.burst > 0 { from + self.lease } else { (from + self.slack).max(now + self.lease) }
    }

    /// Where that grant is counted.
    pub(crate) fn entry(&self, from: Micros, now: Micros) -> Micros {
        self.quota.entry_for(if self.quota.burst > 0 { now } else { self.end(from, now) })
    }
}

#[derive(Debug)]
pub(crate) struct Debited {
    /// Zero if there is no grant.
    pub(crate) units: u64,
    /// When the grant begins, or would have.
    pub(crate) from: Micros,
    pub(crate) usage: Usage,
}
