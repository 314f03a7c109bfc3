//! What outlasts a crash in one case: the store, the providers' ledger and the story. It also deals the faults.
//!
//! A crash marks the process as dead, and then unwinds the task that made the request. Every later request of that
//! process unwinds its task too. So no drop guard can write, and renewals, recordings and the user's own tasks end
//! without the sweep knowing of them. This unwinding calls no panic hook, and so prints nothing.

use std::collections::HashMap;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::time::Duration;

use atomic_waker::AtomicWaker;
use parking_lot::Mutex;
use tokio::task;
use tokio::time::Instant;

use super::ledger::Ledger;
use super::plan::{FaultKind, FaultPlan, Point};
use super::records::{self, Stored};
use super::violation::Violation;
use crate::backend::key_store::Store;
use crate::backend::store::{KeyStore, MemoryStore, Write};
use crate::context::remaining;
use crate::idempotency::sandbox::{OperationInfo, Sandbox};
use crate::testing::faulty_store::{FaultyStore, StoreFault};

/// In one case, over all its calls.
const MOST_POINTS: usize = 1000;

/// For a request that is made before any operation has told its own.
const DEFAULT_LEASE: Duration = Duration::from_secs(30);

/// Holds a request up for long enough to drop its call, or to start a duplicate.
const MOMENT: Duration = Duration::from_millis(1);

pub(super) struct Case {
    pub(super) plan: FaultPlan,
    pub(super) began: Instant,
    records: MemoryStore,
    /// The task that runs the sweep, and its waker.
    runner_task: Option<task::Id>,
    pub(super) waker: AtomicWaker,
    pub(super) state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    /// The number of the processes that can be alive. Those that run side by side have one number, and crash together.
    pub(super) process: usize,
    pub(super) is_alive: bool,
    /// The process in which each task first asked for a store.
    tasks: HashMap<task::Id, usize>,
    pub(super) points: Vec<Point>,
    /// The faults that have been dealt.
    pub(super) faults: Vec<FaultKind>,
    /// One for each time that a call came to an operation.
    pub(super) calls: Vec<OperationInfo>,
    pub(super) ledger: Ledger,
    pub(super) has_requested_effect: bool,
    /// Each line with its time. Only a violation needs the lines' text.
    pub(super) story: Vec<(Duration, Box<dyn Fn() -> String + Send>)>,
    pub(super) violation: Option<Violation>,
}

impl Case {
    pub(super) fn new(plan: FaultPlan) -> Arc<Self> {
        let (records, runner_task, waker) = (MemoryStore::new(), task::try_id(), AtomicWaker::new());
        Arc::new(Self { plan, began: Instant::now(), records, runner_task, waker, state: Mutex::default() })
    }

    /// Adds a line to the story, which ends with the first violation.
    pub(super) fn tell(&self, line: impl Fn() -> String + Send + 'static) {
        let mut state = self.state.lock();
        if state.violation.is_none() {
            state.story.push((self.began.elapsed(), Box::new(line)));
        }
    }

    /// Ends the case. The first violation stays.
    pub(super) fn fail(&self, violation: Violation) {
        self.state.lock().violation.get_or_insert(violation);
        self.stop_process();
    }

    pub(super) fn stop_process(&self) {
        self.state.lock().is_alive = false;
        self.waker.wake();
    }

    /// Does not return if `process` is dead.
    pub(super) fn require_alive(&self, process: usize) {
        let state = self.state.lock();
        if !state.is_alive || state.process != process {
            drop(state);
            resume_unwind(Box::new("it kept the `Effects` of an earlier call, whose process has ended"));
        }
    }

    /// The shortest and the longest lease of the operations so far.
    pub(super) fn leases(&self) -> (Duration, Duration) {
        let state = self.state.lock();
        let leases = state.calls.iter().map(|operation| operation.settings.lease);
        (leases.clone().min().unwrap_or(DEFAULT_LEASE), leases.max().unwrap_or(DEFAULT_LEASE))
    }

