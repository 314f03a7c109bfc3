//! The room that a window has left, handed out for the rest of one slice, so that most calls take no lock.
//!
//! Whoever locks the bucket first revokes the allowance, and logs the calls that used it. A call that races that can only
//! take from a later allowance, and is then logged later than it came.

use crate::util::clock::Timestamp;
use crate::util::sync::AtomicU64;
use crate::util::sync::Ordering::{AcqRel, Acquire, Release};

#[derive(Debug, Default)]
pub(super) struct Allowance {
    left: AtomicU64,
    until: AtomicU64,
}

impl Allowance {
    #[inline]
    pub(super) fn take(&self, now: Timestamp) -> bool {
        now.0 <= self.until.load(Acquire) && self.left.fetch_update(AcqRel, Acquire, |left| left.checked_sub(1)).is_ok()
    }

    pub(super) fn grant(&self, calls: u64, until: Timestamp) {
        self.until.store(until.0, Release);
        self.left.store(calls, Release);
    }

    /// Tells how many calls were not taken.
    pub(super) fn revoke(&self) -> u64 {
        self.left.swap(0, AcqRel)
    }
}
