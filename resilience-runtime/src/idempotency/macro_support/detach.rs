//! `detach`: a call that runs in a task of its own, and outlives its caller once its body has begun.
//!
//! The task starts with the call, and not when the caller leaves. So the body sees the same task-locals,
//! which are none, whether or not its client disconnects.

use std::future::poll_fn;
use std::panic::resume_unwind;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tracing::Instrument;
use tracing::instrument::WithSubscriber;

use crate::context::{self, with_priority};
use crate::idempotency::policy::Idempotent;
use crate::idempotency::protocol::request::RecoveryTarget;
use crate::pipeline::Policies;
use crate::registry::Registry;

/// Whether any attempt's body has begun.
#[derive(Clone, Debug, Default)]
pub struct Began(Arc<AtomicBool>);

impl Began {
    /// The body's first statement.
    pub fn mark(&self) {
        self.0.store(true, Relaxed);
    }
}

/// The future of [`detach`].
pub struct Detached<T: Send + 'static> {
    /// Its output is `None` only if the caller has left.
    task: Option<JoinHandle<Option<T>>>,
    /// Dropping this tells the task that the caller has left.
    _waiting: oneshot::Receiver<()>,
    policy: Option<Idempotent>,
}

/// Runs the call that `start` makes. The caller's deadline ends the caller's wait, and not the call.
///
/// # Cancellation
/// If a body has begun, the call goes on in the background. Otherwise it is dropped.
pub fn detach<F>(policies: Policies, start: impl FnOnce(Policies, Began) -> F) -> Detached<F::Output>
where
    F: Future<Output: Send> + Send + 'static,
{
    let (began, policy) = (Began::default(), policies.idempotent.clone());
    let (mut caller, waiting) = oneshot::channel();
    let call = Box::pin(start(policies, began.clone()));
    #[cfg(feature = "http-server")]
    let call = crate::idempotency::replay_mark::inherit(call);
    let call = Registry::current().scope(with_priority(context::priority(), RecoveryTarget::inherit(call)));
    let task = async move {
        let mut call = pin!(call);
        // Decided between two polls, so that no body can begin in the meantime.
        poll_fn(|cx| {
            if !began.0.load(Relaxed) && caller.poll_closed(cx).is_ready() {
                return Poll::Ready(None);
            }
            call.as_mut().poll(cx).map(Some)
        })
        .await
    };
    Detached { task: Some(tokio::spawn(task.in_current_span().with_current_subscriber())), _waiting: waiting, policy }
}

impl<T: Send> Future for Detached<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        let Some(task) = &mut self.task else { return Poll::Pending };
        let ended = ready!(Pin::new(task).poll(cx));
        self.task = None;
        match ended.map_err(tokio::task::JoinError::try_into_panic) {
            Ok(Some(output)) => Poll::Ready(output),
            Err(Ok(panic)) => resume_unwind(panic),
            // The runtime is shutting down, and drops this call next.
            Ok(None) | Err(Err(_)) => Poll::Pending,
        }
    }
}

impl<T: Send> Drop for Detached<T> {
    fn drop(&mut self) {
        if let (Some(task), Some(policy)) = (self.task.take(), &self.policy) {
            policy.0.background.spawn(async move { drop(task.await) });
        }
    }
}
