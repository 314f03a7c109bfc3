//! A call that waits for its slot in one local limit, which counts calls.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use super::bucket::{Bucket, Turn};
use super::correction::Permit;
use crate::error::Error;
use crate::policy::Wait;
use crate::util::clock::Timestamp;

/// If it is dropped before its time, the next call gets the slot.
pub(super) struct Waiter {
    bucket: Arc<Bucket>,
    /// `None` once it is claimed.
    slot: Option<Timestamp>,
    latest: Timestamp,
    /// So that a hiccup of the machine does not refuse a call at the very end of its wait.
    grace: Duration,
}

impl Waiter {
    pub(super) fn new(bucket: Arc<Bucket>, slot: Timestamp, now: Timestamp, latest: Timestamp) -> Self {
        Self { bucket, slot: Some(slot), latest, grace: latest.since(now) / 10 }
    }
}

impl Wait for Waiter {
    type Permit = Permit;

    fn poll_permit(&mut self, _: &mut Context<'_>) -> Poll<Result<Permit, Error>> {
        Poll::Pending
    }

    fn until(&self) -> Timestamp {
        self.slot.unwrap_or(Timestamp::NEVER)
    }

    fn expire(&mut self) -> Result<Option<Permit>, Error> {
        let (Some(slot), now) = (self.slot.take(), Timestamp::now()) else { return Ok(Some(Permit(None))) };
        match self.bucket.claim(slot, now, self.latest, self.grace) {
            Turn::Now => Ok(Some(Permit(None))),
            Turn::At(later) => {
                self.slot = Some(later);
                Ok(None)
            }
            Turn::NotBefore(next) => Err(self.bucket.refusal(now, next)),
        }
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        if let Some(slot) = self.slot {
            self.bucket.give_back(slot);
        }
    }
}
