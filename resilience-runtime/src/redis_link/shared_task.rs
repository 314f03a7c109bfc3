//! Work on a connection that runs once at a time, with pauses, for all who wait for it.
//!
//! It is a task of its own, so that a caller who leaves does not make the next one start again.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::watch;
use tokio::time::sleep;

use super::failure::DialError;
use crate::util::background;
use crate::util::backoff::Backoff;
use crate::util::clock::Timestamp;

/// From the start of one run to the start of the next.
const PAUSES: Backoff = Backoff { first: Duration::from_millis(25), longest: Duration::from_secs(1) };

#[derive(Debug)]
pub(super) struct SharedTask<T>(Mutex<State<T>>);

#[derive(Debug)]
struct State<T> {
    latest: Option<Run<T>>,
    schedule: Schedule,
}

/// Holds `None` while it runs.
#[derive(Clone, Debug)]
pub(super) struct Run<T>(watch::Receiver<Option<Result<T, DialError>>>);

impl<T: Clone + Send + Sync + 'static> SharedTask<T> {
    pub(super) fn new() -> Self {
        Self(Mutex::new(State { latest: None, schedule: Schedule { latest: Timestamp::MIN, in_a_row: 0 } }))
    }

    /// What the latest run gave, if it has succeeded.
    pub(super) fn latest(&self) -> Option<T> {
        self.0.lock().latest.as_ref()?.0.borrow().as_ref()?.as_ref().ok().cloned()
    }

    /// The run that is under way or whose result `is_good`, or else a new one.
    pub(super) fn join_or_start<F>(&self, is_good: impl FnOnce(&T) -> bool, work: impl FnOnce() -> F) -> Run<T>
    where
        F: Future<Output = Result<T, DialError>> + Send + 'static,
    {
        let mut state = self.0.lock();
        let current = state.latest.as_ref().filter(|Run(run)| match &*run.borrow() {
            Some(result) => result.as_ref().is_ok_and(is_good),
            // Its task is gone if its runtime has ended.
            None => run.has_changed().is_ok(),
        });
        if let Some(run) = current {
            return run.clone();
        }
        let (result, run) = watch::channel(None);
        let (now, work) = (Timestamp::now(), Box::pin(work()));
        let pause = state.schedule.next(now).since(now);
        background::spawn(runtime_for_sockets().as_ref(), async move {
            if !pause.is_zero() {
                sleep(pause).await;
            }
            result.send_replace(Some(work.await));
        });
        state.latest.insert(Run(run)).clone()
    }

    pub(super) fn forget(&self) {
        self.0.lock().latest = None;
    }
}

impl<T: Clone> Run<T> {
    pub(super) async fn result(mut self) -> Result<T, DialError> {
        let ended = self.0.wait_for(Option::is_some).await;
        ended.ok().and_then(|result| result.clone()).unwrap_or_else(|| Err(DialError::pending()))
    }
}

/// A socket is served by the runtime that opened it. One with worker threads does that for as long as it lives. Any
/// other sits idle between two `block_on`s, while another runtime may be using the socket, so ours stands in for it.
fn runtime_for_sockets() -> Option<Handle> {
    let current = Handle::try_current().ok().filter(|current| current.runtime_flavor() == RuntimeFlavor::MultiThread);
    current.or_else(|| background::runtime().ok())
}

/// Spaces all runs and not only failed ones, as a server may accept each connection and then drop it.
#[derive(Debug)]
struct Schedule {
    latest: Timestamp,
    in_a_row: u32,
}

impl Schedule {
    /// When a run that is wanted `now` starts.
    fn next(&mut self, now: Timestamp) -> Timestamp {
        let was_quiet = now.since(self.latest) > 2 * PAUSES.longest;
        self.in_a_row = if was_quiet { 0 } else { self.in_a_row.saturating_add(1) };
        self.latest = now.max(self.latest + PAUSES.jittered(self.in_a_row));
        self.latest
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dials_back_off_to_about_one_a_second_and_start_afresh_after_a_quiet_time() {
        let (mut schedule, start) = (Schedule { latest: Timestamp::MIN, in_a_row: 0 }, Timestamp(1 << 40));
        assert_eq!(schedule.next(start), start);
        let (mut now, mut dials) = (start, 0);
        while now.since(start) < Duration::from_secs(100) {
            let next = schedule.next(now);
            assert!(next.since(now) <= Duration::from_secs(1));
            (now, dials) = (next, dials + 1);
        }
        assert!((100..=206).contains(&dials), "{dials}");

        now = now + Duration::from_secs(3);
        assert_eq!(schedule.next(now), now);
        assert!(schedule.next(now).since(now) <= PAUSES.first);
    }
}
