//! One instance of a policy for each `per` value, up to a cap, with sampled LRU eviction.
//!
//! Only an idle instance that no call holds is evicted, so a flood of new values lifts no limit. A new value looks at a
//! bounded number of slots, whatever the table's size. If the table is full and none of those is idle, it is refused.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{Ordering::Acquire, fence};
use std::time::Duration;

use hashbrown::HashTable;
use parking_lot::{Mutex, MutexGuard};

use crate::error::{Error, ErrorKind};
use crate::telemetry::Reporter;
use crate::util::clock::Timestamp;
use crate::util::digest::{Digest, DigestHasher};

/// The most slots that are looked at while the table is locked.
const SEARCH: usize = 256;

/// An eviction chooses among this many idle instances.
const CANDIDATES: usize = 8;

/// From one slot that is looked at to the next. It is a prime above any `per_limit`, so a lap meets every slot once, and
/// values that came together are not met together.
const STRIDE: usize = 16_180_331;

/// An idle instance that has gone unused for this long makes room even if the table is not full, so that memory follows
/// the values in use.
const STALE_AFTER: Duration = Duration::from_secs(600);

/// A table with more values than this keeps idle ones only briefly. A shared value takes kilobytes, so ten minutes of new
/// visitors could take gigabytes.
const LARGE: usize = 10_000;
const STALE_AFTER_IF_LARGE: Duration = Duration::from_secs(10);

/// A local value takes at most 256 bytes, and a shared one several times as much.
pub(super) fn default_per_limit(shared: Option<bool>) -> usize {
    if shared == Some(true) { 200_000 } else { 1_000_000 }
}

pub(crate) trait Instance {
    /// Whether a new instance could replace this one, if no call uses it, and lift no limit.
    fn is_idle(&self, now: Timestamp) -> bool;

    /// Whether it remembers failures that a new instance would have to see again.
    fn has_seen_failures(&self, _now: Timestamp) -> bool {
        false
    }
}

#[derive(Debug)]
pub(crate) struct PerValue<I>(Mutex<Option<Box<Table<I>>>>);

#[derive(Debug)]
struct Table<I> {
    slots: Vec<Slot<I>>,
    /// The place of each slot, by its key.
    index: HashTable<usize>,
    /// The slot that was looked at last.
    hand: usize,
    /// When a value was last added, and never the same twice. It stands in for the clock when a value is found.
    added_at: Timestamp,
}

#[derive(Debug)]
struct Slot<I> {
    key: Digest,
    instance: Arc<I>,
    /// The table's `added_at` when the value was last used.
    used_at: Timestamp,
}

impl<I: Instance> PerValue<I> {
    pub(crate) fn new() -> Self {
        Self(Mutex::new(None))
    }

    #[inline]
    pub(crate) fn get(
        &self,
        key: Digest,
        limit: impl FnOnce() -> usize,
        reporter: &Reporter,
        create: impl FnOnce() -> I,
    ) -> Result<Arc<I>, Error> {
        let found = self.0.lock().as_mut().and_then(|table| table.find(key));
        found.map_or_else(|| self.add(key, limit(), reporter, create), Ok)
    }

    #[cold]
    fn add(&self, key: Digest, limit: usize, reporter: &Reporter, create: impl FnOnce() -> I) -> Result<Arc<I>, Error> {
        let empty =
            || Box::new(Table { slots: Vec::new(), index: HashTable::new(), hand: 0, added_at: Timestamp::MIN });
        let mut guard = self.0.lock();
        let table = guard.get_or_insert_with(empty);
        let found = table.find(key).or_else(|| table.add(key, limit, Timestamp::now(), create));
        drop(guard);
        found.ok_or_else(|| reporter.refuse(ErrorKind::Overloaded, &"`per_limit` values are in use, and none is idle"))
    }

    /// Looks at each instance under the table's lock, and tells how many there are. It holds none of them, which would keep
    /// them from being evicted.
    pub(crate) fn visit(&self, mut look: impl FnMut(&Arc<I>)) -> usize {
        self.in_chunks(|slots| slots.iter().for_each(|slot| look(&slot.instance)), drop)
    }

    /// Acts on each instance outside the table's lock, perhaps twice. It holds only a few at a time.
    pub(crate) fn for_each(&self, mut act: impl FnMut(Arc<I>)) {
        let take = |slots: &[Slot<I>]| slots.iter().map(|slot| Arc::clone(&slot.instance)).collect::<Vec<_>>();
        self.in_chunks(take, |instances| instances.into_iter().for_each(&mut act));
    }

