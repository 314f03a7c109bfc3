//! One of the limits that a call passes, with what the call costs there. It hides whether a fleet has the count.

use std::sync::Arc;

use super::bucket::Bucket;
use super::shared::Entries;
use super::{NEVER_FITS, PAUSED};
use crate::error::{Error, ErrorKind, Reason};
use crate::util::clock::Timestamp;

/// Far above any limit, and low enough that no sum of costs overflows.
const MAX_COST: u64 = 1 << 40;

#[derive(Clone, Debug)]
pub(super) struct Part {
    pub(super) bucket: Arc<Bucket>,
    /// `None` if the limit counts calls, which a body cannot correct.
    pub(super) cost: Option<u64>,
}

/// Where some units of a call were counted, so that they can be taken back.
#[derive(Clone, Copy, Debug)]
pub(super) enum Counted {
    At(Timestamp),
    Shared(Entries),
}

impl Part {
    /// At least 1, or calls that are corrected upwards later would never be held back.
    pub(super) fn units(&self) -> u64 {
        self.cost.unwrap_or(1).clamp(1, MAX_COST)
    }

    /// The likeliest to hold a call up comes first: a tenant's own limit, and then one that lets calls wait. So the call does
    /// not take from the others, even for a moment, what it cannot use yet. All calls must agree on the order.
    pub(super) fn drawing_order(&self) -> impl Ord + use<> {
        let named = &self.bucket.named;
        (!self.bucket.is_value, named.settings().max_wait.is_zero(), named.reporter.name())
    }

    /// A wrong figure must not shut the limit for longer than a period or so.
    pub(super) fn highest_correction(&self) -> u64 {
        let settings = self.bucket.named.settings();
        self.units() + settings.capacity().max(settings.valid_rate().calls.into())
    }

    /// Counts more units, even past the limit.
    pub(super) fn charge(&self, units: u64, now: Timestamp) -> Counted {
        if let Some(shared) = self.bucket.shared.get() {
            return Counted::Shared(shared.charge(units, now));
        }
        self.bucket.charge(units, now);
        Counted::At(now)
    }

    pub(super) fn refund(&self, counted: Counted, units: u64, now: Timestamp) {
        match (counted, self.bucket.shared.get()) {
            (Counted::At(at), _) => self.bucket.refund(at, units, now),
            (Counted::Shared(entries), Some(shared)) => shared.refund(entries, units, now),
            (Counted::Shared(_), None) => {}
        }
    }
}

impl Bucket {
    /// For a call whose turn would be at `next`, which is `NEVER` if its cost cannot fit.
    #[cold]
    pub(super) fn refusal(&self, now: Timestamp, next: Timestamp) -> Error {
        let reporter = &self.named.reporter;
        if next == Timestamp::NEVER {
            let capacity = self.shared.get().map_or_else(|| self.named.settings().capacity(), |it| it.capacity());
            let remedy = format!("a cost must be from 0 to {capacity}");
            return reporter.refuse(ErrorKind::RateLimited, NEVER_FITS).with_text(remedy);
        }
        let reason: Reason = if self.pause_end() > now { PAUSED } else { &"the rate limit is used up" };
        reporter.refuse(ErrorKind::RateLimited, reason).with_retry_after(Some(next.since(now)))
    }

    /// Of a pause that this process began, or another member of its fleet.
    pub(super) fn pause_end(&self) -> Timestamp {
        self.shared.get().map_or_else(|| self.paused_until(), |shared| shared.paused_until())
    }
}
