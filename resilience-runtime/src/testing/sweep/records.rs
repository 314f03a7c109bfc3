//! What a sweep reads from the records in its store. Decoding is slow, so it waits until a question needs it.

use std::sync::Arc;
use std::time::Duration;

use crate::backend::key_store::{Entry, OwnedWrite};
use crate::idempotency::encoding::Payload;
use crate::idempotency::protocol::machine::unknown_since;
use crate::idempotency::protocol::record::{Open, Record, RecordStatus};
use crate::idempotency::sandbox::OperationInfo;

/// An operation, and its entry in the store at one moment.
pub(super) struct Stored {
    pub(super) operation: OperationInfo,
    pub(super) entry: Option<Entry>,
}

impl Stored {
    fn record(&self) -> Option<Record> {
        Record::decode(self.entry.as_ref()?).ok()
    }

    fn open(&self) -> Option<Open> {
        if let Record::Open(open) = self.record()? { Some(open) } else { None }
    }

    fn running(&self) -> Option<Open> {
        self.open().filter(|open| matches!(open.status, RecordStatus::Running { .. }))
    }

    pub(super) fn has_outcome(&self) -> bool {
        matches!(self.record(), Some(Record::Complete { .. } | Record::Undone { .. }))
    }

    pub(super) fn is_undone(&self) -> bool {
        matches!(self.record(), Some(Record::Undone { .. } | Record::Complete { outcome: Payload::TimedOut, .. }))
    }

    /// Whether it is in doubt in a mode that leaves that to a person.
    pub(super) fn waits_for_person(&self) -> bool {
        let OperationInfo { reruns, reconciles, .. } = self.operation;
        self.open().zip(self.entry.as_ref()).is_some_and(|(open, entry)| {
            let resumes = reruns || (reconciles && !open.is_undoing()) || open.progress.is_free_of_doubt();
            unknown_since(&open, entry).is_some() && !resumes
        })
    }

    pub(super) fn needs_recovery(&self) -> bool {
        let has_begun = |open: Open| open.status != RecordStatus::Released || open.has_history();
        self.open().is_some_and(has_begun) && !self.waits_for_person()
    }
}

/// The records at the moment of a request, outermost first. They say which step made it, because a record is written before
/// each step.
#[derive(Clone)]
pub(super) struct Origin(pub(super) Arc<[Stored]>);

impl Origin {
    /// The innermost operation that was running.
    pub(super) fn operation(&self) -> Option<OperationInfo> {
        self.0.iter().rfind(|stored| stored.running().is_some()).map(|stored| stored.operation)
    }

    /// Whether a saga was going forward, in an operation that `is_meant`.
    pub(super) fn is_in_saga(&self, is_meant: impl Fn(&OperationInfo) -> bool) -> bool {
        let mut running = self.0.iter().filter(|stored| is_meant(&stored.operation)).filter_map(Stored::running);
        running.any(|open| open.progress.saga_is_open && !open.is_undoing())
    }

    /// Such as ` in step "charge"`, or empty.
    pub(super) fn step(&self) -> String {
        let step = self.0.iter().rev().find_map(|stored| running_step(&stored.running()?));
        step.map(|step| format!(" in {step}")).unwrap_or_default()
    }
}

fn running_step(open: &Open) -> Option<String> {
    if let Some(undoing) = &open.progress.undoing {
        return undoing.in_doubt_since.and(undoing.step.as_ref()).map(|label| format!("the undo of step {label:?}"));
    }
    let running = open.progress.in_doubt.iter().filter(|(_, stopped)| stopped.is_none());
    running.map(|(label, _)| format!("step {label:?}")).reduce(|one, other| format!("{one} or {other}"))
}

/// A write, as a story names it.
pub(super) fn describe(write: &OwnedWrite) -> String {
    let (value, now) = (write.value.clone(), Duration::ZERO);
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
