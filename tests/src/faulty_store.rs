//! The public `FaultyStore`, with a script of faults for each process and a clock that can jump.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use resilience::store::{Entry, KeyStore, MemoryStore, RecordId, StoreError, Swap, Version, Write};
use resilience::testing::{self, StoreFault as Fault};

/// One process's connection to a `MemoryStore`. Clones are the same connection.
#[derive(Clone, Debug, Default)]
pub struct FaultyStore {
    server: Arc<Server>,
    link: Arc<Mutex<Link>>,
}

#[derive(Debug, Default)]
struct Link {
    script: VecDeque<Fault>,
    standing: Fault,
    round_trips: usize,
}

#[derive(Debug, Default)]
struct Server {
    records: MemoryStore,
    history: Mutex<History>,
}

#[derive(Debug, Default)]
struct History {
    /// How far the store's clock is ahead of tokio's.
    ahead: Duration,
    /// For each write: `ahead` at the time, and its `keep`.
    writes: HashMap<Version, (Duration, Duration)>,
    latest: Option<RecordId>,
}

impl FaultyStore {
    /// A healthy connection to an empty store.
    pub fn new() -> Self {
        Self::default()
    }

    /// Another connection to the same records, with its own faults and count.
    #[must_use]
    pub fn peer(&self) -> Self {
        Self { server: Arc::clone(&self.server), link: Arc::default() }
    }

    /// The next calls meet these faults, one each.
    pub fn script(&self, faults: impl IntoIterator<Item = Fault>) {
        self.link.lock().script.extend(faults);
    }

    /// Every call meets this fault once the script is used up.
    pub fn always(&self, fault: Fault) {
        self.link.lock().standing = fault;
    }

    /// Ends all faults.
    pub fn heal(&self) {
        let mut link = self.link.lock();
        link.script.clear();
        link.standing = Fault::Healthy;
    }

    /// Moves the store's clock forward for all connections, and leaves tokio's alone.
    pub fn jump_clock(&self, by: Duration) {
        self.server.history.lock().ahead += by;
    }

    /// The calls made on this connection so far.
    pub fn round_trips(&self) -> usize {
        self.link.lock().round_trips
    }

    /// The id of the record that was written last.
    pub fn latest_id(&self) -> RecordId {
        self.server.history.lock().latest.expect("nothing has been written")
    }

    /// The version and bytes of the record that was written last, read past all faults.
    pub async fn latest_record(&self) -> (Version, Vec<u8>) {
        let entry = self.server.get(self.latest_id()).await.unwrap().expect("the record has expired");
        (entry.version, entry.value)
    }

    /// Replaces the bytes of the record that was written last, for a day.
    pub async fn overwrite_latest(&self, value: &[u8]) {
        let write = Write { version: Version::fresh(), value, keep: Duration::from_hours(24), listed: false };
        let swap = self.server.swap(self.latest_id(), Some(self.latest_record().await.0), write).await;
        assert!(matches!(swap, Ok(Swap::Written { .. })));
    }

    fn connection(&self) -> testing::FaultyStore<Arc<Server>> {
        let link = Arc::clone(&self.link);
        testing::FaultyStore::new(Arc::clone(&self.server), move |_| {
            let mut link = link.lock();
            link.round_trips += 1;
            link.script.pop_front().unwrap_or(link.standing)
        })
    }
}

impl KeyStore for FaultyStore {
    async fn get(&self, id: RecordId) -> Result<Option<Entry>, StoreError> {
        self.connection().get(id).await
    }

    async fn swap(&self, id: RecordId, expected: Option<Version>, write: Write<'_>) -> Result<Swap, StoreError> {
        self.connection().swap(id, expected, write).await
    }

    async fn list(&self, after: Option<RecordId>, limit: usize) -> Result<Vec<(RecordId, Entry)>, StoreError> {
        self.connection().list(after, limit).await
    }
}

impl Server {
    /// The entry on the store's own clock, unless it has expired by that.
    fn shifted(&self, entry: Entry) -> Option<Entry> {
        let history = self.history.lock();
        let (ahead_then, keep) = history.writes[&entry.version];
        let (written_at, read_at) = (entry.written_at + ahead_then, entry.read_at + history.ahead);
        (read_at < written_at.saturating_add(keep)).then_some(Entry { written_at, read_at, ..entry })
    }
}

impl KeyStore for Server {
    async fn get(&self, id: RecordId) -> Result<Option<Entry>, StoreError> {
        Ok(self.records.get(id).await?.and_then(|entry| self.shifted(entry)))
    }

    async fn swap(&self, id: RecordId, expected: Option<Version>, write: Write<'_>) -> Result<Swap, StoreError> {
        loop {
            let stored = self.records.get(id).await?;
            let stored_version = stored.as_ref().map(|entry| entry.version);
            let live = stored.and_then(|entry| self.shifted(entry));
            if live.as_ref().map(|entry| entry.version) != expected {
                return Ok(Swap::Conflict(live));
            }
            let ahead = {
                let mut history = self.history.lock();
                let ahead = history.ahead;
                history.writes.insert(write.version, (ahead, write.keep));
                history.latest = Some(id);
                ahead
            };
            if let Swap::Written { at } = self.records.swap(id, stored_version, write).await? {
                return Ok(Swap::Written { at: at + ahead });
            }
        }
    }

    async fn list(&self, after: Option<RecordId>, limit: usize) -> Result<Vec<(RecordId, Entry)>, StoreError> {
        let listed = self.records.list(after, usize::MAX).await?;
        Ok(listed.into_iter().filter_map(|(id, entry)| Some((id, self.shifted(entry)?))).take(limit).collect())
    }
}
