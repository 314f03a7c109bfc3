//! An owner's copy of its record, and what its steps, its saga and its ending make of it.
//!
//! It is a state machine that is handed the store's time and does no I/O. A step is in doubt from before it starts
//! until it has a result, or until every try of it is known to have had no effect.
//!
//! A rerun must take the path of the attempts before it. So with `effects = steps` or a saga, no step starts once the
//! body has seen something of a step that a rerun would not see.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use super::cause::UnknownCause;
use super::code::Code;
use super::machine::{Ending, InDoubtAttempt};
use super::record::{ChunkId, Coverage, MAX_STEPS, Open, SagaEvent, Undoing};
use super::spill::{Chunk, Spilled};
use crate::error::{ErrorKind, Reason};
use crate::idempotency::encoding::{MAX_BYTES, Payload};

pub(super) const MAX_LABEL_BYTES: usize = 255;

pub(crate) const STEPS_CHANGED: Reason = &"the body reached a new step before one that an earlier attempt ran, so the \
                                           new one did not start: keep the old label and path, or guard the change \
                                           with `patched`";

const AFTER_UNRECORDED: Reason = &"an earlier step ended with no recorded result, so no other can start until the \
                                   operation is called again: to go on after an error, have `record_err` take it";

#[derive(Debug)]
pub(crate) struct Journal {
    /// What the next write stores.
    pub(crate) open: Open,
    pub(super) spilled: Spilled,
    /// Why the operation was unknown before this attempt, if it was.
    earlier_cause: Option<UnknownCause>,
    /// When an attempt that did not note its steps ended.
    untracked_attempt: Option<Duration>,
    pub(super) labels_used: HashSet<String>,
    pub(crate) code: &'static Code,
    pub(crate) position: Position,
    lateness: Lateness,
    /// This attempt's steps that are running or may have had their effect.
    tries: Vec<Try>,
    /// A step of this attempt has ended, and has not given the body a recorded result.
    pub(crate) has_unrecorded_step: bool,
    /// Why the result of one of this attempt's steps cannot be replayed.
    loss: Option<Reason>,
    /// Why a step was not let start. What the body makes of that is no outcome.
    pub(crate) refusal: Option<(ErrorKind, Reason)>,
    has_begun_saga: bool,
    /// Whether the store may lack a step that has finished.
    pub(crate) missed_checkpoint: bool,
    /// Why this attempt's undo failed. The body may give any error after that.
    pub(crate) undo_failure: Option<UnknownCause>,
}

/// How far one attempt is along the path of the attempts before it: see `path`.
#[derive(Debug, Default)]
pub(crate) struct Position {
    /// The steps of earlier attempts that this one must still reach.
    pub(super) unreached: BTreeSet<String>,
    pub(super) call_sites: BTreeSet<u64>,
    pub(super) patches_asked: HashSet<String>,
    /// One call site has given two labels, so the steps are in a loop that the attribute did not read.
    pub(super) is_in_loop: bool,
    /// The steps of `reconcile` are not the body's, and not every attempt asks.
    pub(crate) is_reconciling: bool,
    /// Why a new step was not let start.
    pub(super) change: Option<UnknownCause>,
}

/// Whether `undo_after` had passed at this attempt's claim.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Lateness {
    InTime,
    Overdue,
    /// `undo_after` had passed, and `on_unknown` alone might not have allowed the claim.
    OnlyToUndo,
}

/// One try of a step in this attempt.
#[derive(Debug)]
struct Try {
    label: String,
    /// When an earlier try stopped, if that is in doubt.
    earlier: Option<Duration>,
    /// `None` while it runs, and if it was cut off.
    failure: Option<UnknownCause>,
}

impl Try {
    fn gave_error(&self) -> bool {
        matches!(self.failure, Some(UnknownCause::Error { .. }))
    }
}

impl Journal {
    pub(super) fn new(
        open: Open,
        code: &'static Code,
        earlier_cause: Option<UnknownCause>,
        in_doubt: Option<InDoubtAttempt>,
    ) -> Self {
        let is_untracked = open.progress.coverage == Coverage::Nothing;
        let mut journal = Self {
            open,
            spilled: Spilled::default(),
            earlier_cause,
            untracked_attempt: in_doubt.filter(|_| is_untracked).map(|attempt| attempt.last_attempt),
            labels_used: HashSet::new(),
            code,
            position: Position::default(),
            lateness: if in_doubt.is_some_and(|it| it.only_to_undo) { Lateness::OnlyToUndo } else { Lateness::InTime },
            tries: Vec::new(),
            has_unrecorded_step: false,
            loss: None,
            refusal: None,
            has_begun_saga: false,
            missed_checkpoint: false,
            undo_failure: None,
        };
        journal.load(Spilled::default());
        journal
    }

