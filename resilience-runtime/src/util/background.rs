//! Work that outlives its caller.

use std::future::pending;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle};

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
