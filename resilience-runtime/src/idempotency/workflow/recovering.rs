//! Ties a recovery's call to the operation that it is for.
//!
//! Kept input is what `Serialize` wrote. If that redacted the scope, the call would be a new operation,
//! and would repeat the effect under other derived keys.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::backend::key_store::RecordId;

tokio::task_local! {
    static TARGET: Option<Arc<Target>>;
}

struct Target {
    name: &'static str,
    id: RecordId,
    /// From then on the body runs, and may call its own function with other keys.
    was_reached: AtomicBool,
}

/// In `call`, the function `name` takes no other operation before `id`.
pub(super) fn only_for<F: Future>(name: &'static str, id: RecordId, call: F) -> impl Future<Output = F::Output> {
    TARGET.scope(Some(Arc::new(Target { name, id, was_reached: AtomicBool::new(false) })), call)
}

/// For a call that moves to a task of its own.
pub(crate) fn inherit<F: Future>(call: F) -> impl Future<Output = F::Output> {
    TARGET.scope(TARGET.try_with(Clone::clone).ok().flatten(), call)
}

pub(crate) fn admits(name: &str, id: RecordId) -> bool {
    let admits = |target: &Target| target.was_reached.fetch_or(target.id == id, Relaxed) || target.id == id;
    TARGET.try_with(|target| target.as_deref().filter(|target| target.name == name).is_none_or(admits)).unwrap_or(true)
}
