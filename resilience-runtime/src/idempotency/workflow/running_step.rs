//! One try of a step, from the write that announces it to its result.

use crate::idempotency::encoding::Payload;
use crate::idempotency::protocol::lease::Lease;
use crate::idempotency::workflow::UnknownCause;

/// Dropping it leaves the step in doubt, if its work may have begun.
pub(crate) struct RunningStep<'a> {
    pub(crate) lease: &'a Lease,
    pub(crate) label: &'a str,
    pub(crate) may_have_effect: bool,
    pub(crate) failure: Option<UnknownCause>,
    /// The body is about to get a result that a rerun gets too.
    pub(super) is_recorded: bool,
}

impl RunningStep<'_> {
    /// Notes the result, and checkpoints it. If this is dropped, the result goes with the next write.
    pub(crate) async fn finish(&mut self, result: Payload) {
        let loss = self.lease.state.lock().journal.finish_step(self.label, result);
        loss.inspect(|loss| self.lease.report(loss));
        self.lease.checkpoint().await;
        self.is_recorded = true;
    }
}

impl Drop for RunningStep<'_> {
    fn drop(&mut self) {
        let mut state = self.lease.state.lock();
        state.journal.has_unrecorded_step |= !self.is_recorded;
        if self.may_have_effect {
            let now = state.store_time();
            state.journal.leave_in_doubt(self.label, self.failure.take(), now);
        } else {
            state.journal.cancel_step(self.label);
        }
    }
}
