//! Plays one case: it starts processes, and calls as a client would, until the operation has ended.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::fmt::Debug;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tokio::time::sleep;

use super::case::Case;
use super::effects::Effects;
use super::plan::FaultKind;
use super::records::Stored;
use super::violation::Violation;
use crate::idempotency::workflow::Recovery;
use crate::registry::RegistryBuilder;

const MOST_PROCESSES: usize = 10;

/// A call gets this long, and some leases more for slow replies and a saga's waits.
const CALL_LIMIT: Duration = Duration::from_secs(3600);

const RECOVERY_LIMIT: Duration = Duration::from_secs(3 * 3600);
const RECOVERY_POLL: Duration = Duration::from_secs(20);

pub(super) type LocalFuture<'a, T> = Pin<Box<dyn Future<Output = T> + 'a>>;

/// The user's code that each process runs.
pub(super) struct Program<'a, T, E> {
    pub(super) call: Box<dyn Fn(Effects) -> LocalFuture<'a, Result<T, E>> + 'a>,
    pub(super) recovery: Option<Box<dyn Fn(Effects) -> Recovery + 'a>>,
    pub(super) registry: Box<dyn Fn() -> RegistryBuilder + 'a>,
}

pub(super) struct CaseRunner<'d, 'a, T, E> {
    program: &'d Program<'a, T, E>,
    case: &'d Arc<Case>,
    calls_made: Cell<usize>,
    /// What the calls returned, each with its line in the story.
    pub(super) results: RefCell<Vec<(usize, Result<T, E>)>>,
}

/// How an operation may end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum End {
    /// The last result is the replay of its outcome.
    Replayed,
    LeftToPerson,
}

impl<'d, 'a, T, E> CaseRunner<'d, 'a, T, E> {
    pub(super) fn new(program: &'d Program<'a, T, E>, case: &'d Arc<Case>) -> Self {
        Self { program, case, calls_made: Cell::new(0), results: RefCell::default() }
    }

    pub(super) fn effects(&self) -> Effects {
        Effects { case: Arc::clone(self.case), process: self.case.state.lock().process }
    }

    pub(super) async fn play(&self) -> Result<End, Violation> {
        for process in 1..=MOST_PROCESSES {
            let invalid = |error| Violation::new(format!("The settings are invalid: {error}"), "mend the registry.");
            let _entered = (self.program.registry)().build().map_err(invalid)?.enter();
            let end = self.run_process(process == 1).await;
            self.case.state.lock().violation.clone().map_or(Ok(()), Err)?;
            if let Some(end) = end {
                return Ok(end);
            }
        }
        Err(if self.case.state.lock().calls.is_empty() {
            Violation::new("No idempotent function was reached", "call one in the sweep's closure, with a valid key.")
        } else {
            Violation::new(
                format!("The operation has not ended after calls in {MOST_PROCESSES} processes"),
                "if the last error is the operation's answer, have `record_err` take it. Otherwise see that each attempt \
                 has the same input and reaches the same steps, and that `rerun_within` outlasts a crash.",
            )
        })
    }

    async fn run_process(&self, is_first: bool) -> Option<End> {
        let (case, before) = (self.case, self.case.records().await);
        let is_alive = || case.state.lock().is_alive;
        // A process that has finished its operations runs on beside this one, so that its tasks can have their effects.
        let ends_earlier = !(is_alive() && before.iter().all(Stored::has_outcome));
        let (faults_before, calls_before) = {
            let mut state = case.state.lock();
            (state.process, state.is_alive) = (state.process + usize::from(ends_earlier), true);
            (state.faults.len(), state.calls.len())
        };
        if !is_first {
            case.tell(|| "a new process starts".to_owned());
        }
        let recovery = self.program.recovery.as_ref().filter(|_| before.iter().any(Stored::needs_recovery));
        match recovery {
            Some(recovery) => self.attend(self.recover(recovery)).await,
            None => self.attend(self.call()).await,
        }
        let faults = || case.state.lock().faults[faults_before..].to_vec();
        let reached = case.state.lock().calls[calls_before..].to_vec();
        let had_outcome = |id| before.iter().any(|stored| stored.operation.id == id && stored.has_outcome());
        let only_replayed = || !reached.is_empty() && reached.iter().all(|operation| had_outcome(operation.id));
        if recovery.is_none() && faults().is_empty() && only_replayed() {
            return Some(End::Replayed);
        }

        // The client tries again soon, while a late request is still on its way.
        let (shortest, longest) = case.leases();
        sleep(shortest / 30).await;
        let is_unfinished = async || !case.records().await.iter().all(Stored::has_outcome);
        if self.program.recovery.is_none() && is_alive() && is_unfinished().await {
            self.attend(self.call()).await;
        }
        if is_unfinished().await {
            let stays_down = faults().iter().any(|fault| matches!(fault, FaultKind::Outage | FaultKind::OutageAfter));
            let undo_after = case.state.lock().calls.iter().filter_map(|call| call.settings.undo_after).max();
            sleep(longest + undo_after.filter(|_| stays_down).unwrap_or_default()).await;
        }
        let is_stuck = !is_first && faults().is_empty() && case.records().await.iter().any(Stored::waits_for_person);
        is_stuck.then_some(End::LeftToPerson)
    }

