//! What a registry does for idempotent functions: their stores, `flush`, and counting unknown records.

use super::policy::Idempotent;
use super::workflow::census::count_unknown;
use crate::backend::key_store::{KeyStore, Store};
use crate::registry::snapshot::Snapshot;
use crate::registry::{Registry, RegistryBuilder, Status};

impl RegistryBuilder {
    /// The store of the idempotent functions that name none.
    pub fn key_store(self, store: impl KeyStore) -> Self {
        self.with_store(None, Store::new(store))
    }

    /// The store of the idempotent functions that say `store = name`.
    pub fn named_key_store(self, name: &str, store: impl KeyStore) -> Self {
        self.with_store(Some(name), Store::new(store))
    }
}

impl Registry {
    /// Waits until nothing is being recorded in the background. Call it at shutdown.
    ///
    /// While a store is down that can take as long as `ttl`, so put a timeout around it.
    ///
    /// # Cancellation
    /// Dropping this stops the wait, and not the recording.
    pub async fn flush(&self) {
        while let Some(policy) = self.all_named::<Idempotent>().into_iter().find(|policy| policy.0.backlog.len() > 0) {
            policy.flush().await;
        }
    }

    /// A [`snapshot`](Self::snapshot) that also counts the unknown records in the stores, reading up to
    /// 10,000 unfinished records from each. A store that hangs delays it by 5 s.
    ///
    /// # Cancellation
    /// This only reads.
    pub async fn snapshot_with_stores(&self) -> Snapshot {
        let counts = count_unknown(&self.all_named()).await;
        let mut snapshot = self.snapshot();
        for policy in &mut snapshot.policies {
            if let (Some(Status::Idempotent(status)), Some(count)) = (&mut policy.status, counts.get(policy.name)) {
                status.unknown_records = count.map(|(unknown, _)| unknown);
                status.partly_counted = count.is_some_and(|(_, is_whole)| !is_whole);
                status.store_failed = count.is_none();
            }
        }
        snapshot
    }
}
