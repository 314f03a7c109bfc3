//! A key store whose writes can be made to hang, so that the process ends just before one.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use resilience::store::{Entry, KeyStore, RecordId, StoreError, Swap, Version, Write};
use tokio::sync::Notify;

#[derive(Default)]
pub(crate) struct Stall {
    has_begun: AtomicBool,
    pub(crate) hung: Notify,
}

impl Stall {
    pub(crate) fn begin(&self) {
        self.has_begun.store(true, SeqCst);
    }
}

pub(crate) struct Stalling<S>(pub(crate) S, pub(crate) Arc<Stall>);

impl<S: KeyStore> KeyStore for Stalling<S> {
    async fn get(&self, id: RecordId) -> Result<Option<Entry>, StoreError> {
        self.0.get(id).await
    }

    async fn swap(&self, id: RecordId, expected: Option<Version>, write: Write<'_>) -> Result<Swap, StoreError> {
        if self.1.has_begun.load(SeqCst) {
            self.1.hung.notify_one();
            std::future::pending::<()>().await;
        }
        self.0.swap(id, expected, write).await
    }

    async fn list(&self, after: Option<RecordId>, limit: usize) -> Result<Vec<(RecordId, Entry)>, StoreError> {
        self.0.list(after, limit).await
    }
}
