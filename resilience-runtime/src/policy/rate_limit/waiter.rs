//! A call that waits for its slot.

use std::task::{Context, Poll};
use std::time::Duration;

use super::RateLimit;
use super::bucket::Turn;
use crate::error::Error;
use crate::policy::Wait;
use crate::util::clock::Timestamp;

/// If it is dropped before its time, the next call gets the slot.
pub(super) struct Waiter {
    limit: RateLimit,
    /// `None` once it is claimed.
    slot: Option<Timestamp>,
    latest: Timestamp,
    /// So that a hiccup of the machine does not refuse a call at the very end of its wait.
    grace: Duration,
}

impl Waiter {
    pub(super) fn new(limit: RateLimit, slot: Timestamp, now: Timestamp, latest: Timestamp) -> Self {
        Self { limit, slot: Some(slot), latest, grace: latest.since(now) / 10 }
    }
}

impl Wait for Waiter {
    type Permit = ();

    fn poll_permit(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Pending
    }

    fn until(&self) -> Timestamp {
        self.slot.unwrap_or(Timestamp::NEVER)
    }

    fn expire(&mut self) -> Result<Option<()>, Error> {
        let (Some(slot), now) = (self.slot.take(), Timestamp::now()) else { return Ok(Some(())) };
        match self.limit.0.claim(slot, now, self.latest, self.grace) {
            Turn::Now => Ok(Some(())),
            Turn::At(later) => {
                self.slot = Some(later);
                Ok(None)
            }
            Turn::NotBefore(next) => Err(self.limit.refusal(now, next)),
        }
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        if let Some(slot) = self.slot {
            self.limit.0.give_back(slot);
        }
    }
}
