//! The shared timer's slab under loom.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Wake, Waker};

use super::slab::{Registration, WakerSlab};
use crate::util::sync::model::{check, join, spawn};

/// Its flag is hidden from loom, so that it orders nothing that the slab leaves unordered.
#[derive(Default)]
struct Task(AtomicBool);

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

impl Task {
    /// A task that went to sleep on `registration`, or `None` if it learned that the round had ended.
    fn asleep_on(registration: &Registration) -> Option<Arc<Self>> {
        let task = Arc::<Self>::default();
        registration.wait(&Waker::from(Arc::clone(&task))).then_some(task)
    }

    fn was_woken(self: Arc<Self>) -> bool {
        self.0.load(Relaxed)
    }
}

fn take_slot(slab: &Arc<WakerSlab>) -> Option<Registration> {
    slab.take_slot(&mut 0, slab.round())
}

#[test]
fn a_call_that_joins_the_round_as_it_ends_is_woken_or_told() {
    check(|| {
        let slab = WakerSlab::new(1);
        let round = slab.round();
        let timer = spawn(&slab, WakerSlab::wake_by_ref);
        let registration = slab.take_slot(&mut 0, round).unwrap();
        let task = Task::asleep_on(&registration);
        join([timer]);
        assert!(task.is_none_or(Task::was_woken));
    });
}

#[test]
fn a_call_that_changes_its_waker_as_the_round_ends_is_woken_or_told() {
    check(|| {
        let slab = WakerSlab::new(1);
        let registration = take_slot(&slab).unwrap();
        Task::asleep_on(&registration).unwrap();
        let timer = spawn(&slab, WakerSlab::wake_by_ref);
        let task = Task::asleep_on(&registration);
        join([timer]);
        assert!(task.is_none_or(Task::was_woken));
    });
}

#[test]
fn a_call_in_a_slot_that_another_thread_just_left_is_woken_by_the_end_of_its_round() {
    check(|| {
        let slab = WakerSlab::new(1);
        let leaving = take_slot(&slab).unwrap();
        Task::asleep_on(&leaving).unwrap();
        let others = [loom::thread::spawn(|| drop(leaving)), spawn(&slab, WakerSlab::wake_by_ref)];
        let round = slab.round();
        let registration = slab.take_slot(&mut 0, round);
        let task = registration.as_ref().and_then(Task::asleep_on);
        join(others);
        if slab.round() == round {
            slab.wake_by_ref();
        }
        assert!(task.is_none_or(Task::was_woken));
    });
}
