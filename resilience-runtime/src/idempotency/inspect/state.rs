//! The states in which an operator sees an unfinished operation.

use std::time::Duration;

use crate::backend::key_store::Entry;
use crate::idempotency::protocol::machine::unknown_since;
use crate::idempotency::protocol::record::{Open, RecordStatus};
use crate::idempotency::workflow::UnknownCause;

/// Where an operation that has no outcome stands. The most urgent comes first.
///
/// ```
/// assert_eq!(resilience::UnfinishedState::UndoFailed.as_str(), "undo_failed");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum UnfinishedState {
    /// A saga decided to undo its steps, and an undo failed or was cut off.
    UndoFailed,
    /// An attempt may or may not have had its effect.
    Unknown,
    /// It stopped between two steps, with nothing in doubt. The next call goes on from there.
    PartDone,
    /// A call holds its lease.
    Running,
}

impl UnfinishedState {
    pub(super) const ALL: [Self; 4] = [Self::UndoFailed, Self::Unknown, Self::PartDone, Self::Running];

    /// As metrics, logs and JSON spell it.
    #[must_use]
    pub fn as_str(self) -> &'static str {
        match self {
            Self::UndoFailed => "undo_failed",
            Self::Unknown => "unknown",
            Self::PartDone => "part_done",
            Self::Running => "running",
        }
    }

    /// `None` for an operation that has nothing done and nothing in doubt, and so needs nobody.
    pub(super) fn of(open: &Open, entry: &Entry) -> Option<Self> {
        let is_released = open.status == RecordStatus::Released;
        if !is_released && unknown_since(open, entry).is_none() {
            Some(Self::Running)
        } else if open.is_undoing() {
            Some(Self::UndoFailed)
        } else if is_released || (*open.cause() == UnknownCause::LostLease && open.progress.is_free_of_doubt()) {
            // With `effects = steps`, an owner that died outside its steps has left no doubt either.
            open.has_finished_steps().then_some(Self::PartDone)
        } else {
            Some(Self::Unknown)
        }
    }
}

/// How long before the read the operation was first claimed, or was last released by a person.
pub(super) fn age(open: &Open, entry: &Entry) -> Duration {
    entry.read_at.saturating_sub(open.first_claim.unwrap_or(entry.written_at))
}
