//! A task on the stores' thread that another thread can also poll.
//!
//! Waking a thread can take as long as a round trip on loopback. So a caller whose write is the only one sends it
//! from its own thread. The task's waker is the one registered, so the answer is read whatever becomes of the caller.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, OnceLock, Weak};
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::task::coop::unconstrained;

type Work = Pin<Box<dyn Future<Output = ()> + Send>>;

pub(super) struct SharedTask {
    runtime: Handle,
    /// `None` once it has ended or panicked.
    work: Mutex<Option<Work>>,
    waker: OnceLock<Waker>,
}

impl SharedTask {
    pub(super) fn spawn<F: Future<Output = ()> + Send + 'static>(runtime: &Handle, work: impl FnOnce(Weak<Self>) -> F) {
        let task = Arc::new_cyclic(|task| Self {
            runtime: runtime.clone(),
            work: Mutex::new(Some(Box::pin(work(task.clone())))),
            waker: OnceLock::new(),
        });
        runtime.spawn(poll_fn(move |cx| poll(&mut task.work.lock(), task.waker.get_or_init(|| cx.waker().clone()))));
    }

    pub(super) fn wake(&self) {
        self.waker.get().inspect(|waker| waker.wake_by_ref());
    }

    /// Wakes it instead if it is being polled.
    pub(super) fn poll_here(&self) {
        let (Some(mut work), Some(waker)) = (self.work.try_lock(), self.waker.get()) else { return self.wake() };
        let _entered = self.runtime.enter();
        // The caller's task may have spent its budget.
        let mut polling = unconstrained(poll_fn(|_| poll(&mut work, waker)));
        if Pin::new(&mut polling).poll(&mut Context::from_waker(waker)).is_ready() {
            self.wake();
        }
    }
}

fn poll(slot: &mut Option<Work>, waker: &Waker) -> Poll<()> {
    let Some(mut work) = slot.take() else { return Poll::Ready(()) };
    let progress = work.as_mut().poll(&mut Context::from_waker(waker));
    *slot = progress.is_pending().then_some(work);
    progress
}

impl fmt::Debug for SharedTask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedTask").finish_non_exhaustive()
    }
}