    /// Polls `work` and any duplicate of the call, until all have ended or the process has.
    async fn attend(&self, work: impl Future<Output = ()>) {
        let (case, mut running) = (self.case, VecDeque::<LocalFuture<'_, ()>>::from([Box::pin(work) as _]));
        let is_alive = || case.state.lock().is_alive;
        // A fault between two calls has no call to drop or to duplicate.
        let mut handled = case.state.lock().faults.len();
        let attending = poll_fn(move |cx| {
            case.waker.register(cx.waker());
            if !is_alive() {
                return Poll::Ready(());
            }
            let faults = case.state.lock().faults[handled..].to_vec();
            handled += faults.len();
            for fault in faults {
                match fault {
                    FaultKind::Cancel | FaultKind::CancelAfter => drop(running.pop_front()),
                    FaultKind::Duplicate => running.push_back(Box::pin(self.call_in_other_process())),
                    _ => {}
                }
            }
            let polled = AssertUnwindSafe(|| running.retain_mut(|work| work.as_mut().poll(cx).is_pending()));
            match catch_unwind(polled) {
                Err(panic) if is_alive() => case.fail(panicked("The call panicked", &*panic, "mend that panic.")),
                Ok(()) if !running.is_empty() => return Poll::Pending,
                _ => {}
            }
            Poll::Ready(())
        });
        attending.await;
    }

    /// With a registry of its own, the call passes no bulkhead or limit of the first process.
    async fn call_in_other_process(&self) {
        let registry = (self.program.registry)().build().expect("these settings were valid for the first process");
        registry.scope(self.call()).await;
    }

    async fn call(&self) {
        let (case, number) = (self.case, self.calls_made.replace(self.calls_made.get() + 1) + 1);
        case.tell(move || format!("call {number} begins"));
        let limit = async {
            sleep(CALL_LIMIT).await;
            sleep(case.leases().1 * 50).await;
        };
        match unless(limit, (self.program.call)(self.effects())).await {
            // Code that caught the crash's unwinding has answered nobody.
            Some(_) if !case.state.lock().is_alive => {}
            Some(result) => {
                case.tell(move || format!("call {number} returns "));
                self.results.borrow_mut().push((case.state.lock().story.len() - 1, result));
            }
            None => case.fail(Violation::new(
                format!("Call {number} has not ended after an hour"),
                "find what the body waits for, and bound that wait with `#[timeout]`.",
            )),
        }
    }

    async fn recover(&self, recovery: impl Fn(Effects) -> Recovery) {
        self.case.tell(|| "the recovery starts".to_owned());
        let finished = async {
            while self.case.records().await.iter().any(Stored::needs_recovery) {
                sleep(RECOVERY_POLL).await;
            }
        };
        if unless(sleep(RECOVERY_LIMIT), unless(finished, recovery(self.effects()).run())).await.is_none() {
            self.case.fail(Violation::new(
                "The recovery has not finished the operation in three hours",
                "give the function a `keep_input` with all that makes its scope, key and fingerprint, and have the \
                 recovery call the function with that.",
            ));
        }
    }
}

impl<T: Debug, E: Debug> CaseRunner<'_, '_, T, E> {
    /// Results are formatted only here, because an error's backtrace is slow to print.
    pub(super) fn story(&self) -> Vec<String> {
        let lines = &self.case.state.lock().story;
        let mut story: Vec<_> =
            lines.iter().map(|(time, line)| format!("{:>5}s  {}", time.as_secs(), line())).collect();
        for (line, result) in &*self.results.borrow() {
            story[*line] += &result.as_ref().map_or_else(|error| brief("Err", error), |value| brief("Ok", value));
        }
        story
    }
}

fn brief(variant: &str, value: &dyn Debug) -> String {
    format!("{variant}({:.200})", format!("{value:?}").lines().next().unwrap_or_default())
}

pub(super) fn panicked(what: &str, panic: &(dyn Any + Send), remedy: &'static str) -> Violation {
    let message = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref::<&str>().copied());
    Violation::new(format!("{what}: {}", message.unwrap_or("it gave no message")), remedy)
}

/// The output of `work`, or `None` if `stop` ends first.
pub(super) async fn unless<F: Future>(stop: impl Future, work: F) -> Option<F::Output> {
    let (mut stop, mut work) = (pin!(stop), pin!(work));
    poll_fn(|cx| match work.as_mut().poll(cx) {
        Poll::Ready(output) => Poll::Ready(Some(output)),
        Poll::Pending => stop.as_mut().poll(cx).map(|_| None),
    })
    .await
}
