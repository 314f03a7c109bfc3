//! A model of a database: a few connections, a round trip for each request, and a queue in front of them.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use resilience::store::{Entry, KeyStore, MemoryStore, RecordId, StoreError, Swap, Version, Write};
use tokio::sync::{Semaphore, watch};
use tokio::time::sleep;

/// How a [`SlowStore`] treats requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    /// It answers after this round trip.
    Answering(Duration),
    /// It answers nothing until this ends, as with a locked table.
    Stalled,
    /// What is sent now is never answered, as on a dead connection.
    Silent,
    /// Every request fails at once.
    Failing,
}

/// A `MemoryStore` behind so many connections. Clones are the same store.
#[derive(Clone, Debug)]
pub struct SlowStore {
    records: MemoryStore,
    connections: Arc<Semaphore>,
    health: watch::Sender<Health>,
    requests: Arc<Mutex<usize>>,
}

impl SlowStore {
    /// An empty one in memory.
    pub fn new(connections: usize, round_trip: Duration) -> Self {
        Self {
            records: MemoryStore::new(),
            connections: Arc::new(Semaphore::new(connections)),
            health: watch::Sender::new(Health::Answering(round_trip)),
            requests: Arc::default(),
        }
    }

    /// From now on.
    pub fn set(&self, health: Health) {
        self.health.send_replace(health);
    }

    /// So far, answered or not.
    pub fn requests(&self) -> usize {
        *self.requests.lock()
    }

    async fn send<T>(&self, request: impl Future<Output = Result<T, StoreError>>) -> Result<T, StoreError> {
        *self.requests.lock() += 1;
        let _connection = self.connections.acquire().await.unwrap();
        let health = *self.health.subscribe().wait_for(|health| *health != Health::Stalled).await.unwrap();
        match health {
            Health::Answering(round_trip) => sleep(round_trip).await,
            Health::Failing => return Err(StoreError::new("the connection broke")),
            Health::Stalled | Health::Silent => std::future::pending().await,
        }
        request.await
    }
}

impl KeyStore for SlowStore {
    async fn get(&self, id: RecordId) -> Result<Option<Entry>, StoreError> {
        self.send(self.records.get(id)).await
    }

    async fn swap(&self, id: RecordId, expected: Option<Version>, write: Write<'_>) -> Result<Swap, StoreError> {
        self.send(self.records.swap(id, expected, write)).await
    }

    async fn list(&self, after: Option<RecordId>, limit: usize) -> Result<Vec<(RecordId, Entry)>, StoreError> {
        self.send(self.records.list(after, limit)).await
    }
}
