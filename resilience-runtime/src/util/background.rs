//! Work that outlives its caller.

use std::future::pending;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};

use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle};
use tokio::task::coop::unconstrained;

/// The runtime on the library's own thread, which starts at the first call.
///
/// A caller's runtime can end, or sit idle between two `block_on`s. Its tasks then stop, and so do the sockets that it
/// opened. So what several callers share runs here.
pub(crate) fn runtime() -> io::Result<Handle> {
    static STARTED: Mutex<Option<Handle>> = Mutex::new(None);
    let mut started = STARTED.lock();
    if let Some(handle) = &*started {
        return Ok(handle.clone());
    }
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    std::thread::Builder::new().name("resilience".to_owned()).spawn(move || runtime.block_on(pending::<()>()))?;
    Ok(started.insert(handle).clone())
}

/// Runs `work` on `runtime`, or else on the current one. With neither, the work is dropped, as it would be in a crash.
pub(crate) fn spawn(runtime: Option<&Handle>, work: impl Future<Output: Send> + Send + 'static) {
    if let Some(runtime) = runtime.cloned().or_else(|| Handle::try_current().ok()) {
        runtime.spawn(work);
    }
}

/// Polls `work` once on this thread, and spawns it on `runtime` when it is first woken. So the runtime's thread sleeps
/// until there is something for it to do.
pub(crate) fn start_here(runtime: &Handle, work: impl Future<Output = ()> + Send + 'static) {
    let task = Arc::new(SpawnOnWake { runtime: runtime.clone(), work: Mutex::new(None), was_woken: false.into() });
    let (_entered, mut work, waker) = (runtime.enter(), Box::pin(work), Waker::from(Arc::clone(&task)));
    // The caller's task may have spent its budget.
    if Pin::new(&mut unconstrained(&mut work)).poll(&mut Context::from_waker(&waker)).is_pending() {
        *task.work.lock() = Some(work);
        if task.was_woken.load(SeqCst) {
            task.wake();
        }
    }
}

struct SpawnOnWake<F> {
    runtime: Handle,
    /// `None` during the first poll, and once it is spawned.
    work: Mutex<Option<Pin<Box<F>>>>,
    was_woken: AtomicBool,
}

impl<F: Future<Output = ()> + Send + 'static> Wake for SpawnOnWake<F> {
    fn wake(self: Arc<Self>) {
        self.was_woken.store(true, SeqCst);
        let work = self.work.lock().take();
        drop(work.map(|work| self.runtime.spawn(work)));
    }
}

/// Runs `work` while the result is awaited. If that is dropped, `hand_over` gets the rest of the work, to spawn it.
pub(crate) fn finish_if_dropped<F: Future>(
    work: F,
    hand_over: impl Fn(Pin<Box<F>>) + Unpin,
) -> impl Future<Output = F::Output> + Unpin {
    FinishIfDropped { work: Some(Box::pin(work)), hand_over }
}

struct FinishIfDropped<F, H: Fn(Pin<Box<F>>)> {
    work: Option<Pin<Box<F>>>,
    hand_over: H,
}

impl<F: Future, H: Fn(Pin<Box<F>>) + Unpin> Future for FinishIfDropped<F, H> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        // The work is taken out for the poll, so that it is not handed over after a panic.
        let mut work = self.work.take().expect("a future is not polled once it is ready");
        let progress = work.as_mut().poll(cx);
        self.work = progress.is_pending().then_some(work);
        progress
    }
}

impl<F, H: Fn(Pin<Box<F>>)> Drop for FinishIfDropped<F, H> {
    fn drop(&mut self) {
        if let Some(work) = self.work.take() {
            (self.hand_over)(work);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn work_that_starts_here_is_spawned_by_its_first_wake() {
        let runtime = Handle::current();
        let ((reply, replied), (done, is_done)) = (oneshot::channel(), oneshot::channel());
        start_here(&runtime, async { done.send(replied.await).unwrap() });
        assert_eq!(runtime.metrics().num_alive_tasks(), 0);
        reply.send(7).unwrap();
        assert_eq!(is_done.await, Ok(Ok(7)));

        let (done, is_done) = oneshot::channel();
        let mut polls = 0;
        let wakes_itself = poll_fn(move |cx| {
            cx.waker().wake_by_ref();
            polls += 1;
            if polls == 1 { Poll::Pending } else { Poll::Ready(polls) }
        });
        start_here(&runtime, async { done.send(wakes_itself.await).unwrap() });
        assert_eq!(is_done.await, Ok(2));
    }
}
