//! Rate limits, bulkheads and breakers that several processes share.
//!
//! A policy with `shared` keeps its count in the fleet that the registry was given. A fleet only grants and records.
//! Waiting, queueing and a breaker's decisions stay with the policy, in each process.
//!
//! ```
//! use resilience::fleet::MemoryFleet;
//! use resilience::{Error, Registry, rate_limit};
//!
//! #[rate_limit(name = "maps", rate = "1/m", shared)]
//! async fn geocode() -> Result<(), Error> { Ok(()) }
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let fleet = MemoryFleet::new();
//! let one = Registry::builder().fleet(fleet.clone()).build()?;
//! let other = Registry::builder().fleet(fleet).build()?;
//! assert!(one.scope(geocode()).await.is_ok());
//! assert!(other.scope(geocode()).await.is_err());
//! # Ok(()) }
//! ```

mod backend;
mod clock;
mod connection;
mod debit;
mod key;
mod leases;
mod member;
mod memory;
#[cfg(feature = "redis")]
mod redis;
mod roster;
mod status;
mod task;
mod usage;

use std::sync::Arc;

use self::backend::Backend;
pub(crate) use self::backend::Swap;
pub(crate) use self::clock::{FleetClock, Micros, micros};
pub(crate) use self::debit::{Debit, Debited, Quota, UNSPENT};
pub(crate) use self::key::{Contact, SharedKey};
pub(crate) use self::leases::{Claim, Holding, LEASE, Lease};
pub(crate) use self::member::{Member, Membership};
pub use self::memory::MemoryFleet;
#[cfg(feature = "redis")]
pub use self::redis::RedisFleet;
pub(crate) use self::roster::{Place, Proposal};
pub use self::status::{FleetStatus, MemberStatus};
pub(crate) use self::task::{Next, Shared};
pub(crate) use self::usage::Usage;

/// The most calls that wait for the fleet's answer about one policy, or one of its `per` values.
pub(crate) const MAX_ASKING: usize = 100_000;

/// Any fleet, as [`RegistryBuilder::fleet`](crate::RegistryBuilder::fleet) takes it.
///
/// ```
/// use resilience::fleet::{Fleet, MemoryFleet};
///
/// let fleet: Fleet = MemoryFleet::new().into();
/// let registry = resilience::Registry::builder().fleet(fleet).build()?;
/// # Ok::<(), resilience::ConfigError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Fleet(Arc<dyn Backend>);
