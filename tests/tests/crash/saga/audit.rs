//! Replays one saga's ledger, and holds it against the rules.

use std::collections::HashSet;
use std::fmt;

use super::ledger::{Change, Entry, Step};
use crate::audit::Fault;
use crate::protocol::Answer;

/// What the ledger says of one saga.
#[derive(Default)]
pub(crate) struct Replay {
    steps: [StepState; Step::ALL.len()],
    /// Of the latest step and of the latest undo that began.
    stages: (u8, Option<u8>),
    is_decided: bool,
    pub(crate) faults: Vec<Fault>,
}

#[derive(Default)]
struct StepState {
    receipts: Vec<i64>,
    has_begun_undo: bool,
    undos: usize,
    stands: bool,
}

impl Replay {
    /// `rows` has the receipts that committed, and `kept` is the outcome that the store gave in the end.
    pub(crate) fn of(entries: &[Entry], rows: &[i64], kept: Option<&Answer>) -> Self {
        let (mut replay, mut keys) = (Self::default(), HashSet::new());
        let mut receipt_if_new = |change| match change {
            Change::Request { key, receipt } => keys.insert(key).then_some(receipt),
            Change::Row { receipt } => rows.contains(&receipt).then_some(receipt),
        };
        for &entry in entries {
            match entry {
                Entry::Began(step) => replay.begin(step),
                Entry::Did(step, change) => receipt_if_new(change).into_iter().for_each(|it| replay.apply(step, it)),
                Entry::Decided => replay.is_decided = true,
                Entry::UndoBegan(step, given) => replay.begin_undo(step, given),
                Entry::Undid(step, change) if receipt_if_new(change).is_some() => replay.undo(step),
                _ => {}
            }
        }
        let is_false = match kept {
            Some(Answer::Done { .. }) => replay.is_undone(),
            Some(Answer::Declined) => replay.is_whole(),
            _ => false,
        };
        replay.flag(is_false, Fault::FalseOutcome);
        replay.flag(!replay.is_whole() && !replay.is_undone(), Fault::HalfDone);
        replay
    }

    fn flag(&mut self, is_broken: bool, fault: Fault) {
        self.faults.extend(is_broken.then_some(fault));
    }

    fn begin(&mut self, step: Step) {
        self.flag(self.is_decided, Fault::StepAfterDecision);
        // The start of a step records those before it.
        self.flag(step.stage() < self.stages.0, Fault::OutOfOrder);
        self.stages.0 = step.stage();
    }

    fn apply(&mut self, step: Step, receipt: i64) {
        self.flag(!self.steps[step as usize].receipts.is_empty(), Fault::DoubleEffect);
        self.steps[step as usize].receipts.push(receipt);
        self.steps[step as usize].stands = true;
    }

    fn begin_undo(&mut self, step: Step, given: Option<i64>) {
        self.is_decided = true;
        let state = &mut self.steps[step as usize];
        let is_false = given.map_or(step.is_transaction(), |receipt| !state.receipts.contains(&receipt));
        // A stalled owner may repeat an undo at any time, so only the first try has a place in the order.
        if !std::mem::replace(&mut state.has_begun_undo, true) {
            let latest = self.stages.1.replace(step.stage());
            self.flag(latest.is_some_and(|latest| latest < step.stage()), Fault::OutOfOrder);
        }
        self.flag(is_false, Fault::FalseUndo);
    }

    fn undo(&mut self, step: Step) {
        self.flag(self.steps[step as usize].undos > 0, Fault::DoubleUndo);
        self.steps[step as usize].undos += 1;
        self.steps[step as usize].stands = false;
    }

    fn is_whole(&self) -> bool {
        self.steps.iter().all(|step| step.stands && step.undos == 0)
    }

    fn is_undone(&self) -> bool {
        self.steps.iter().all(|step| !step.stands)
    }

    pub(crate) fn effects(&self) -> Vec<i64> {
        self.steps.iter().flat_map(|step| &step.receipts).copied().collect()
    }
}

/// Shows that a run met the cases that it is meant to.
#[derive(Default)]
pub(crate) struct Tally {
    whole: usize,
    undone: usize,
    pub(crate) decisions: usize,
    recovered: usize,
    timeouts: usize,
    /// Requests of steps that got no answer.
    in_doubt: usize,
    /// Steps whose undo got no value.
    undone_in_doubt: usize,
    failed_undos: usize,
    cut_undos: usize,
}

impl Tally {
    pub(crate) fn add(&mut self, entries: &[Entry], replay: &Replay) {
        macro_rules! count {
            ($($pattern:tt)*) => { entries.iter().filter(|entry| matches!(entry, $($pattern)*)).count() };
        }
        self.whole += usize::from(replay.is_whole());
        self.undone += usize::from(replay.is_undone());
        self.decisions += count!(Entry::Decided);
        self.recovered += count!(Entry::Recovered).min(1);
        self.timeouts += count!(Entry::TimedOut);
        self.in_doubt += count!(Entry::Began(step) if !step.is_transaction()) - count!(Entry::Answered(_));
        self.undone_in_doubt += Step::ALL.iter().filter(|it| entries.contains(&Entry::UndoBegan(**it, None))).count();
        self.failed_undos += count!(Entry::UndoEnded { failed: true });
        self.cut_undos += count!(Entry::UndoBegan(..)) - count!(Entry::UndoEnded { .. });
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { whole, undone, decisions, recovered, timeouts, in_doubt, undone_in_doubt, .. } = self;
        write!(f, "{whole} whole, {undone} undone, {decisions} decisions seen, {recovered} ended by recovery, ")?;
        write!(f, "{timeouts} steps timed out, {in_doubt} requests in doubt, {undone_in_doubt} undone in doubt, ")?;
        write!(f, "{} undos failed, {} undos cut off", self.failed_undos, self.cut_undos)
    }
}
