//! `detach`: a call that runs in a task of its own, and outlives its caller once its body has begun.
//!
//! The task starts with the call, and not when the caller leaves. So the body sees the same task-locals,
//! which are none, whether or not its client disconnects.

use std::future::{pending, poll_fn};
use std::panic::resume_unwind;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Poll;

use tokio::sync::oneshot;
use tokio::task::JoinError;
use tracing::Instrument;
use tracing::instrument::WithSubscriber;

use crate::context::{self, with_priority};
use crate::idempotency::protocol::request::RecoveryTarget;
use crate::pipeline::Policies;
use crate::registry::Registry;
use crate::util::background::finish_if_dropped;

/// Whether any attempt's body has begun.
#[derive(Clone, Debug, Default)]
pub struct Began(Arc<AtomicBool>);

impl Began {
    /// The body's first statement.
    pub fn mark(&self) {
        self.0.store(true, Relaxed);
    }
}

/// Runs the call that `start` makes. The caller's deadline ends the caller's wait, and not the call.
///
/// # Cancellation
/// If a body has begun, the call goes on in the background. Otherwise it is dropped.
pub fn detach<F>(policies: Policies, start: impl FnOnce(Policies, Began) -> F) -> impl Future<Output = F::Output>
where
    F: Future<Output: Send> + Send + 'static,
{
    let (began, policy) = (Began::default(), policies.idempotent.clone());
    let (mut caller, waiting) = oneshot::channel::<()>();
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
    let task = tokio::spawn(task.in_current_span().with_current_subscriber());
    let task = finish_if_dropped(task, move |task| policy.as_ref().map_or((), |policy| policy.spawn(task)));
    async move {
        // Dropping this receiver tells the task that the caller has left.
        let _waiting = waiting;
        match task.await.map_err(JoinError::try_into_panic) {
            Ok(Some(output)) => output,
            Err(Ok(panic)) => resume_unwind(panic),
            // The runtime is shutting down, and drops this call next.
            Ok(None) | Err(Err(_)) => pending().await,
        }
    }
}
