//! A call that waits for its fleet's next reply, and then asks its bulkhead or breaker again. A rate limit's call waits for
//! that reply in the limit's own queue instead, where it has its place among the calls that wait for a turn.

use std::pin::Pin;
use std::task::{Context, Poll};

use super::{Admission, Wait};
use crate::error::{Error, Reason};
use crate::fleet::Asked;
use crate::util::clock::Timestamp;

/// The fleet may only be slow, so the call must not go by its process's share.
pub(super) const UNANSWERED: Reason = &"the fleet did not answer within half of the call's time";

/// The call counts as asking until `acquire` has run, or the task could give back meanwhile what it has fetched for it.
pub(super) struct Asking<F> {
    pub(super) asked: Asked,
    /// Asks the policy again. It is told until when the call may wait on, if it may.
    pub(super) acquire: F,
}

impl<P, F: Fn(Option<Timestamp>) -> Result<Admission<P>, Error> + Send + Sync> Wait for Asking<F> {
    type Permit = P;

    fn poll_admission(&mut self, cx: &mut Context<'_>) -> Poll<Result<Admission<P>, Error>> {
        Pin::new(&mut self.asked.answer).poll(cx).map(|_| (self.acquire)(Some(self.until())))
    }

    fn until(&self) -> Timestamp {
        self.asked.gives_up_at
    }

    fn expire(&mut self) -> Result<Option<Admission<P>>, Error> {
        (self.acquire)(None).map(Some)
    }
}
