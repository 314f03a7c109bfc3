//! The key store on Redis: each record is one key, and each write one script that compares its version first.

mod checks;
mod dialer;
mod failure;
mod layout;
mod link;

use std::sync::Arc;

use redis::aio::ConnectionManager;
use redis::{Client, RedisError};

use self::checks::ServerChecks;
use self::dialer::{Dialer, Endpoint};
use self::layout::{CLEAN_BATCH, Layout, Row};
use self::link::Link;
use crate::backend::key_store::{Entry, KeyStore, RecordId, StoreError, Swap, Version, Write};

/// The most records that one script reads, since the server does nothing else meanwhile.
const PAGE: usize = 128;

/// Keeps records in Redis, for any number of processes and machines. Clones share a connection.
///
/// A server whose settings can evict or forget records is refused, unless the [builder](Self::builder)
/// accepts that. For TLS, the application turns on the redis crate's `tokio-rustls-comp` and installs a
/// rustls provider.
///
/// ```
/// # async fn start() -> Result<(), Box<dyn std::error::Error>> {
/// let store = resilience::store::RedisStore::connect("redis://localhost").await?;
/// resilience::Registry::builder().key_store(store).install()?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct RedisStore {
    link: Arc<Link>,
    layout: Layout,
}

/// The options of a [`RedisStore`].
///
/// ```
/// use resilience::store::{RedisStore, StoreError};
///
/// async fn hosted(url: &str) -> Result<RedisStore, StoreError> {
///     RedisStore::builder().prefix("{shop}").accept_weak_persistence().connect(url).await
/// }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct RedisStoreBuilder(ServerChecks);

impl RedisStore {
    /// For a key prefix, or to accept a server that can lose records.
    pub fn builder() -> RedisStoreBuilder {
        RedisStoreBuilder(ServerChecks {
            layout: Layout::new("{resilience}"),
            accepts_eviction: false,
            accepts_weak_persistence: false,
        })
    }

    /// Connects, and connects again whenever the connection closes, stops answering or leads to a replica.
    ///
    /// # Errors
    /// If the server cannot be reached, can lose records, or holds records of a later release.
    ///
    /// # Cancellation
    /// Safe to drop.
    pub async fn connect(url: &str) -> Result<Self, StoreError> {
        Self::builder().connect(url).await
    }

    /// As [`connect`](Self::connect), with the address, credentials and TLS of the application's client.
    ///
    /// # Errors
    /// As [`connect`](Self::connect).
    ///
    /// # Cancellation
    /// Safe to drop.
    pub async fn from_client(client: Client) -> Result<Self, StoreError> {
        Self::builder().with_client(client).await
    }

    /// Shares the application's connection, with its timeouts and its pauses between dials. If the server
    /// becomes a replica, the store closes that connection, so that the manager dials again. A manager
    /// keeps a connection that has gone silent, so prefer [`from_client`](Self::from_client).
    ///
    /// # Errors
    /// As [`connect`](Self::connect).
    ///
    /// # Cancellation
    /// Safe to drop.
    pub async fn from_manager(manager: ConnectionManager) -> Result<Self, StoreError> {
        Self::builder().with_manager(manager).await
    }

    /// Clears expired records from the index of unfinished ones now, and tells how many. Claims and
    /// listings do so as they go, and Redis expires the records themselves.
    ///
    /// # Errors
    /// If the server fails.
    ///
    /// # Cancellation
    /// The batches that were cleared stay cleared.
    pub async fn purge(&self) -> Result<u64, StoreError> {
        let mut purged = 0;
        loop {
            let batch: u64 = self.link.run(&self.layout.clean()).await?;
            purged += batch;
            if batch < CLEAN_BATCH {
                return Ok(purged);
            }
        }
    }
}

impl RedisStoreBuilder {
    /// What every key starts with. The default is `{resilience}`. Stores with different prefixes share nothing.
    pub fn prefix(self, prefix: &str) -> Self {
        Self(ServerChecks { layout: Layout::new(prefix), ..self.0 })
    }

