//! Tells a middleware that its handler's response is a replay, where the response's type has no room to say so.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

tokio::task_local! {
    static IS_REPLAY: Option<Arc<AtomicBool>>;
}

/// Runs `work`, and tells what was last [`set`] in it.
pub(crate) async fn watch<F: Future>(work: F) -> (F::Output, bool) {
    let is_replay = Arc::new(AtomicBool::new(false));
    let output = IS_REPLAY.scope(Some(Arc::clone(&is_replay)), work).await;
    (output, is_replay.load(Relaxed))
}

pub(crate) fn set(is_replay: bool) {
    // Without the middleware nobody asks.
    let _ = IS_REPLAY.try_with(|mark| mark.as_ref().map(|mark| mark.store(is_replay, Relaxed)));
}

/// For a call that moves to a task of its own.
pub(super) fn inherit<F: Future>(call: F) -> impl Future<Output = F::Output> {
    IS_REPLAY.scope(IS_REPLAY.try_with(Clone::clone).ok().flatten(), call)
}
