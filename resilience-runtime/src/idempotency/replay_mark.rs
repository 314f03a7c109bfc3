//! Tells a middleware that its handler's response is a replay, where the response's type has no room to say so.
//!
//! Nothing tells a handler from a function that it calls, so this goes by the request's key. The response is a replay if
//! there were calls under that key, and each of them replayed.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

tokio::task_local! {
    static WATCHED: Option<Arc<KeyCalls>>;
}

#[derive(Default)]
struct KeyCalls {
    key: String,
    calls: AtomicUsize,
    replays: AtomicUsize,
}

/// Runs `work`, and tells whether it only replayed under `key`. `None` if it made no call under that key.
pub(crate) async fn watch<F: Future>(key: String, work: F) -> (F::Output, Option<bool>) {
    let watched = Arc::new(KeyCalls { key, ..KeyCalls::default() });
    let output = WATCHED.scope(Some(Arc::clone(&watched)), work).await;
    let calls = watched.calls.load(Relaxed);
    (output, (calls > 0).then(|| watched.replays.load(Relaxed) == calls))
}

pub(super) fn count_call(key: &[String]) {
    count(key, |watched| &watched.calls);
}

pub(super) fn count_replay(key: &[String]) {
    count(key, |watched| &watched.replays);
}

fn count(key: &[String], counter: fn(&KeyCalls) -> &AtomicUsize) {
    // Without the middleware nobody asks.
    let _ = WATCHED.try_with(|watched| {
        let watched = watched.as_deref().filter(|watched| key.contains(&watched.key));
        watched.map(|watched| counter(watched).fetch_add(1, Relaxed))
    });
}

/// For a call that moves to a task of its own.
pub(super) fn inherit<F: Future>(call: F) -> impl Future<Output = F::Output> {
    WATCHED.scope(WATCHED.try_with(Clone::clone).ok().flatten(), call)
}
