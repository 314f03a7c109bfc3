//! One instance of a policy for each `per` value, up to a cap, with CLOCK (second chance) eviction.
//!
//! Only an idle instance that no call holds is evicted, so a flood of new values lifts no limit. If there is none, the
//! new value is refused. Instances that have seen failures are in a queue of their own, and go last.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{Ordering::Acquire, fence};
use std::time::Duration;

use parking_lot::Mutex;

use crate::error::{Error, ErrorKind};
use crate::telemetry::Reporter;
use crate::util::clock::Timestamp;
use crate::util::digest::{Digest, DigestMap};

/// After a search of the whole table found nothing idle, searches are this short for a while.
const SHORT_SEARCH: usize = 64;
const FULL_SEARCH_PAUSE: Duration = Duration::from_millis(100);

pub(crate) trait Instance {
    /// Whether a new instance could replace this one, if no call uses it, and lift no limit.
    fn is_idle(&self, now: Timestamp) -> bool;

    /// Whether it remembers failures that a new instance would have to see again.
    fn has_seen_failures(&self, _now: Timestamp) -> bool {
        false
    }
}

#[derive(Debug)]
pub(crate) struct PerValue<I>(Mutex<Option<Box<Cache<I>>>>);

#[derive(Debug)]
struct Cache<I> {
    slots: DigestMap<Slot<I>>,
    /// The order in which eviction looks at the slots. Each is in one of these two queues.
    hand: VecDeque<Digest>,
    failing: VecDeque<Digest>,
    next_full_healthy_search: Timestamp,
    next_full_search: Timestamp,
}

#[derive(Debug)]
struct Slot<I> {
    instance: Arc<I>,
    referenced: bool,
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
        let found = self.0.lock().as_mut().and_then(|cache| cache.find(key));
        found.map_or_else(|| self.add(key, limit, reporter, create), Ok)
    }

    #[cold]
    fn add(
        &self,
        key: Digest,
        limit: impl FnOnce() -> usize,
        reporter: &Reporter,
        create: impl FnOnce() -> I,
    ) -> Result<Arc<I>, Error> {
        let empty = || {
            Box::new(Cache {
                slots: DigestMap::default(),
                hand: VecDeque::new(),
                failing: VecDeque::new(),
                next_full_healthy_search: Timestamp::MIN,
                next_full_search: Timestamp::MIN,
            })
        };
        let found = self.0.lock().get_or_insert_with(empty).get(key, limit, create);
        found.ok_or_else(|| reporter.refuse(ErrorKind::Overloaded, &"`per_limit` values are in use, and none is idle"))
    }

    /// Tells how many there are. It holds none of them, which would keep them from being evicted.
    pub(crate) fn visit(&self, mut look: impl FnMut(&I)) -> usize {
        let table = self.0.lock();
        table.iter().flat_map(|table| table.slots.values()).inspect(|slot| look(&slot.instance)).count()
    }

    /// Calls that hold an instance keep it.
    pub(crate) fn clear(&self) {
        let _outside_the_lock = self.0.lock().take();
    }

    pub(crate) fn instances(&self) -> Vec<Arc<I>> {
        let table = self.0.lock();
        table.iter().flat_map(|table| table.slots.values()).map(|slot| Arc::clone(&slot.instance)).collect()
    }
}

impl<I: Instance> Cache<I> {
    #[inline]
    fn find(&mut self, key: Digest) -> Option<Arc<I>> {
        let slot = self.slots.get_mut(&key)?;
        // A write that changes nothing would still take the line from other cores.
        if !slot.referenced {
            slot.referenced = true;
        }
        Some(Arc::clone(&slot.instance))
    }

    fn get(&mut self, key: Digest, limit: impl FnOnce() -> usize, create: impl FnOnce() -> I) -> Option<Arc<I>> {
        if let Some(instance) = self.find(key) {
            return Some(instance);
        }
        let limit = limit();
        while self.slots.len() >= limit {
            self.evict(Timestamp::now())?;
        }
        let instance = Arc::new(create());
        self.slots.insert(key, Slot { instance: Arc::clone(&instance), referenced: false });
        self.hand.push_back(key);
        Some(instance)
    }

    fn evict(&mut self, now: Timestamp) -> Option<()> {
        self.review_one_failing(now);
        if self.evict_healthy(now) {
            return Some(());
        }
        let full_search = now >= self.next_full_search;
        for hand in [&mut self.failing, &mut self.hand] {
            for _ in 0..steps(hand, full_search) {
                let key = hand.pop_front()?;
                if self.slots.get_mut(&key)?.can_go(now) {
                    self.slots.remove(&key);
                    return Some(());
                }
                hand.push_back(key);
            }
        }
        if full_search {
            self.next_full_search = now + FULL_SEARCH_PAUSE;
        }
        None
    }

    /// Sets aside the instances with failures that it meets, so that no later search pays for them.
    fn evict_healthy(&mut self, now: Timestamp) -> bool {
        let full_search = now >= self.next_full_healthy_search;
        for _ in 0..steps(&self.hand, full_search) {
            let Some(key) = self.hand.pop_front() else { return false };
            let Some(slot) = self.slots.get_mut(&key) else { continue };
            let referenced = slot.referenced;
            // First, so that a failure which its last call has just recorded is seen.
            let can_go = slot.can_go(now);
            if slot.instance.has_seen_failures(now) {
                slot.referenced = referenced;
                self.failing.push_back(key);
            } else if can_go {
                self.slots.remove(&key);
                return true;
            } else {
                self.hand.push_back(key);
            }
        }
        if full_search {
            self.next_full_healthy_search = now + FULL_SEARCH_PAUSE;
        }
        false
    }

    /// Brings an instance back among the healthy once its failures have left its window.
    fn review_one_failing(&mut self, now: Timestamp) {
        let Some(key) = self.failing.pop_front() else { return };
        if self.slots.get(&key).is_some_and(|slot| slot.instance.has_seen_failures(now)) {
            self.failing.push_back(key);
        } else {
            self.hand.push_back(key);
        }
    }
}

impl<I: Instance> Slot<I> {
    /// Second chance: a value that came back since the hand last passed is spared for one lap.
    fn can_go(&mut self, now: Timestamp) -> bool {
        let spared = std::mem::take(&mut self.referenced);
        // No call holds the instance, and the fence orders us after the last one. A fleet's task may have a `Weak`.
        let is_free = !spared && Arc::strong_count(&self.instance) == 1;
        fence(Acquire);
        is_free && self.instance.is_idle(now)
    }
}

fn steps(hand: &VecDeque<Digest>, full_search: bool) -> usize {
    let two_laps = 2 * hand.len();
    if full_search { two_laps } else { two_laps.min(SHORT_SEARCH) }
}
