//! One tokio timer for all the deadlines that a thread waits on.
//!
//! Setting a timer takes a lock that all workers share, and almost no deadline is ever reached. So
//! each thread keeps one timer, no later than any of its calls' deadlines. With one limit, later calls
//! have later deadlines, and leave it as it is. When it fires, the calls that are still there set
//! timers of their own.

use std::cell::RefCell;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};

use tokio::runtime::{Handle, Id};
use tokio::time::{Sleep, sleep_until};

use super::poll_sleep;
use super::slab::{Registration, WakerSlab};
use crate::util::clock::Timestamp;

/// With more calls waiting on one thread, the others set their own timers.
const SLOTS: u16 = 1024;

thread_local! {
    static TIMER: RefCell<Option<SharedTimer>> = const { RefCell::new(None) };
}

struct SharedTimer {
    runtime: Id,
    slab: Arc<WakerSlab>,
    cursor: u16,
    sleep: Pin<Box<Sleep>>,
    /// The round and the time that `sleep` is set for.
    set_for: Option<(u32, Timestamp)>,
}

/// A slot in a round that ends by `deadline`.
#[inline]
pub(super) fn join(deadline: Timestamp) -> Option<Registration> {
    let runtime = Handle::try_current().ok()?.id();
    let joined = TIMER.try_with(|timer| {
        let mut timer = timer.try_borrow_mut().ok()?;
        // A thread can move on to another runtime, and leave the old one with nobody to drive it.
        let timer = match &mut *timer {
            Some(timer) if timer.runtime == runtime => timer,
            other => other.insert(SharedTimer::new(runtime, deadline)),
        };
        let round = timer.slab.round();
        if timer.set_for.is_none_or(|(set_in, at)| set_in != round || at > deadline) {
            timer.set(round, deadline);
        }
        timer.slab.take_slot(&mut timer.cursor, round)
    });
    joined.ok().flatten()
}

impl SharedTimer {
    #[cold]
    fn new(runtime: Id, at: Timestamp) -> Self {
        Self {
            runtime,
            slab: WakerSlab::new(SLOTS),
            cursor: 0,
            sleep: Box::pin(sleep_until(at.instant())),
            set_for: None,
        }
    }

    #[cold]
    fn set(&mut self, round: u32, at: Timestamp) {
        self.set_for = Some((round, at));
        self.sleep.as_mut().reset(at.instant());
        let waker = Waker::from(Arc::clone(&self.slab));
        if poll_sleep(self.sleep.as_mut(), &mut Context::from_waker(&waker)).is_ready() {
            waker.wake();
        }
    }
}

/// The calls may have moved to other threads, and must not be left without a timer.
impl Drop for SharedTimer {
    fn drop(&mut self) {
        self.slab.wake_by_ref();
    }
}
