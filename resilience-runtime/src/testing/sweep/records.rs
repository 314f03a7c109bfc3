//! What a sweep reads from the records in its store.

use std::time::Duration;

use super::ledger::Origin;
use crate::backend::key_store::{Entry, Write};
use crate::idempotency::encoding::Payload;
use crate::idempotency::protocol::machine::unknown_since;
use crate::idempotency::protocol::record::{Open, Record, RecordStatus};
use crate::idempotency::sandbox::OperationInfo;

/// An operation, as the store has it now.
pub(super) struct Stored {
    pub(super) operation: OperationInfo,
    record: Record,
    is_unknown: bool,
}

impl Stored {
    pub(super) fn new(operation: OperationInfo, entry: Option<Entry>) -> Self {
        let record = entry.as_ref().and_then(|entry| Record::decode(entry).ok()).unwrap_or(Record::Tombstone);
        let is_unknown =
            matches!((&record, entry), (Record::Open(open), Some(it)) if unknown_since(open, &it).is_some());
        Self { operation, record, is_unknown }
    }

    fn open(&self) -> Option<&Open> {
        if let Record::Open(open) = &self.record { Some(open) } else { None }
    }

    pub(super) fn has_outcome(&self) -> bool {
        matches!(self.record, Record::Complete { .. } | Record::Undone { .. })
    }

    pub(super) fn is_undone(&self) -> bool {
        matches!(self.record, Record::Undone { .. } | Record::Complete { outcome: Payload::TimedOut, .. })
    }

    /// Whether it is in doubt in a mode that leaves that to a person.
    pub(super) fn waits_for_person(&self) -> bool {
        let resumes = |open: &Open| {
            self.operation.reruns
                || (self.operation.reconciles && !open.is_undoing())
                || open.progress.is_free_of_doubt()
        };
        self.is_unknown && !self.open().is_some_and(resumes)
    }

    pub(super) fn needs_recovery(&self) -> bool {
        let has_begun = |open: &Open| open.status != RecordStatus::Released || open.has_history();
        self.open().is_some_and(has_begun) && !self.waits_for_person()
    }
}

/// The origin of a request that is made now. The record says which step runs, because it is written before each.
pub(super) fn origin(records: &[Stored]) -> Origin {
    let mut origin = Origin::default();
    for (operation, open) in records.iter().filter_map(|stored| Some((stored.operation, stored.open()?))) {
        if matches!(open.status, RecordStatus::Running { .. }) {
            origin.operation = Some(operation);
            origin.sagas.extend((open.progress.saga_is_open && !open.is_undoing()).then_some(operation));
            origin.step = running_step(open).map_or(origin.step, |step| format!(" in {step}"));
        }
    }
    origin
}

fn running_step(open: &Open) -> Option<String> {
    if let Some(undoing) = &open.progress.undoing {
        return undoing.in_doubt_since.and(undoing.step.as_ref()).map(|label| format!("the undo of step {label:?}"));
    }
    let running = open.progress.in_doubt.iter().filter(|(_, stopped)| stopped.is_none());
    running.map(|(label, _)| format!("step {label:?}")).reduce(|one, other| format!("{one} or {other}"))
}

/// A write, as a story names it.
pub(super) fn describe(write: Write<'_>) -> String {
    let (value, now) = (write.value.to_vec(), Duration::ZERO);
    match Record::decode(&Entry { version: write.version, value, written_at: now, read_at: now }) {
        Ok(Record::Complete { .. } | Record::Undone { .. }) => "the write of the outcome".to_owned(),
        Ok(Record::Open(open)) if matches!(open.status, RecordStatus::Running { .. }) => match running_step(&open) {
            Some(step) => format!("the write for {step}"),
            None if open.owner == write.version.0 => "the write of the claim".to_owned(),
            None if open.is_undoing() => "the write of the undos' progress".to_owned(),
            None if open.has_finished_steps() => "the write of a step's result".to_owned(),
            None => "the write that renews the lease".to_owned(),
        },
        Ok(_) => "the write that ends the attempt".to_owned(),
        Err(_) => "the write of earlier steps' results".to_owned(),
    }
}
