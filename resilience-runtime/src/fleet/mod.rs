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
mod recent;
#[cfg(feature = "fleet")]
mod redis;
mod roster;
mod status;
mod task;

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;

use self::backend::Backend;
pub(crate) use self::backend::Swap;
pub(crate) use self::clock::{FleetClock, Micros, micros};
pub(crate) use self::debit::{Account, Debit, Debited};
pub(crate) use self::key::{Asked, Contact, SharedKey};
pub(crate) use self::leases::{Claim, Holding, LEASE, Lease};
pub(crate) use self::member::{Member, Membership};
pub use self::memory::MemoryFleet;
pub(crate) use self::recent::Recent;
#[cfg(feature = "fleet")]
pub use self::redis::RedisFleet;
pub(crate) use self::roster::{Place, Proposal};
pub use self::status::{FleetStatus, MemberStatus};
pub(crate) use self::task::{Next, Shared};
#[cfg(feature = "fleet")]
pub use crate::redis_link::RedisConnector;

/// The most calls that wait for the fleet's answer about one policy, or one of its `per` values.
pub(crate) const MAX_ASKING: usize = 100_000;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(1);
const DEFAULT_EXPECTED_MEMBERS: u64 = 10;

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
pub struct Fleet {
    backend: Arc<dyn Backend>,
    /// Where its requests run, if not on their callers' runtime.
    runtime: Option<Handle>,
    /// A request with no answer in this time makes its key go on alone.
    timeout: Duration,
    expected_members: u64,
    member_name: String,
    /// The members and their settings, if they have been read already.
    joined: Option<(Vec<Holding>, FleetClock)>,
}

impl Fleet {
    fn new(backend: Arc<dyn Backend>, runtime: Option<Handle>, member_name: String) -> Self {
        let (timeout, expected_members) = (DEFAULT_TIMEOUT, DEFAULT_EXPECTED_MEMBERS);
        Self { backend, runtime, timeout, expected_members, member_name, joined: None }
    }
}
