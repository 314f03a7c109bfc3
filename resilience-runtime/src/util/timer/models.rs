//! The shared timer's board under loom.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Wake, Waker};

use super::slab::{Board, Ticket};
use crate::util::sync::model::{check, join, spawn};

/// Its flag is hidden from loom, so that it orders nothing that the board leaves unordered.
#[derive(Default)]
struct Task(AtomicBool);

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

impl Task {
    /// A task that went to sleep on `ticket`, or `None` if it learned that the round had ended.
    fn asleep_on(ticket: &Ticket) -> Option<Arc<Self>> {
        let task = Arc::<Self>::default();
        ticket.wait(&Waker::from(Arc::clone(&task))).then_some(task)
    }

    fn was_woken(self: Arc<Self>) -> bool {
        self.0.load(Relaxed)
    }
}

fn take_slot(board: &Arc<Board>) -> Option<Ticket> {
    board.take_slot(&mut 0, board.round())
}

#[test]
fn a_call_that_joins_the_round_as_it_ends_is_woken_or_told() {
    check(|| {
        let board = Board::new(1);
        let round = board.round();
        let timer = spawn(&board, Board::wake_by_ref);
        let ticket = board.take_slot(&mut 0, round).unwrap();
        let task = Task::asleep_on(&ticket);
        join([timer]);
        assert!(task.is_none_or(Task::was_woken));
    });
}

#[test]
fn a_call_that_changes_its_waker_as_the_round_ends_is_woken_or_told() {
    check(|| {
        let board = Board::new(1);
        let ticket = take_slot(&board).unwrap();
        Task::asleep_on(&ticket).unwrap();
        let timer = spawn(&board, Board::wake_by_ref);
        let task = Task::asleep_on(&ticket);
        join([timer]);
        assert!(task.is_none_or(Task::was_woken));
    });
}

#[test]
fn a_call_in_a_slot_that_another_thread_just_left_is_woken_by_the_end_of_its_round() {
    check(|| {
        let board = Board::new(1);
        let leaving = take_slot(&board).unwrap();
        Task::asleep_on(&leaving).unwrap();
        let others = [loom::thread::spawn(|| drop(leaving)), spawn(&board, Board::wake_by_ref)];
        let round = board.round();
        let ticket = board.take_slot(&mut 0, round);
        let task = ticket.as_ref().and_then(Task::asleep_on);
        join(others);
        if board.round() == round {
            board.wake_by_ref();
        }
        assert!(task.is_none_or(Task::was_woken));
    });
}
