//! `MemoryStore`: a map with lock striping. Every use of an id holds its stripe, and no live entry is evicted.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use moka::Expiry;
use moka::sync::Cache;
use parking_lot::{Mutex, MutexGuard};

use crate::backend::key_store::{Entry, KeyStore, RecordId, StoreError, Swap, Version, Write};
use crate::util::clock::Timestamp;

const DEFAULT_CAPACITY: usize = 1_000_000;

/// Moka's clock is not tokio's, so it only cleans up, and this much later.
const CLEAN_UP_DELAY: Duration = Duration::from_secs(60);

/// A recount locks every stripe, so a full store does one no more often than this.
const RECOUNT_PAUSE: Duration = Duration::from_millis(100);

/// A full store is searched for expired entries no more often than this, for each entry it holds.
const SWEEP_PAUSE_PER_ENTRY: Duration = Duration::from_micros(10);

/// Keeps records in this process, on tokio's clock. Clones share their records.
///
/// Records are gone after a restart, and other processes do not see them. A live record is never
/// evicted: a full store refuses new keys.
///
/// ```
/// let store = resilience::store::MemoryStore::with_capacity(10_000);
/// assert!(resilience::Registry::builder().key_store(store).build().is_ok());
/// ```
#[derive(Clone)]
pub struct MemoryStore(Arc<Shared>);

/// An id is in `unlisted` or in its stripe, and never in both.
struct Shared {
    /// Has no `max_capacity`, with which moka may drop an entry that it has just accepted.
    unlisted: Cache<RecordId, Arc<Stored>>,
    /// By the id's first byte. Every use of an id holds its stripe, which is much cheaper than `and_compute_with`.
    stripes: [Mutex<Listed>; 256],
    capacity: u64,
    /// Never below the number of entries. It hears of expired ones only in `make_room`.
    counted: AtomicU64,
    next_recount: Mutex<Timestamp>,
    next_sweep: Mutex<Timestamp>,
}

/// These are few and short-lived. Kept apart and in order, they are listed without a walk over the rest.
type Listed = BTreeMap<RecordId, Stored>;

struct Stored {
    version: Version,
    value: Box<[u8]>,
    written_at: Timestamp,
    expires_at: Timestamp,
}

impl MemoryStore {
    /// A store for up to a million keys.
    #[must_use]
    pub fn new() -> Self {
        Self::with_capacity(DEFAULT_CAPACITY)
    }

    /// A store for up to `keys` keys.
    #[must_use]
    pub fn with_capacity(keys: usize) -> Self {
        Self(Arc::new(Shared {
            unlisted: Cache::builder().expire_after(CleanUp).build(),
            capacity: keys as u64,
            counted: AtomicU64::new(0),
            stripes: std::array::from_fn(|_| Mutex::default()),
            next_recount: Mutex::new(Timestamp::MIN),
            next_sweep: Mutex::new(Timestamp::MIN),
        }))
    }
}

impl Default for MemoryStore {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for MemoryStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryStore").field("capacity", &self.0.capacity).finish_non_exhaustive()
    }
}

impl KeyStore for MemoryStore {
    const IN_PROCESS: bool = true;

    async fn get(&self, id: RecordId) -> Result<Option<Entry>, StoreError> {
        let listed = self.0.lock(id);
        Ok(match listed.get(&id) {
            Some(stored) => stored.read(Timestamp::now()),
            None => self.0.unlisted.get(&id).and_then(|stored| stored.read(Timestamp::now())),
        })
    }

    async fn swap(&self, id: RecordId, expected: Option<Version>, write: Write<'_>) -> Result<Swap, StoreError> {
        let swap = self.0.try_swap(id, expected, write).or_else(|| {
            self.0.make_room();
            self.0.try_swap(id, expected, write)
        });
        swap.ok_or_else(StoreError::full)
    }

    async fn list(&self, after: Option<RecordId>, limit: usize) -> Result<Vec<(RecordId, Entry)>, StoreError> {
        let (now, mut page) = (Timestamp::now(), Vec::new());
        for stripe in &self.0.stripes[after.map_or(0, |id| id.0[0].into())..] {
            if page.len() == limit {
                break;
            }
            let listed = stripe.lock();
            let above = listed.range((after.map_or(Unbounded, Excluded), Unbounded));
            page.extend(above.filter_map(|(id, stored)| Some((*id, stored.read(now)?))).take(limit - page.len()));
        }
        Ok(page)
    }
}

