//! Where a crash sweep takes over. While a thread has a sandbox, every policy on it uses the sandbox's store.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::options::LeaseSettings;
use crate::backend::key_store::{RecordId, Store};

/// Stays false in production, which then never looks at the thread's state.
static EVER_ENTERED: AtomicBool = AtomicBool::new(false);

thread_local! {
    static ENTERED: RefCell<Option<Arc<dyn Sandbox>>> = const { RefCell::new(None) };
}

pub(crate) trait Sandbox: Send + Sync {
    /// The store that stands in for every policy's own.
    fn store(self: Arc<Self>) -> Store;

    /// A call is about to claim or replay an operation.
    fn note_call(&self, operation: OperationInfo);

    /// A call was refused, because it would have begun a transaction in the user's database.
    #[cfg_attr(not(feature = "sql"), allow(dead_code, reason = "nothing has SQL"))]
    fn note_transaction(&self);
}

/// What a sweep cannot read from an operation's record.
#[derive(Clone, Copy, Debug)]
pub(crate) struct OperationInfo {
    pub(crate) id: RecordId,
    pub(crate) reruns: bool,
    pub(crate) reconciles: bool,
    pub(crate) settings: LeaseSettings,
}

#[inline]
pub(crate) fn current() -> Option<Arc<dyn Sandbox>> {
    if !EVER_ENTERED.load(Relaxed) {
        return None;
    }
    ENTERED.try_with(|entered| entered.borrow().clone()).ok().flatten()
}

/// Puts this thread in `sandbox`, until the guard is dropped. The thread must not be in another.
pub(crate) fn enter(sandbox: Arc<dyn Sandbox>) -> SandboxGuard {
    EVER_ENTERED.store(true, Relaxed);
    ENTERED.set(Some(sandbox));
    SandboxGuard(PhantomData)
}

pub(crate) struct SandboxGuard(PhantomData<*const ()>);

impl Drop for SandboxGuard {
    fn drop(&mut self) {
        let _ = ENTERED.try_with(RefCell::take);
    }
}
