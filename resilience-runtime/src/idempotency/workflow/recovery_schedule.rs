//! When a recovery worker tries an operation, and when it gives up. These are pure functions of the record.

use std::time::Duration;

use crate::idempotency::encoding::Payload;
use crate::idempotency::inspect::unfinished::Unfinished;
use crate::idempotency::protocol::machine::unknown_since;
use crate::idempotency::protocol::record::{Open, RecordStatus, RecoveryMarks};

#[derive(Clone, Copy, Debug)]
pub(super) struct RecoverySchedule {
    pub(super) after: Duration,
    pub(super) max_attempts: u32,
}

/// What a worker does next. Each action comes with the record to write first, so that only one worker acts, and a crash
/// cannot undo the count.
pub(super) enum Action {
    Try(Open),
    GiveUp(Open),
}

impl RecoverySchedule {
    pub(super) fn action(self, operation: &Unfinished) -> Option<Action> {
        let (Unfinished { open, entry, policy, .. }, status) = (operation, abandoned_status(operation)?);
        let (settings, idle) = (policy.lease_settings(), entry.read_at.saturating_sub(entry.written_at));
        let attempt = |recoveries, is_overdue| {
            let recovery = RecoveryMarks { is_overdue, gave_up: false };
            Action::Try(Open { status, recoveries, recovery, ..open.clone() })
        };
        if will_come_back(operation) && open.is_overdue(settings.undo_after, entry.read_at) {
            Some(attempt(1, true))
        } else if open.recoveries < self.max_attempts {
            let is_due = idle >= self.after.saturating_mul(2u32.saturating_pow(open.recoveries));
            is_due.then(|| attempt(open.recoveries + 1, open.recovery.is_overdue))
        } else if idle >= settings.lease {
            // By now the worker that counted the last try has claimed the record, or has died.
            self.giving_up(operation).map(Action::GiveUp)
        } else {
            None
        }
    }

    /// The record to write, if no try is left and nobody has reported that.
    pub(super) fn giving_up(self, operation: &Unfinished) -> Option<Open> {
        let (open, status) = (&operation.open, abandoned_status(operation)?);
        let is_over = open.recoveries >= self.max_attempts && !will_come_back(operation);
        let recovery = RecoveryMarks { gave_up: true, ..open.recovery };
        (is_over && !open.recovery.gave_up).then(|| Open { status, recovery, ..open.clone() })
    }
}

/// The status to write back, if the operation has kept input and no live lease.
fn abandoned_status(Unfinished { open, entry, .. }: &Unfinished) -> Option<RecordStatus> {
    let status = match unknown_since(open, entry) {
        Some(last_attempt) => RecordStatus::Unknown { last_attempt: Some(last_attempt) },
        None if open.status == RecordStatus::Released => RecordStatus::Released,
        None => return None,
    };
    matches!(open.input, Some(Payload::Value(_))).then_some(status)
}

/// Whether the saga has yet to get the new attempts that `undo_after` brings.
fn will_come_back(Unfinished { open, policy, .. }: &Unfinished) -> bool {
    policy.lease_settings().undo_after.is_some() && open.progress.saga_is_open && !open.recovery.is_overdue
}
