//! What a registry does for idempotent functions: their stores, `flush`, and counting unknown records.

use std::collections::HashMap;

use super::inspect::count::count_unknown;
use super::policy::Idempotent;
use crate::backend::key_store::{KeyStore, Store};
use crate::policy::Policy;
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
        while let Some(policy) = self.all_named::<Idempotent>().into_iter().find(|policy| policy.0.background.len() > 0)
        {
            policy.flush().await;
        }
    }

    /// A [`snapshot`](Self::snapshot) that also counts the unknown records in the stores, reading up to
    /// 10,000 unfinished records from each. A store that hangs delays it by 5 s.
    ///
    /// # Cancellation
    /// This only reads.
    pub async fn snapshot_with_stores(&self) -> Snapshot {
        let (mut by_store, mut store_of) = (Vec::<(Store, _)>::new(), HashMap::new());
        for policy in self.all_named::<Idempotent>() {
            let Some(store) = policy.0.store.get() else { continue };
            let index = by_store.iter().position(|(asked, _)| asked.is(store)).unwrap_or(by_store.len());
            if index == by_store.len() {
                by_store.push((store.clone(), count_unknown(store).await));
            }
            store_of.insert(policy.reporter().name(), index);
        }
        let mut snapshot = self.snapshot();
        for policy in &mut snapshot.policies {
            if let (Some(Status::Idempotent(status)), Some(&index)) = (&mut policy.status, store_of.get(policy.name)) {
                let counts = by_store[index].1.as_ref();
                status.unknown_records = counts.map(|counts| counts.by_name.get(policy.name).copied().unwrap_or(0));
                status.partly_counted = counts.is_some_and(|counts| counts.is_partial);
                status.store_failed = counts.is_none();
            }
        }
        snapshot
    }
}
