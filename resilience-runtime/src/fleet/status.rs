//! What a snapshot says of the fleet.

/// The fleet, as this process last saw it.
///
/// ```
/// let registry = resilience::Registry::builder().fleet(resilience::fleet::MemoryFleet::new()).build()?;
/// let fleet = registry.snapshot().fleet.unwrap();
/// assert_eq!((fleet.members.len(), fleet.lost_for_seconds), (1, None));
/// # Ok::<(), resilience::ConfigError>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct FleetStatus {
    /// By name, this process included.
    pub members: Vec<MemberStatus>,
    /// The policies for which another member has another limit, as in `rate_limit:maps`. The strictest holds.
    pub differing_settings: Vec<String>,
    /// For how long this process has been deciding alone, for some of its shared policies or all.
    pub lost_for_seconds: Option<f64>,
    /// How often that has begun.
    pub losses: u64,
    /// Why a request last failed.
    pub last_error: Option<String>,
    /// The requests that this process has sent to the fleet.
    pub requests: u64,
}

/// One process of a fleet.
///
/// ```
/// let registry = resilience::Registry::builder().fleet(resilience::fleet::MemoryFleet::new()).build()?;
/// assert!(registry.snapshot().fleet.unwrap().members[0].is_this_process);
/// # Ok::<(), resilience::ConfigError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct MemberStatus {
    /// The name that it gave itself.
    pub name: String,
    /// Whether it is the one that made this snapshot.
    pub is_this_process: bool,
}