impl Shared {
    fn lock(&self, id: RecordId) -> MutexGuard<'_, Listed> {
        self.stripes[usize::from(id.0[0])].lock()
    }

    /// `None` if a new entry would pass the count.
    fn try_swap(&self, id: RecordId, expected: Option<Version>, write: Write<'_>) -> Option<Swap> {
        let (mut listed, mut unlisted) = (self.lock(id), None);
        let stored = listed.get(&id).or_else(|| {
            unlisted = self.unlisted.get(&id);
            unlisted.as_deref()
        });
        let now = Timestamp::now();
        let live = stored.filter(|stored| now < stored.expires_at);
        if live.map(|stored| stored.version) != expected {
            return Some(Swap::Conflict(live.and_then(|stored| stored.read(now))));
        }
        if stored.is_none() {
            self.counted.fetch_update(Relaxed, Relaxed, |count| (count < self.capacity).then_some(count + 1)).ok()?;
        }
        // An insert over an expired entry shares its expiry for a moment, in which moka's clean-up can remove it.
        if !listed.contains_key(&id) && (write.listed || live.is_none()) {
            self.unlisted.invalidate(&id);
        }
        let Write { version, value, keep, .. } = write;
        let stored = Stored { version, value: value.into(), written_at: now, expires_at: now + keep };
        if write.listed {
            listed.insert(id, stored);
        } else {
            listed.remove(&id);
            self.unlisted.insert(id, Arc::new(stored));
        }
        Some(Swap::Written { at: now.since(Timestamp::MIN) })
    }

    fn make_room(&self) {
        let now = Timestamp::now();
        // Those who come during a recount wait for it, as it may find room for them.
        let mut next_recount = self.next_recount.lock();
        if now >= *next_recount {
            self.recount();
            *next_recount = Timestamp::now() + RECOUNT_PAUSE;
        }
        drop(next_recount);
        if self.counted.load(Relaxed) < self.capacity {
            return;
        }
        let Some(mut next_sweep) = self.next_sweep.try_lock().filter(|next| now >= **next) else { return };
        *next_sweep = now + SWEEP_PAUSE_PER_ENTRY.saturating_mul(self.capacity.try_into().unwrap_or(u32::MAX));
        let has_expired = |stored: &Stored| stored.expires_at <= now;
        for stripe in &self.stripes {
            stripe.lock().retain(|_, stored| !has_expired(stored));
        }
        for (id, _) in self.unlisted.iter().filter(|(_, stored)| has_expired(stored)) {
            let _stripe = self.lock(*id);
            if self.unlisted.get(&*id).as_deref().is_some_and(has_expired) {
                self.unlisted.invalidate(&*id);
            }
        }
        self.recount();
    }

    fn recount(&self) {
        let stripes = self.stripes.each_ref().map(Mutex::lock);
        self.unlisted.run_pending_tasks();
        let count = self.unlisted.entry_count() + stripes.iter().map(|listed| listed.len() as u64).sum::<u64>();
        self.counted.store(count, Relaxed);
    }
}

impl Stored {
    fn read(&self, now: Timestamp) -> Option<Entry> {
        (now < self.expires_at).then(|| Entry {
            version: self.version,
            value: self.value.to_vec(),
            written_at: self.written_at.since(Timestamp::MIN),
            read_at: now.since(Timestamp::MIN),
        })
    }
}

struct CleanUp;

impl Expiry<RecordId, Arc<Stored>> for CleanUp {
    fn expire_after_create(&self, _: &RecordId, stored: &Arc<Stored>, _: Instant) -> Option<Duration> {
        Some(stored.expires_at.since(stored.written_at) + CLEAN_UP_DELAY)
    }

    /// By default an update would keep the old expiry.
    fn expire_after_update(
        &self,
        id: &RecordId,
        stored: &Arc<Stored>,
        at: Instant,
        _: Option<Duration>,
    ) -> Option<Duration> {
        self.expire_after_create(id, stored, at)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    async fn put(store: &MemoryStore, stripe: u8) -> Result<Swap, StoreError> {
        let write = Write { version: Version([1; _]), value: &[], listed: true, keep: Duration::from_secs(3600) };
        store.swap(RecordId([stripe; _]), None, write).await
    }

    /// Whether `work` ends while another thread holds the last stripe. That thread gives up only if it does not.
    async fn avoids_the_last_stripe(store: &MemoryStore, work: impl Future<Output = ()>) -> bool {
        let (store, (locked, is_locked), (done, is_done)) = (store.clone(), mpsc::channel(), mpsc::channel::<()>());
        let holder = std::thread::spawn(move || {
            let _stripe = store.0.stripes[255].lock();
            locked.send(()).unwrap();
            is_done.recv_timeout(Duration::from_secs(20)) != Err(mpsc::RecvTimeoutError::Timeout)
        });
        is_locked.recv().unwrap();
        work.await;
        drop(done);
        holder.join().unwrap()
    }

    #[tokio::test(start_paused = true)]
    async fn refusals_after_the_first_lock_only_their_own_stripes() {
        let store = MemoryStore::with_capacity(1);
        put(&store, 0).await.unwrap();
        put(&store, 1).await.unwrap_err();
        let refusals = async {
            for stripe in 1..255 {
                put(&store, stripe).await.unwrap_err();
            }
        };
        assert!(avoids_the_last_stripe(&store, refusals).await);
    }

    #[tokio::test(start_paused = true)]
    async fn room_that_the_clean_up_made_is_found_after_the_pause_and_before_the_next_sweep() {
        let store = MemoryStore::with_capacity(1);
        put(&store, 0).await.unwrap();
        put(&store, 1).await.unwrap_err();
        *store.0.next_sweep.lock() = Timestamp::NEVER;
        store.0.stripes[0].lock().clear();
        put(&store, 1).await.unwrap_err();
        tokio::time::advance(RECOUNT_PAUSE).await;
        put(&store, 1).await.unwrap();
    }

    #[tokio::test]
    async fn a_listing_stops_once_its_page_is_full() {
        let store = MemoryStore::new();
        for stripe in 0..3 {
            put(&store, stripe).await.unwrap();
        }
        let listing = async { assert_eq!(store.list(None, 2).await.unwrap().len(), 2) };
        assert!(avoids_the_last_stripe(&store, listing).await);
    }
}
