//! A call that waits for its fleet's next reply, and then asks its bulkhead or breaker again. A rate limit's call waits for
//! that reply in the limit's own queue instead, where it has its place among the calls that wait for a turn.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use super::{Admission, Wait};
use crate::error::{Error, Reason};
use crate::fleet::Asked;
use crate::util::clock::Timestamp;

/// The fleet may only be slow, so the call must not go by its process's share.
pub(super) const UNANSWERED: Reason = &"the fleet did not answer within half of the call's time";

pub(super) struct Asking<P, F> {
    stage: Stage<P>,
    /// It is told until when the call may wait on, if it may.
    acquire: F,
}

enum Stage<P> {
    Asked(Asked),
    /// For another answer, or in a queue.
    Next(Box<dyn Wait<Permit = P>>),
}

impl<P: 'static, F: Fn(Option<Timestamp>) -> Result<Admission<P>, Error> + Send + Sync + 'static> Asking<P, F> {
    pub(super) fn admission(asked: Asked, acquire: F) -> Admission<P> {
        Admission::Waiting(Box::new(Self { stage: Stage::Asked(asked), acquire }))
    }

    /// The call counts as asking until then, or the task could give back meanwhile what it has fetched for it.
    fn acquire(&mut self, waits_until: Option<Timestamp>) -> Result<Option<P>, Error> {
        match (self.acquire)(waits_until)? {
            Admission::Granted(permit) => return Ok(Some(permit)),
            Admission::Waiting(next) => self.stage = Stage::Next(next),
        }
        Ok(None)
    }
}

impl<P: 'static, F: Fn(Option<Timestamp>) -> Result<Admission<P>, Error> + Send + Sync + 'static> Wait
    for Asking<P, F>
{
    type Permit = P;

    fn poll_permit(&mut self, cx: &mut Context<'_>) -> Poll<Result<P, Error>> {
        loop {
            let _ = match &mut self.stage {
                Stage::Asked(asked) => ready!(Pin::new(&mut asked.answer).poll(cx)),
                Stage::Next(next) => return next.poll_permit(cx),
            };
            if let Some(permit) = self.acquire(Some(self.until()))? {
                return Poll::Ready(Ok(permit));
            }
        }
    }

    fn until(&self) -> Timestamp {
        match &self.stage {
            Stage::Asked(asked) => asked.gives_up_at,
            Stage::Next(next) => next.until(),
        }
    }

    fn expire(&mut self) -> Result<Option<P>, Error> {
        if let Stage::Next(next) = &mut self.stage { next.expire() } else { self.acquire(None) }
    }
}
