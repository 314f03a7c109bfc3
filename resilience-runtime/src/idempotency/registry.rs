//! What a registry does for idempotent functions: their stores, `flush`, and counting unfinished operations.

use std::collections::HashMap;

use super::inspect::count::count;
use super::policy::Idempotent;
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
    /// With a [fleet](crate::fleet), it then gives back the units and permits that no call uses, and reports corrections.
    /// That takes a round trip or two, and at most three of the fleet's timeouts.
    ///
    /// # Cancellation
    /// Dropping this stops the wait, and not the recording.
    pub async fn flush(&self) {
        while let Some(policy) = self.all_named::<Idempotent>().into_iter().find(|policy| policy.background_jobs() > 0)
        {
            policy.flush().await;
        }
        self.flush_fleet().await;
    }

    /// A [`snapshot`](Self::snapshot) that also counts the unfinished operations in the stores, and brings their
    /// gauges up to date. It reads up to 10,000 from each store. A store that hangs delays it by 5 s.
    ///
    /// # Cancellation
    /// This only reads.
    pub async fn snapshot_with_stores(&self) -> Snapshot {
        let policies = self.all_named::<Idempotent>();
        let counted = count(&policies).await;
        let mut counted: HashMap<_, _> = policies.iter().map(|policy| policy.reporter().name()).zip(counted).collect();
        let mut snapshot = self.snapshot();
        for policy in &mut snapshot.policies {
            if let Some(Status::Idempotent(status)) = &mut policy.status
                && let Some(counted) = counted.remove(policy.name)
            {
                *status = counted;
            }
        }
        snapshot
    }
}