    /// Calls go on meanwhile. An eviction moves the last slot forward, so going backwards misses no value that stays.
    fn in_chunks<T>(&self, mut locked: impl FnMut(&[Slot<I>]) -> T, mut unlocked: impl FnMut(T)) -> usize {
        let count = self.0.lock().as_ref().map_or(0, |table| table.slots.len());
        for first in (0..count).step_by(SEARCH).rev() {
            let table = self.0.lock();
            let rest = table.as_ref().and_then(|table| table.slots.get(first..)).unwrap_or_default();
            let found = locked(&rest[..rest.len().min(SEARCH)]);
            // A call that waits goes before the next chunk.
            MutexGuard::unlock_fair(table);
            unlocked(found);
        }
        count
    }

    /// Calls that hold an instance keep it.
    pub(crate) fn clear(&self) {
        let _outside_the_lock = self.0.lock().take();
    }
}

impl<I: Instance> Table<I> {
    #[inline]
    fn find(&mut self, key: Digest) -> Option<Arc<I>> {
        let &place = self.index.find(hash(key), |&place| self.slots[place].key == key)?;
        let slot = &mut self.slots[place];
        // A write that changes nothing would still take the line from other cores.
        if slot.used_at != self.added_at {
            slot.used_at = self.added_at;
        }
        Some(Arc::clone(&slot.instance))
    }

    fn add(&mut self, key: Digest, limit: usize, now: Timestamp, create: impl FnOnce() -> I) -> Option<Arc<I>> {
        // Two rounds remove more than is added, so the table can shrink: after a peak, or when `per_limit` was lowered.
        for round in 0..2 {
            let unwanted = if self.slots.len() >= limit { self.least_missed(now) } else { self.next_if_stale(now) };
            match unwanted {
                Some(place) => self.remove(place),
                None if round == 0 && self.slots.len() >= limit => return None,
                None => {}
            }
        }
        let instance = Arc::new(create());
        self.added_at = now.max(self.added_at.after_nanos(1));
        if self.slots.len() == self.slots.capacity() {
            // Doubling would leave as many bytes unused as the slots need.
            self.slots.reserve_exact(self.slots.len() / 4 + 1);
        }
        self.index.insert_unique(hash(key), self.slots.len(), |&place| hash(self.slots[place].key));
        self.slots.push(Slot { key, instance: Arc::clone(&instance), used_at: self.added_at });
        Some(instance)
    }

    /// Of the next few idle instances, one that has seen no failures if there is such a one, and the least recently used.
    fn least_missed(&mut self, now: Timestamp) -> Option<usize> {
        let Self { slots, hand, .. } = self;
        let places = (0..slots.len().min(SEARCH)).map(|_| advance(hand, slots.len()));
        let idle = places.filter(|&place| slots[place].is_free(now)).take(CANDIDATES);
        idle.min_by_key(|&place| (slots[place].instance.has_seen_failures(now), slots[place].used_at))
    }

    fn next_if_stale(&mut self, now: Timestamp) -> Option<usize> {
        let slot = self.slots.get(advance(&mut self.hand, self.slots.len().max(1)))?;
        let stale_after = if self.slots.len() > LARGE { STALE_AFTER_IF_LARGE } else { STALE_AFTER };
        let is_old = self.added_at.since(slot.used_at) >= stale_after;
        (is_old && slot.is_free(now) && !slot.instance.has_seen_failures(now)).then_some(self.hand)
    }

    fn remove(&mut self, place: usize) {
        let Slot { key, .. } = self.slots.swap_remove(place);
        if let Ok(entry) = self.index.find_entry(hash(key), |&other| other == place) {
            entry.remove();
        }
        if let Some(moved) = self.slots.get(place)
            && let Some(entry) = self.index.find_mut(hash(moved.key), |&other| other == self.slots.len())
        {
            *entry = place;
        }
    }
}

impl<I: Instance> Slot<I> {
    fn is_free(&self, now: Timestamp) -> bool {
        // No call holds the instance, and the fence orders us after the last one. A fleet's task may have a `Weak`.
        let is_unheld = Arc::strong_count(&self.instance) == 1;
        fence(Acquire);
        is_unheld && self.instance.is_idle(now)
    }
}

#[inline]
fn hash(key: Digest) -> u64 {
    DigestHasher::default().hash_one(key)
}

fn advance(hand: &mut usize, slots: usize) -> usize {
    *hand = (*hand + STRIDE) % slots;
    *hand
}