    /// Accepts a server that may forget records at a restart or a power failure, or that does not tell.
    /// An operation whose record is forgotten runs again when its key is sent again.
    pub fn accept_weak_persistence(self) -> Self {
        Self(ServerChecks { accepts_weak_persistence: true, ..self.0 })
    }

    /// Accepts a server that may evict records when its memory is short, or that does not tell. An
    /// operation whose record is evicted runs again when its key is sent again, even while it still runs.
    pub fn accept_eviction(self) -> Self {
        Self(ServerChecks { accepts_eviction: true, ..self.0 })
    }

    /// Both [`accept_weak_persistence`](Self::accept_weak_persistence) and
    /// [`accept_eviction`](Self::accept_eviction), so any settings pass.
    pub fn accept_lost_records(self) -> Self {
        self.accept_weak_persistence().accept_eviction()
    }

    /// [`RedisStore::connect`] with these options.
    ///
    /// # Errors
    /// As [`RedisStore::connect`].
    ///
    /// # Cancellation
    /// Safe to drop.
    pub async fn connect(self, url: &str) -> Result<RedisStore, StoreError> {
        let client = Client::open(url).map_err(|error| StoreError::new(format!("the Redis URL is not valid: {error}")));
        self.with_client(client?).await
    }

    /// [`RedisStore::from_client`] with these options.
    ///
    /// # Errors
    /// As [`RedisStore::connect`].
    ///
    /// # Cancellation
    /// Safe to drop.
    pub async fn with_client(self, client: Client) -> Result<RedisStore, StoreError> {
        self.open(Endpoint::Client(Box::new(client))).await
    }

    /// [`RedisStore::from_manager`] with these options.
    ///
    /// # Errors
    /// As [`RedisStore::connect`].
    ///
    /// # Cancellation
    /// Safe to drop.
    pub async fn with_manager(self, manager: ConnectionManager) -> Result<RedisStore, StoreError> {
        self.open(Endpoint::Manager(manager)).await
    }

    async fn open(self, endpoint: Endpoint) -> Result<RedisStore, StoreError> {
        let layout = self.0.layout.clone();
        Ok(RedisStore { layout, link: Arc::new(Link::open(Dialer { endpoint, checks: self.0 }).await?) })
    }
}

impl KeyStore for RedisStore {
    async fn get(&self, id: RecordId) -> Result<Option<Entry>, StoreError> {
        let (row,): (Option<Row>,) = self.link.run(&self.layout.read(&[id])).await?;
        row.map(layout::entry).transpose()
    }

    async fn swap(&self, id: RecordId, expected: Option<Version>, write: Write<'_>) -> Result<Swap, StoreError> {
        let mut may_have_written = false;
        let reply = self.link.send(&self.layout.swap(id, expected, write), &mut may_have_written).await;
        let swap = reply.and_then(layout::swapped).map(|swap| swap.or_own(write.version));
        swap.map_err(|error| if may_have_written { StoreError::new(error) } else { error })
    }

    async fn list(&self, mut after: Option<RecordId>, limit: usize) -> Result<Vec<(RecordId, Entry)>, StoreError> {
        let mut entries = Vec::new();
        while entries.len() < limit {
            // Two scripts, because a script must be told its keys.
            let wanted = PAGE.min(limit - entries.len());
            let ids = layout::ids(&self.link.run::<Vec<String>>(&self.layout.page(after, wanted)).await?)?;
            let rows: Vec<Option<Row>> = self.link.run(&self.layout.read(&ids)).await?;
            for (id, row) in ids.iter().zip(rows) {
                if let Some(row @ (.., true)) = row {
                    entries.push((*id, layout::entry(row)?));
                }
            }
            if ids.len() < wanted {
                break;
            }
            after = ids.last().copied();
        }
        Ok(entries)
    }
}

impl From<RedisError> for StoreError {
    fn from(error: RedisError) -> Self {
        Self::new(error)
    }
}
