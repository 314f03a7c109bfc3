//! A call that waits for the fleet to lease a permit, and then perhaps in the queue.

use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use tokio::sync::oneshot;

use crate::error::Error;
use crate::policy::bulkhead::Bulkhead;
use crate::policy::bulkhead::loans::Permit;
use crate::policy::bulkhead::queue::Arrival;
use crate::policy::{Admission, Wait};
use crate::util::clock::{LazyNow, Timestamp};

pub(super) struct Asking {
    bulkhead: Bulkhead,
    arrival: Arrival,
    stage: Stage,
}

enum Stage {
    Asking(oneshot::Receiver<()>),
    Next(Box<dyn Wait<Permit = Permit>>),
    Done,
}

impl Asking {
    pub(super) fn new(bulkhead: Bulkhead, arrival: Arrival, answer: oneshot::Receiver<()>) -> Self {
        bulkhead.0.shared().asking.fetch_add(1, Relaxed);
        Self { bulkhead, arrival, stage: Stage::Asking(answer) }
    }

    fn stop_asking(&mut self) {
        if matches!(std::mem::replace(&mut self.stage, Stage::Done), Stage::Asking(_)) {
            self.bulkhead.0.shared().asking.fetch_sub(1, Relaxed);
        }
    }
}

impl Wait for Asking {
    type Permit = Permit;

    fn poll_permit(&mut self, cx: &mut Context<'_>) -> Poll<Result<Permit, Error>> {
        if let Stage::Asking(answer) = &mut self.stage {
            let _ = ready!(Pin::new(answer).poll(cx));
            // It counts as asking until it has its permit, or the task could give that back meanwhile.
            let admission = self.bulkhead.acquire_shared(self.arrival, true, true, &mut LazyNow::new());
            self.stop_asking();
            match admission? {
                Admission::Granted(permit) => return Poll::Ready(Ok(permit)),
                Admission::Waiting(next) => self.stage = Stage::Next(next),
            }
        }
        if let Stage::Next(next) = &mut self.stage { next.poll_permit(cx) } else { Poll::Pending }
    }

    fn until(&self) -> Timestamp {
        if let Stage::Next(next) = &self.stage { next.until() } else { Timestamp::NEVER }
    }

    fn expire(&mut self) -> Result<Option<Permit>, Error> {
        if let Stage::Next(next) = &mut self.stage { next.expire() } else { Ok(None) }
    }
}

impl Drop for Asking {
    fn drop(&mut self) {
        self.stop_asking();
    }
}
