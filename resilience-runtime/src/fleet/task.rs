//! The task that makes one key's requests, one at a time. It runs only while its key has something to say or to ask.
//!
//! No call ever does I/O. It leaves what it needs with its policy, and wakes this task.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::task::Poll;
use std::time::Duration;

use tokio::time::{sleep, timeout, timeout_at};

use super::backend::Request;
use super::clock::FleetClock;
use super::connection::Connection;
use super::key::{Contact, SharedKey};
use crate::util::clock::Timestamp;

const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(250);
const PAUSE_WHILE_REJOINING: Duration = Duration::from_millis(25);

/// While the heartbeat gets no answer, other keys try only this often. In a cluster, their nodes may be up.
const PAUSE_WHILE_ALL_IS_LOST: Duration = Duration::from_secs(2);

/// A key that was answered this recently does not go by the heartbeat.
const RECENT: Duration = Duration::from_secs(1);

/// A timer that rings this late shows that the process itself stood still.
const STANDSTILL: Duration = Duration::from_millis(500);

/// State that a fleet has a key for.
pub(crate) trait Shared: Send + Sync + 'static {
    type Request: Request;

    /// The heartbeat goes first, and the other keys go by it.
    const IS_HEARTBEAT: bool = false;

    fn key(&self) -> &Arc<SharedKey>;

    fn next(self: &Arc<Self>, contact: Contact, now: Timestamp) -> Next<Self::Request>;

    fn answered(self: &Arc<Self>, request: Self::Request, reply: <Self::Request as Request>::Reply, clock: FleetClock);

    /// The request may or may not have run.
    fn failed(&self, _request: Self::Request) {}

    /// Lets go of the calls that wait for an answer. They look again, and may find the key alone.
    fn stop_waiting(self: &Arc<Self>);
}

pub(crate) enum Next<R> {
    Send(R),
    /// Until this time, or until it is woken. `NEVER` ends the task.
    Sleep(Timestamp),
}

/// Has the task look at `shared` again. It may call back at once, so the caller must hold no lock of `shared`.
pub(super) fn wake<S: Shared>(shared: &Arc<S>) {
    let key = shared.key();
    if key.wake() {
        match key.connection.backend.runtime() {
            Some(runtime) => {
                runtime.spawn(Task { shared: Arc::downgrade(shared), key: Arc::clone(key), has_ended: false }.run());
            }
            None => key.stop(),
        }
    }
}

struct Task<S: Shared> {
    /// Weak, so that the task ends with its registry, and keeps no `per` value from being evicted.
    shared: Weak<S>,
    key: Arc<SharedKey>,
    has_ended: bool,
}

impl<S: Shared> Task<S> {
    async fn run(mut self) {
        let mut is_reached = self.key.connection.is_reached.subscribe();
        if !S::IS_HEARTBEAT {
            // It tells how many members there are, and what settings they have.
            let _ = is_reached.wait_for(Option::is_some).await;
        }
        while let Some(shared) = self.shared.upgrade() {
            let now = Timestamp::now();
            let all_is_lost = !S::IS_HEARTBEAT && *is_reached.borrow() == Some(false);
            if all_is_lost && !self.key.is_alone() && now.since(self.key.answered_at()) > RECENT {
                drop(shared);
                self.lose();
                self.pause_after_failure().await;
                continue;
            }
            let request = match shared.next(self.key.begin_round(), now) {
                Next::Send(request) => request,
                Next::Sleep(Timestamp::NEVER) if self.key.try_stop() => break,
                Next::Sleep(Timestamp::NEVER) => continue,
                Next::Sleep(until) => {
                    drop(shared);
                    let _ = timeout_at(until.instant(), self.key.woken.notified()).await;
                    continue;
                }
            };
            drop(shared);
            let is_answered = self.exchange(request).await;
            if !self.key.is_alone() {
                // A backend that answers at once must not keep the calls that it answered from running.
                tokio::task::yield_now().await;
            } else if is_answered {
                sleep(PAUSE_WHILE_REJOINING).await;
            } else {
                self.pause_after_failure().await;
            }
        }
        self.has_ended = true;
    }

    async fn pause_after_failure(&self) {
        sleep(PAUSE_AFTER_FAILURE).await;
        if !S::IS_HEARTBEAT {
            let mut is_reached = self.key.connection.is_reached.subscribe();
            let _ = timeout(PAUSE_WHILE_ALL_IS_LOST, is_reached.wait_for(|it| *it == Some(true))).await;
        }
    }

    /// An answer that is late still counts, though no call waits for it.
    async fn exchange(&self, request: S::Request) -> bool {
        let (connection, sent) = (&self.key.connection, Timestamp::now());
        connection.count_request();
        let (answer, stood_still) = {
            let mut answer = pin!(request.send(&*connection.backend, &self.key.name));
            let (in_time, stood_still) = within_timeout(connection, sent, answer.as_mut()).await;
            if let Some(answer) = in_time {
                (answer, stood_still)
            } else {
                connection.note_error(format!("no answer came within {:?}", connection.backend.timeout()));
                self.lose();
                (answer.await, false)
            }
        };
        let Some(shared) = self.shared.upgrade() else { return true };
        match answer {
            Ok((read, reply)) => {
                let received = Timestamp::now();
                self.key.note_answer(received);
                shared.answered(request, reply, FleetClock { sent, received, read });
                true
            }
            Err(error) => {
                shared.failed(request);
                // Otherwise it is the client's own timeout, and the next request will tell.
                if !stood_still {
                    connection.note_error(error);
                    self.lose();
                }
                false
            }
        }
    }

    fn lose(&self) {
        self.key.lose(Timestamp::now());
        self.shared.upgrade().inspect(Shared::stop_waiting);
    }
}

/// With its runtime. Calls on another one then start a new task.
impl<S: Shared> Drop for Task<S> {
    fn drop(&mut self) {
        if !self.has_ended {
            self.key.stop();
            self.shared.upgrade().inspect(Shared::stop_waiting);
        }
    }
}

/// Counts only the time in which this process runs, so that one that was frozen or starved does not blame the fleet and
/// spend a share of its own. Also tells whether it stood still.
///
/// Just after another request has timed out, this one gets a tenth of the time, as one call may need several keys in turn.
async fn within_timeout<F: Future>(
    connection: &Connection,
    sent: Timestamp,
    mut future: Pin<&mut F>,
) -> (Option<F::Output>, bool) {
    let limit = connection.backend.timeout();
    let (step, mut left, mut stood_still) = (limit / 10, limit, false);
    loop {
        let (began, step) = (Timestamp::now(), step.min(left));
        let output = timeout(step, future.as_mut()).await.ok();
        let took = Timestamp::now().since(began);
        stood_still |= took > step + STANDSTILL;
        if output.is_some() {
            return (output, stood_still);
        }
        left = left.saturating_sub(took.min(2 * step));
        if left.is_zero() {
            connection.timed_out_at.store(Timestamp::now().0, Relaxed);
        }
        if Timestamp(connection.timed_out_at.load(Relaxed)) + limit >= sent && took <= 2 * step || left.is_zero() {
            break;
        }
    }
    // The connection's task may have the answer, and not have run yet.
    tokio::task::yield_now().await;
    match poll_fn(|cx| Poll::Ready(future.as_mut().poll(cx))).await {
        Poll::Ready(output) => (Some(output), stood_still),
        Poll::Pending => (None, stood_still),
    }
}
