//! Permits that outlive their attempt, while its answer is read: a stream, or the body of a response.
//!
//! They go back exactly once, with how the reading ended. The latency is still that of the attempt.

use std::fmt;
use std::ops::Deref;

use super::attempt::{Attempt, Stage};
use super::permits::Permits;
use super::policies::Policies;
use crate::error::Class;
use crate::policy::Completion;
use crate::util::clock::{LazyNow, Timestamp};

/// Dropping it gives the permits back. That counts as a success after any [`progress`](Self::progress), and
/// otherwise as nothing.
pub(crate) struct Held {
    pub(super) policies: Policies,
    permits: Permits,
    began_at: Timestamp,
    answered_at: Timestamp,
    has_progressed: bool,
}

impl<S: Deref<Target = Policies>, const HAS: u16> Attempt<S, HAS> {
    /// Ends an attempt whose body has returned, and keeps its permits. Classifying it afterwards counts nothing.
    pub(crate) fn hold(&mut self) -> Held {
        debug_assert!(self.stage == Stage::Returned);
        let permits = std::mem::take(&mut *self.permits);
        self.end(Some(false));
        permits.hold(&self.policies, &mut self.now);
        let (began_at, answered_at) = (self.began_at, self.now.get());
        Held { policies: self.policies.clone(), permits, began_at, answered_at, has_progressed: false }
    }
}

impl Held {
    /// Runs one poll of the answer as a part of the attempt's body.
    pub(crate) fn within<R>(&mut self, poll: impl FnOnce() -> R) -> R {
        let _inside = self.permits.enter::<{ u16::MAX }>(&self.policies);
        poll()
    }

    /// Notes that a good part of the answer has come.
    pub(crate) fn progress(&mut self) {
        self.has_progressed = true;
    }

    /// Gives the permits back, unless they are back already. `Class::NONE` is a success.
    pub(crate) fn end(&mut self, class: Class) {
        self.release(class.failed(), class);
    }

    fn release(&mut self, failed: Option<bool>, class: Class) {
        let (began_at, answered_at, now) = (self.began_at, self.answered_at, &mut LazyNow::new());
        let unused = Completion::unused(&self.policies.function, now);
        self.permits.release::<{ u16::MAX }>(
            &self.policies,
            &mut Completion { failed, class, began_at, answered_at, ..unused },
        );
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.release(self.has_progressed.then_some(false), Class::NONE);
    }
}

impl fmt::Debug for Held {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Held").field("function", &self.policies.function.name()).finish_non_exhaustive()
    }
}