    /// Passes a point, and gives its fault. Does not return if the process is dead or crashes before the request.
    pub(super) fn pass(
        &self,
        process: usize,
        point: Point,
        request: impl Fn() -> String + Send + 'static,
    ) -> Option<FaultKind> {
        self.require_alive(process);
        let number = {
            let points = &mut self.state.lock().points;
            points.push(point);
            points.len()
        };
        if number > MOST_POINTS {
            self.fail(Violation::new(
                format!("The case has more than {MOST_POINTS} points, which are its effects and its store writes"),
                "look for a loop that does not end, or give the operation a smaller input.",
            ));
            self.require_alive(process);
        }
        let fault = self.plan.fault_at(number, point)?;
        self.tell(move || format!("FAULT: {}", fault.describe(&request())));
        self.state.lock().faults.push(fault);
        self.waker.wake();
        if matches!(fault, FaultKind::Crash | FaultKind::Outage) {
            self.stop_process();
            self.require_alive(process);
        }
        Some(fault)
    }

    /// What `fault` does to its request.
    pub(super) fn on_the_wire(&self, fault: FaultKind, point: Point) -> StoreFault {
        let (shortest, longest) = self.leases();
        match fault {
            FaultKind::Cancel | FaultKind::Duplicate => StoreFault::Delay(MOMENT),
            FaultKind::CancelAfter => StoreFault::DelayReply(MOMENT),
            FaultKind::LostRequest | FaultKind::Refusal => StoreFault::Fail,
            FaultKind::LostReply => StoreFault::LoseReply,
            // The reply must outlast the caller's timeout. Each renewal in that time is a point, so the wait has a cap.
            FaultKind::SlowReply => {
                let timeout = remaining().unwrap_or_default().min(shortest * 20).max(longest * 2);
                StoreFault::DelayReply(timeout + Duration::from_secs(1))
            }
            // The protocol allows for a write that is any time late, but relies on an effect landing within a lease.
            FaultKind::LateRequest if point == Point::Write => StoreFault::LandLate(longest / 3 * 4),
            FaultKind::LateRequest => StoreFault::LandLate(shortest / 10 * 9),
            FaultKind::Crash | FaultKind::CrashAfter | FaultKind::Outage | FaultKind::OutageAfter => {
                StoreFault::Healthy
            }
        }
    }

    /// The record of each operation that a call has come to, outermost first.
    pub(super) async fn records(&self) -> Vec<Stored> {
        let (calls, mut records) = (self.state.lock().calls.clone(), Vec::<Stored>::new());
        for operation in calls {
            if records.iter().all(|known| known.operation.id != operation.id) {
                records.push(Stored { operation, entry: self.records.get(operation.id).await.ok().flatten() });
            }
        }
        records
    }
}

impl Sandbox for Case {
    fn store(self: Arc<Self>) -> Store {
        let process = {
            let state = &mut *self.state.lock();
            let spawned = task::try_id().filter(|task| Some(*task) != self.runner_task);
            spawned.map_or(state.process, |task| *state.tasks.entry(task).or_insert(state.process))
        };
        Store::new(FaultyStore::new(self.records.clone(), move |write| {
            let Some(write) = write.map(Write::into_owned) else {
                self.require_alive(process);
                return StoreFault::Healthy;
            };
            let fault = self.pass(process, Point::Write, move || records::describe(&write));
            fault.map_or(StoreFault::Healthy, |fault| self.on_the_wire(fault, Point::Write))
        }))
    }

    fn note_call(&self, operation: OperationInfo) {
        self.state.lock().calls.push(operation);
    }

    fn note_transaction(&self) {
        self.fail(Violation::new(
            "The call has `transaction` or a `transaction_step`, which a sweep cannot run",
            "test that on your database, which commits the writes once. To sweep the other steps, put a fake in its \
             place, with `op.step` and `apply_once`.",
        ));
    }
}
