//! A call that waits for the fleet's word on its breaker.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::sync::oneshot;

use crate::error::Error;
use crate::policy::circuit_breaker::CircuitBreaker;
use crate::policy::circuit_breaker::machine::BreakerPermit;
use crate::policy::{Admission, Wait};
use crate::util::clock::Timestamp;

pub(super) struct Asking {
    breaker: CircuitBreaker,
    answer: oneshot::Receiver<()>,
    /// If it must ask again, for a probe's slot.
    next: Option<Box<dyn Wait<Permit = BreakerPermit>>>,
}

impl Asking {
    pub(super) fn new(breaker: CircuitBreaker, answer: oneshot::Receiver<()>) -> Self {
        Self { breaker, answer, next: None }
    }
}

impl Wait for Asking {
    type Permit = BreakerPermit;

    fn poll_permit(&mut self, cx: &mut Context<'_>) -> Poll<Result<BreakerPermit, Error>> {
        if let Some(next) = &mut self.next {
            return next.poll_permit(cx);
        }
        let _ = ready!(Pin::new(&mut self.answer).poll(cx));
        match self.breaker.acquire_shared(true, true, Timestamp::now())? {
            Admission::Granted(permit) => Poll::Ready(Ok(permit)),
            Admission::Waiting(next) => self.next.insert(next).poll_permit(cx),
        }
    }

    /// The task lets go of it if the fleet does not answer in time.
    fn until(&self) -> Timestamp {
        Timestamp::NEVER
    }

    fn expire(&mut self) -> Result<Option<BreakerPermit>, Error> {
        Ok(None)
    }
}
