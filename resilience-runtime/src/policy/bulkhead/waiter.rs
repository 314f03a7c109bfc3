//! A call in the queue, and the permit that is sent to it.

use std::pin::Pin;
use std::task::{Context, Poll};

use super::Bulkhead;
use super::loans::{LoanId, Permit};
use super::queue::{Arrival, FULL, QueueKey, WaitDeadline};
use crate::error::{Error, Reason};
use crate::policy::{Admission, Wait};
use crate::telemetry::Occupancy;
use crate::util::clock::{LazyNow, Timestamp};
use crate::util::sync::oneshot;

type Answer = Result<PermitGuard, Reason>;
pub(super) type AnswerSender = oneshot::Sender<Answer>;

/// A permit on its way to a waiter. If the waiter is gone, it goes to the next one.
#[derive(Debug)]
pub(super) struct PermitGuard {
    pub(super) bulkhead: Option<Bulkhead>,
    pub(super) borrowed_from: Option<LoanId>,
}

impl Drop for PermitGuard {
    fn drop(&mut self) {
        match (self.bulkhead.take(), self.borrowed_from) {
            (Some(bulkhead), Some(from)) => bulkhead.release_nested(Permit::Borrowed { from, loan: None }),
            (Some(bulkhead), None) => bulkhead.give_back(),
            (None, _) => {}
        }
    }
}

/// A place in the queue, which is given up on drop.
pub(super) struct Waiter {
    pub(super) bulkhead: Bulkhead,
    pub(super) arrival: Arrival,
    pub(super) place: QueueKey,
    pub(super) wait: WaitDeadline,
    pub(super) answer: oneshot::Receiver<Answer>,
    pub(super) _counted: Occupancy,
}

impl Wait for Waiter {
    type Permit = Permit;

    fn until(&self) -> Timestamp {
        self.wait.until
    }

    fn poll_admission(&mut self, cx: &mut Context<'_>) -> Poll<Result<Admission<Permit>, Error>> {
        // Unconstrained, so that a permit that is here is never passed over for the timer.
        let answer = Pin::new(&mut tokio::task::coop::unconstrained(&mut self.answer)).poll(cx);
        answer.map(|answer| match answer.unwrap_or(Err(FULL)) {
            Ok(mut guard) => {
                guard.bulkhead = None;
                Ok(Admission::Granted(guard.borrowed_from.map_or_else(
                    || self.bulkhead.own_permit(&mut LazyNow::new()),
                    |from| Permit::Borrowed { from, loan: None },
                )))
            }
            Err(reason) => Err(self.refusal(reason)),
        })
    }

    fn expire(&mut self) -> Result<Option<Admission<Permit>>, Error> {
        Err(self.refusal(self.wait.reason))
    }
}

impl Waiter {
    fn refusal(&self, reason: Reason) -> Error {
        let mut queue = self.bulkhead.0.queue.lock();
        queue.note_refusal(self.arrival.function, self.arrival.priority);
        let drain_time = queue.drain_time(&self.bulkhead.0.settings());
        drop(queue);
        self.bulkhead.overloaded(reason, drain_time)
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        let mut queue = self.bulkhead.0.queue.lock();
        let sender = queue.remove(self.place);
        self.bulkhead.0.permits.set_contended(queue.len() > 0);
        // Dropping the sender wakes a task, which is no thing to do under a lock.
        drop(queue);
        drop(sender);
    }
}
