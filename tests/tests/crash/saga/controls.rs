//! Each rule of the audit finds a ledger that breaks it, and no other rule does.

use super::ledger::Entry::{Began, Decided, Did, Undid, UndoBegan};
use super::ledger::Step::{Book, Charge, Confirm, Place, Reserve};
use super::ledger::{Change, Entry, Step};
use crate::audit::{Fault, History, Report};
use crate::protocol::{Answer, Mode, Order, Outcome};

/// The table has every receipt below this.
const ROLLED_BACK: i64 = 100;

fn change(step: Step, number: i64) -> Change {
    let key = number.unsigned_abs().into();
    if step.is_transaction() { Change::Row { receipt: number } } else { Change::Request { key, receipt: number } }
}

fn did(steps: &[Step]) -> Vec<Entry> {
    steps.iter().flat_map(|&step| [Began(step), Did(step, change(step, step as i64))]).collect()
}

fn undid(steps: &[Step]) -> Vec<Entry> {
    let undo = |&step| [UndoBegan(step, Some(step as i64)), Undid(step, change(step, step as i64 + 10))];
    steps.iter().flat_map(undo).collect()
}

fn done() -> Answer {
    Answer::Done { outcome: Outcome { receipts: (0..5).collect(), attempt: 0 }, recorded: true }
}

#[track_caller]
fn finds(faults: &[Fault], parts: &[&[Entry]], told: Answer, kept: Answer) {
    let history =
        History { order: Order { number: 0, mode: Mode::Saga }, answers: vec![told], asked_again: Some(kept) };
    let mut report = Report::default();
    report.judge_saga(&history, &parts.concat(), &(0..ROLLED_BACK).collect::<Vec<_>>());
    assert_eq!(report.faults.iter().map(|(fault, _)| *fault).collect::<Vec<_>>(), faults);
}

#[track_caller]
fn if_declined(faults: &[Fault], parts: &[&[Entry]]) {
    finds(faults, parts, Answer::Declined, Answer::Declined);
}

#[test]
fn repeats_that_were_deduplicated_or_rolled_back_are_no_fault() {
    let rolled_back = [Began(Place), Did(Place, change(Place, ROLLED_BACK))];
    finds(&[], &[&rolled_back, &did(&Step::ALL), &did(&[Book])], done(), done());
    if_declined(&[], &[&did(&[Place, Charge, Reserve]), &[Decided], &undid(&[Charge, Reserve, Place, Charge])]);
}

#[test]
fn an_undo_that_is_missing_rolled_back_or_overtaken_leaves_the_order_half_done() {
    if_declined(&[Fault::HalfDone], &[&did(&[Place, Charge]), &undid(&[Charge])]);
    if_declined(&[Fault::HalfDone], &[&did(&[Place]), &[Undid(Place, change(Place, ROLLED_BACK))]]);
    let overtaken = [Began(Book), UndoBegan(Book, None), Undid(Book, change(Book, 14)), Did(Book, change(Book, 4))];
    if_declined(&[Fault::HalfDone], &[&overtaken]);
}

#[test]
fn a_second_row_or_a_second_key_is_a_double_effect_or_a_double_undo() {
    for step in [Place, Charge] {
        if_declined(&[Fault::DoubleEffect], &[&did(&[step]), &[Did(step, change(step, 50))], &undid(&[step])]);
        if_declined(&[Fault::DoubleUndo], &[&did(&[step]), &undid(&[step]), &[Undid(step, change(step, 50))]]);
    }
}

#[test]
fn a_step_may_begin_neither_after_the_decision_nor_after_an_undo() {
    if_declined(&[Fault::StepAfterDecision], &[&did(&[Place]), &[Decided, Began(Charge)], &undid(&[Place])]);
    if_declined(&[Fault::StepAfterDecision], &[&did(&[Place]), &undid(&[Place]), &[Began(Charge)]]);
}

#[test]
fn a_recorded_step_that_begins_again_and_an_early_undo_are_out_of_order() {
    finds(&[Fault::OutOfOrder], &[&did(&Step::ALL), &did(&[Charge])], done(), done());
    if_declined(&[Fault::OutOfOrder], &[&did(&[Place, Charge]), &undid(&[Place, Charge])]);
}

#[test]
fn an_undo_of_what_did_not_happen_is_false() {
    if_declined(&[Fault::FalseUndo], &[&undid(&[Charge])]);
    if_declined(&[Fault::FalseUndo], &[&[Began(Place), UndoBegan(Place, None)]]);
}

#[test]
fn answers_must_agree_with_the_ledger_and_with_the_store() {
    let (whole, undos) = (did(&Step::ALL), undid(&[Book, Confirm, Charge, Reserve, Place]));
    if_declined(&[Fault::FalseOutcome], &[&whole]);
    finds(&[Fault::FalseOutcome], &[&whole, &undos], done(), done());
    finds(&[Fault::LostOutcome], &[&whole], Answer::Declined, done());
    finds(&[Fault::LostOutcome], &[&whole, &undos], done(), Answer::Declined);
    finds(&[Fault::NeverFinished], &[&whole], Answer::TryAgain(String::new()), done());
}