    /// For a person's changes to a record that has no owner.
    pub(crate) fn of(open: Open, spilled: Spilled) -> Self {
        let mut journal = Self::new(open, &Code::UNREAD, None, None);
        journal.load(spilled);
        journal
    }

    /// Takes in the older steps. The attempt has then reached none of the record's steps.
    pub(super) fn load(&mut self, spilled: Spilled) {
        self.spilled = spilled;
        let optional = &self.open.progress.path.optional;
        self.position.unreached = self.known_steps().filter(|label| !optional.contains(*label)).cloned().collect();
    }

    /// The steps that have a result or are in doubt.
    pub(super) fn known_steps(&self) -> impl Iterator<Item = &String> {
        self.spilled.steps.keys().chain(self.open.steps.keys()).chain(self.open.progress.in_doubt.keys())
    }

    /// Takes what the store now has under `id` out of the record.
    pub(super) fn move_out(&mut self, id: ChunkId, chunk: Chunk) {
        self.open.steps.retain(|label, _| !chunk.steps.contains_key(label));
        self.open.progress.saga.drain(..chunk.saga.len());
        self.open.progress.spilled = Some(id);
        self.spilled.steps.extend(chunk.steps);
        self.spilled.saga.extend(chunk.saga);
    }

    pub(crate) fn result_of(&self, label: &str) -> Option<&Payload> {
        self.open.steps.get(label).or_else(|| self.spilled.steps.get(label))
    }

    /// Reserves `label` for one step of this attempt.
    pub(crate) fn use_label(&mut self, label: &str) -> Result<(), Reason> {
        let (finished, in_doubt) = (self.open.steps.len() + self.spilled.steps.len(), &self.open.progress.in_doubt);
        let is_new = self.result_of(label).is_none() && !in_doubt.contains_key(label);
        let saga_is_full = self.started().count() >= MAX_STEPS && !self.has(SagaEvent::Started, label);
        if label.len() > MAX_LABEL_BYTES {
            Err(&"a step's label must be at most 255 bytes long")
        } else if self.labels_used.len() >= MAX_STEPS
            || (is_new && (finished.max(in_doubt.len()) >= MAX_STEPS || saga_is_full))
        {
            Err(&"an operation can have at most 256 steps")
        } else if self.labels_used.insert(label.to_owned()) {
            self.position.unreached.remove(label);
            Ok(())
        } else {
            Err(&"a step's label was used twice in one attempt")
        }
    }

    /// Refuses a step that a rerun might not reach. One that has a result only replays.
    pub(crate) fn admit_step(&mut self, label: &str) -> Result<(), (ErrorKind, Reason)> {
        let keeps_path = self.has_begun_saga || self.open.progress.coverage == Coverage::AllEffects;
        let refusal = match self.loss {
            _ if self.result_of(label).is_some() => return Ok(()),
            _ if self.position.change.is_some() => (ErrorKind::OutcomeUnknown, STEPS_CHANGED),
            // A replay could not get past that result to the later steps' undos.
            Some(loss) if self.has_begun_saga => (ErrorKind::Store, loss),
            _ if keeps_path && self.has_unrecorded_step => (ErrorKind::InProgress, AFTER_UNRECORDED),
            _ => return Ok(()),
        };
        Err(*self.refusal.insert(refusal))
    }

    /// The body has met a recorded result that cannot be replayed.
    pub(crate) fn fail_replay(&mut self, reason: Reason) {
        (self.has_unrecorded_step, self.loss) = (true, Some(reason));
    }

    pub(crate) fn begin_step(&mut self, label: &str, now: Duration) {
        let progress = &mut self.open.progress;
        if progress.coverage == Coverage::AllEffects && progress.in_doubt.is_empty() {
            progress.in_doubt_since = Some(now);
        }
        let earlier = self.open.progress.in_doubt.insert(label.to_owned(), None).flatten().or(self.untracked_attempt);
        self.tries.push(Try { label: label.to_owned(), earlier, failure: None });
    }

    /// Whether an earlier try of a running step is in doubt.
    pub(crate) fn was_in_doubt(&self, label: &str) -> bool {
        self.tries.iter().any(|it| it.label == label && it.earlier.is_some())
    }

