//! What an operator can see of a registry: its events, and a snapshot of its policies. Neither holds arguments, keys or
//! `per` values.

use super::{Registry, Status};
use crate::fleet::FleetStatus;
use crate::settings::Source;
use crate::table::PolicyKind;
use crate::telemetry::{Counts, Events};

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

/// Every policy of a registry, at one moment.
///
/// ```
/// let registry = resilience::Registry::builder().retry("stock", |r| r.attempts(5)).build()?;
/// let stock = registry.retry("stock")?;
/// assert!(registry.snapshot().get(resilience::PolicyKind::Retry, "stock").is_some());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Snapshot {
    /// By kind, and then by name.
    pub policies: Vec<PolicySnapshot>,
    /// `None` if the registry has no fleet.
    #[cfg_attr(feature = "serde", serde(skip_serializing_if = "Option::is_none"))]
    pub fleet: Option<FleetStatus>,
}

impl Snapshot {
    /// The policy of this kind and name.
    #[must_use]
    pub fn get(&self, kind: PolicyKind, name: &str) -> Option<&PolicySnapshot> {
        self.policies.iter().find(|policy| policy.kind == kind && policy.name == name)
    }
}

/// One policy.
///
/// ```
/// let registry = resilience::Registry::builder().retry("stock", |r| r.attempts(5)).build()?;
/// let stock = registry.retry("stock")?;
/// let policy = &registry.snapshot().policies[0];
/// assert_eq!((policy.name, policy.counts.retries), ("stock", 0));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct PolicySnapshot {
    /// Which policy it is.
    pub kind: PolicyKind,
    /// Its name, or its function's path if it has none.
    pub name: &'static str,
    /// `None` for a timeout, a retry and a fallback.
    pub status: Option<Status>,
    /// What it has done.
    pub counts: Counts,
    /// Each option, with the value in force.
    pub settings: Vec<Setting>,
}

/// An option's value in force.
///
/// ```
/// let registry = resilience::Registry::builder().retry("stock", |r| r.attempts(5)).build()?;
/// let stock = registry.retry("stock")?;
/// let setting = &registry.snapshot().policies[0].settings[0];
/// assert_eq!((setting.option, setting.value.as_deref()), ("attempts", Some("5")));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Setting {
    /// The option's name.
    pub option: &'static str,
    /// As one would write it in a file. `None` if it is not set and has no default.
    pub value: Option<String>,
    /// The layer that it came from.
    pub source: Source,
}
