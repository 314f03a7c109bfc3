//! Work that goes on after its caller has left.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::runtime::Handle;
use tokio::sync::watch;
use tracing::Instrument;

/// With this many jobs unfinished, a function takes no new claims. No job is ever dropped.
const MAX_JOBS: usize = 10_000;

/// Each job holds a receiver, so the channel counts them, and closes when the last one ends.
#[derive(Debug, Default)]
pub(crate) struct BackgroundJobs(watch::Sender<()>);

impl BackgroundJobs {
    pub(crate) fn is_full(&self) -> bool {
        self.len() >= MAX_JOBS
    }

    pub(crate) fn len(&self) -> usize {
        self.0.receiver_count()
    }

    pub(crate) async fn emptied(&self) {
        self.0.closed().await;
    }

    /// Outside a runtime the work is dropped, as it would be in a crash.
    pub(crate) fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        let Ok(runtime) = Handle::try_current() else { return };
        let counted = self.0.subscribe();
        let job = async move {
            work.await;
            drop(counted);
        };
        runtime.spawn(job.in_current_span());
    }

    /// Work that runs while it is awaited, and goes on in the background if it is dropped.
    pub(super) fn job(&self, work: impl Future<Output = ()> + Send + 'static) -> Job<'_> {
        Job { background: self, work: Some(Box::pin(work)) }
    }
}

pub(super) struct Job<'a> {
    background: &'a BackgroundJobs,
    work: Option<Pin<Box<dyn Future<Output = ()> + Send>>>,
}

impl Future for Job<'_> {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        // Taken for the poll, so that work that panics is not handed on.
        if let Some(mut work) = self.work.take() {
            let progress = work.as_mut().poll(cx);
            self.work = progress.is_pending().then_some(work);
            ready!(progress);
        }
        Poll::Ready(())
    }
}

impl Drop for Job<'_> {
    fn drop(&mut self) {
        if let Some(work) = self.work.take() {
            self.background.spawn(work);
        }
    }
}