    /// Notes a step's result. Gives the reason if the result cannot be replayed.
    pub(crate) fn finish_step(&mut self, label: &str, result: Payload) -> Option<Reason> {
        self.tries.retain(|it| it.label != label);
        self.open.progress.in_doubt.remove(label);
        let bytes: usize = self.spilled.steps.values().chain(self.open.steps.values()).map(Payload::len).sum();
        let result = if bytes + result.len() <= MAX_BYTES { result } else { Payload::TooLarge };
        let loss = self.open.steps.entry(label.to_owned()).or_insert(result).loss();
        self.loss = self.loss.or(loss);
        loss
    }

    /// This try had no effect, which says nothing of earlier ones.
    pub(crate) fn cancel_step(&mut self, label: &str) {
        let Some(at) = self.tries.iter().position(|it| it.label == label) else { return };
        let Try { label, earlier, .. } = self.tries.remove(at);
        let progress = &mut self.open.progress;
        if earlier.is_some() {
            progress.in_doubt.insert(label, earlier);
        } else {
            progress.in_doubt.remove(&label);
            progress.path.note_no_effect(label);
        }
    }

    /// The step has stopped with no result, and may have had its effect.
    pub(crate) fn leave_in_doubt(&mut self, label: &str, failure: Option<UnknownCause>, now: Duration) {
        let Some(at) = self.tries.iter().position(|it| it.label == label) else { return };
        // The tries are kept in the order in which they stopped.
        let stopped = Try { failure, ..self.tries.remove(at) };
        self.open.progress.in_doubt.insert(stopped.label.clone(), Some(now));
        self.tries.push(stopped);
    }

    /// What the record becomes, given how the body ended.
    pub(super) fn conclude(&mut self, ending: Ending, now: Duration) -> Ending {
        self.open.progress.stop_steps(now);
        let all_in_steps = self.open.progress.coverage == Coverage::AllEffects;
        let cause = match ending {
            Ending::Complete(_) => return ending,
            Ending::Unknown(cause) => Some(cause),
            Ending::Release => None,
        };
        if let Some(undoing) = &self.open.progress.undoing {
            if undoing.left == 0 {
                return Ending::Complete(undoing.error.clone());
            }
            let cut_off = undoing.in_doubt_since.map(|_| UnknownCause::Cancelled);
            let cause = self.undo_failure.take().or(cause).or_else(|| self.earlier_cause.clone()).or(cut_off);
            return cause.map_or(Ending::Release, Ending::Unknown);
        }
        if let Some(change) = self.position.change.take() {
            return Ending::Unknown(change);
        }
        let doubtful = match &cause {
            Some(cause) if !all_in_steps || *cause == UnknownCause::SagaAbandoned => {
                return Ending::Unknown(cause.clone());
            }
            Some(_) => self.tries.last(),
            // Nothing tells which step gave the error that `release_when` has accepted, if any did.
            None if all_in_steps || self.open.progress.saga_is_open => self.tries.last(),
            None => {
                // Here `release_when` speaks for the whole body, except for a step that was cut off.
                if let Some(label) = self.tries.iter().rfind(|it| it.gave_error()).map(|it| it.label.clone()) {
                    self.cancel_step(&label);
                }
                self.tries.iter().rfind(|it| !it.gave_error())
            }
        };
        let Some(doubtful) = doubtful else {
            self.open.progress.cause = self.earlier_cause.take().unwrap_or_default();
            return Ending::Release;
        };
        let interruption = cause.filter(|cause| !matches!(cause, UnknownCause::Error { .. }));
        Ending::Unknown(doubtful.failure.clone().or(interruption).unwrap_or(UnknownCause::Cancelled))
    }
}

/// The saga.
impl Journal {
    pub(super) fn note_claim(&mut self, at: Duration, undo_after: Option<Duration>) {
        self.open.first_claim.get_or_insert(at);
        if self.open.is_overdue(undo_after, at) {
            self.lateness = self.lateness.max(Lateness::Overdue);
        }
    }

    /// Notes that the body has begun its saga. False for a second one.
    pub(crate) fn begin_saga(&mut self) -> bool {
        // A saga that has returned `Ok` is not undone for its age.
        if self.started().next().is_some() && !self.open.progress.saga_is_open {
            self.lateness = Lateness::InTime;
        }
        !std::mem::replace(&mut self.has_begun_saga, true)
    }

    /// A step that has a result only replays, so a saga that is whole stays so after `undo_after`.
    pub(crate) fn is_too_late_for(&self, label: &str) -> bool {
        self.lateness != Lateness::InTime && self.result_of(label).is_none()
    }

