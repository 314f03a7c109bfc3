//! A fleet within one process.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::Fleet;
use super::backend::{Answer, Backend, Swap};
use super::clock::{Micros, micros};
use super::debit::{Debit, Debited};
use super::leases::{Holding, LEASE, Lease, Leases};
use super::usage::Usage;
use crate::util::clock::Timestamp;

/// A fleet for tests, on tokio's clock. Each registry that gets a clone is a member, as a process would be.
///
/// A registry from [`build`](crate::RegistryBuilder::build) that was given no fleet has one of these to itself.
///
/// ```
/// let fleet = resilience::fleet::MemoryFleet::new();
/// let registry = resilience::Registry::builder().fleet(fleet.clone()).build()?;
/// fleet.disconnect();
/// # Ok::<(), resilience::ConfigError>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct MemoryFleet(Arc<Mutex<Server>>);

#[derive(Debug, Default)]
struct Server {
    is_disconnected: bool,
    usages: Table<Usage>,
    leases: Table<Leases>,
    records: Table<Vec<u8>>,
}

impl MemoryFleet {
    /// One with no members.
    #[must_use]
    pub fn new() -> Self {
        Self::default()
    }

    /// Fails every member's requests until [`reconnect`](Self::reconnect), as a server that is down would.
    pub fn disconnect(&self) {
        self.0.lock().is_disconnected = true;
    }

    /// Answers requests again.
    pub fn reconnect(&self) {
        self.0.lock().is_disconnected = false;
    }

    /// Forgets all that it has recorded, as a server does that restarts with no data.
    pub fn clear(&self) {
        let mut server = self.0.lock();
        *server = Server { is_disconnected: server.is_disconnected, ..Server::default() };
    }

    fn answer<'a, T: Send + 'a>(&self, reply: impl FnOnce(&mut Server, Micros) -> T) -> Answer<'a, T> {
        let (mut server, now) = (self.0.lock(), Timestamp::now().0 / 1000);
        let reply = (!server.is_disconnected).then(|| (now, reply(&mut server, now)));
        Box::pin(std::future::ready(reply.ok_or_else(|| "the fleet is disconnected".to_owned())))
    }
}

impl Backend for MemoryFleet {
    fn debit<'a>(&'a self, key: &'a str, debit: &'a Debit) -> Answer<'a, Debited> {
        self.answer(|server, now| {
            let (usage, ends) = server.usages.entry(key, now);
            let (units, from) = usage.debit(debit, now);
            *ends = usage.keep_until;
            Debited { units, from, usage: usage.clone() }
        })
    }

    fn lease<'a>(&'a self, key: &'a str, lease: &'a Lease) -> Answer<'a, Vec<Holding>> {
        self.answer(|server, now| {
            let (leases, ends) = server.leases.entry(key, now);
            *ends = now + micros(LEASE);
            leases.lease(lease, now)
        })
    }

    fn swap<'a>(&'a self, key: &'a str, swap: &'a Swap) -> Answer<'a, Vec<u8>> {
        self.answer(|server, now| {
            let (record, ends) = server.records.entry(key, now);
            if *record == swap.expected && *record != swap.new {
                record.clone_from(&swap.new);
                *ends = now + micros(swap.keep_for);
            }
            record.clone()
        })
    }

    fn runtime(&self) -> Option<Handle> {
        Handle::try_current().ok()
    }

    /// It answers at once, or fails at once.
    fn timeout(&self) -> Duration {
        Duration::from_secs(1)
    }

    fn member_name(&self) -> String {
        "in memory".to_owned()
    }
}

impl From<MemoryFleet> for Fleet {
    fn from(fleet: MemoryFleet) -> Self {
        Self(Arc::new(fleet))
    }
}

/// Values with the times at which they expire.
#[derive(Debug, Default)]
struct Table<V> {
    values: HashMap<String, (V, Micros)>,
    purge_at: usize,
}

impl<V: Default> Table<V> {
    fn entry(&mut self, key: &str, now: Micros) -> &mut (V, Micros) {
        if self.values.len() >= self.purge_at {
            self.values.retain(|_, (_, ends)| *ends > now);
            self.purge_at = 2 * self.values.len() + 64;
        }
        let entry = self.values.entry(key.to_owned()).or_default();
        if entry.1 <= now {
            entry.0 = V::default();
        }
        entry
    }
}
