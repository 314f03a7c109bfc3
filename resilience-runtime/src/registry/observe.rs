//! What an operator can see of a registry.

use super::Registry;
use super::snapshot::{PolicySnapshot, Snapshot};
use crate::telemetry::Events;

impl Registry {
    /// Every policy's state, counts and settings. It asks no store.
    ///
    /// After `install` it has every named policy. Others appear with their first call.
    #[must_use]
    pub fn snapshot(&self) -> Snapshot {
        let (all, member) = {
            let instances = self.0.instances.lock();
            (instances.all(), instances.member.clone())
        };
        let policies = all.into_iter().map(|(kind, policy, settings)| {
            let reporter = policy.reporter();
            PolicySnapshot { kind, name: reporter.name(), status: policy.status(), counts: reporter.counts(), settings }
        });
        let mut policies: Vec<_> = policies.collect();
        policies.sort_by_key(|policy| (policy.kind, policy.name));
        Snapshot { policies, fleet: member.map(|member| member.status()) }
    }

    /// The events of this registry's policies, from now on.
    #[must_use]
    pub fn subscribe(&self) -> Events {
        self.0.instances.lock().subscribers.subscribe()
    }
}