    /// False once the saga is being undone, or is about to be for `undo_after`.
    pub(crate) fn goes_forward(&self) -> bool {
        let is_overdue = self.lateness == Lateness::Overdue && self.open.progress.saga_is_open;
        !is_overdue && self.lateness != Lateness::OnlyToUndo && !self.open.is_undoing()
    }

    fn saga_events(&self) -> impl Iterator<Item = &SagaEvent> {
        self.spilled.saga.iter().chain(&self.open.progress.saga)
    }

    pub(crate) fn has(&self, event: fn(String) -> SagaEvent, label: &str) -> bool {
        let wanted = event(label.to_owned());
        self.saga_events().any(|event| *event == wanted)
    }

    /// `failed` has the steps that have given the body an error since the last start.
    pub(crate) fn start_saga_step(&mut self, label: &str, failed: Vec<String>) {
        self.open.progress.saga_is_open |= !self.has(SagaEvent::Started, label) || self.result_of(label).is_none();
        for event in failed.into_iter().map(SagaEvent::Tolerated).chain([SagaEvent::Started(label.to_owned())]) {
            if self.saga_events().all(|earlier| *earlier != event) {
                self.open.progress.saga.push(event);
            }
        }
    }

    pub(super) fn started(&self) -> impl Iterator<Item = &str> {
        self.saga_events().filter_map(|event| match event {
            SagaEvent::Started(label) => Some(label.as_str()),
            SagaEvent::Tolerated(_) => None,
        })
    }

    /// The steps that may have had an effect and are not undone, in the order of their start, with their places in it.
    pub(crate) fn steps_to_undo(&self) -> Vec<(usize, String)> {
        let progress = &self.open.progress;
        let needs_undo = |label: &str| match self.result_of(label) {
            Some(result) => !matches!(result, Payload::Failure(_)),
            None => progress.in_doubt.contains_key(label),
        };
        let left = self.started().take(progress.undoing.as_ref().map_or(usize::MAX, |undoing| undoing.left));
        left.enumerate().filter(|(_, label)| needs_undo(label)).map(|(at, label)| (at, label.to_owned())).collect()
    }

    /// Whether the body's `Ok` accounts for every step that may have had an effect.
    pub(crate) fn saga_is_whole(&self, declared: &[String]) -> bool {
        self.steps_to_undo().iter().all(|(_, label)| self.result_of(label).is_some() && declared.contains(label))
    }

    /// Decides to undo. `declared` has all the steps that the body has named, whether or not they began in this attempt.
    pub(crate) fn decide_to_undo(&mut self, error: Payload, declared: &[String]) {
        for label in declared {
            // A record of format 1 does not tell which of them an earlier attempt began.
            let is_finished = self.result_of(label).is_some();
            if let (false, Some(stopped)) = (is_finished, self.untracked_attempt) {
                self.open.progress.in_doubt.entry(label.clone()).or_insert(Some(stopped));
            }
            if is_finished || self.open.progress.in_doubt.contains_key(label) {
                self.start_saga_step(label, Vec::new());
            }
        }
        let next = self.steps_to_undo().pop();
        let had_no_effect = next.is_none();
        self.open.progress.undoing = Some(Undoing { error, left: 0, step: None, in_doubt_since: None, had_no_effect });
        self.turn_to_undo(next);
    }

    /// Gives when an earlier try of this undo began, if that is in doubt.
    pub(crate) fn begin_undo(&mut self, now: Duration) -> Option<Duration> {
        let since = &mut self.open.progress.undoing.as_mut()?.in_doubt_since;
        since.replace(since.unwrap_or(now))
    }

    /// This try of the undo had no effect. `earlier` is what `begin_undo` gave.
    pub(crate) fn cancel_undo(&mut self, earlier: Option<Duration>) {
        if let Some(undoing) = &mut self.open.progress.undoing {
            undoing.in_doubt_since = earlier;
        }
    }

    /// The undos after `next` are done.
    pub(crate) fn turn_to_undo(&mut self, next: Option<(usize, String)>) {
        let Some(undoing) = &mut self.open.progress.undoing else { return };
        undoing.step.as_ref().and_then(|undone| self.open.progress.in_doubt.remove(undone));
        (undoing.left, undoing.step) = next.map_or((0, None), |(at, label)| (at + 1, Some(label)));
        undoing.in_doubt_since = None;
    }

    /// Whether an outcome now would leave the saga's steps neither all done nor all undone.
    pub(crate) fn saga_is_unfinished(&self) -> bool {
        (self.open.progress.saga_is_open || self.open.is_undoing()) && !self.steps_to_undo().is_empty()
    }
}
