//! One instance of a policy for each `per` value, up to a cap, with CLOCK (second chance) eviction.
//!
//! Only an idle instance that no call holds is evicted, so a flood of new values lifts no limit. If there is none, the
//! new value is refused.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::error::{Error, ErrorKind};
use crate::telemetry::Reporter;
use crate::util::clock::Timestamp;
use crate::util::digest::Digest;

/// After a search of the whole table found nothing idle, searches are this short for a while.
const SHORT_SEARCH: usize = 64;
const FULL_SEARCH_PAUSE: Duration = Duration::from_millis(100);

pub(crate) trait Instance {
    /// Whether a new instance could replace this one, if no call uses it, and lift no limit.
    fn is_idle(&self, now: Timestamp) -> bool;
}

#[derive(Debug)]
pub(crate) struct PerValue<I>(Mutex<Option<Box<Cache<I>>>>);

#[derive(Debug)]
struct Cache<I> {
    slots: HashMap<Digest, Slot<I>>,
    /// The order in which eviction looks at the slots.
    hand: VecDeque<Digest>,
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

    pub(crate) fn get(
        &self,
        key: Digest,
        limit: impl FnOnce() -> usize,
        reporter: &Reporter,
        create: impl FnOnce() -> I,
    ) -> Result<Arc<I>, Error> {
        let empty =
            || Box::new(Cache { slots: HashMap::new(), hand: VecDeque::new(), next_full_search: Timestamp::MIN });
        let found = self.0.lock().get_or_insert_with(empty).get(key, limit, create);
        found.ok_or_else(|| reporter.refuse(ErrorKind::Overloaded, &"`per_limit` values are in use, and none is idle"))
    }

    /// Tells how many there are. It holds none of them, which would keep them from being evicted.
    pub(crate) fn visit(&self, mut look: impl FnMut(&I)) -> usize {
        let table = self.0.lock();
        table.iter().flat_map(|table| table.slots.values()).inspect(|slot| look(&slot.instance)).count()
    }

    pub(crate) fn instances(&self) -> Vec<Arc<I>> {
        let table = self.0.lock();
        table.iter().flat_map(|table| table.slots.values()).map(|slot| Arc::clone(&slot.instance)).collect()
    }
}

impl<I: Instance> Cache<I> {
    fn get(&mut self, key: Digest, limit: impl FnOnce() -> usize, create: impl FnOnce() -> I) -> Option<Arc<I>> {
        if let Some(slot) = self.slots.get_mut(&key) {
            slot.referenced = true;
            return Some(Arc::clone(&slot.instance));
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

    /// Second chance: a value that came back since the hand last passed is spared for one lap.
    fn evict(&mut self, now: Timestamp) -> Option<()> {
        let full_search = now >= self.next_full_search;
        let steps = if full_search { 2 * self.hand.len() } else { SHORT_SEARCH };
        for _ in 0..steps {
            let key = self.hand.pop_front()?;
            let slot = self.slots.get_mut(&key)?;
            let spared = std::mem::take(&mut slot.referenced);
            // `get_mut` proves that no call holds the instance, and orders us after the last one.
            if !spared && Arc::get_mut(&mut slot.instance).is_some_and(|instance| instance.is_idle(now)) {
                self.slots.remove(&key);
                return Some(());
            }
            self.hand.push_back(key);
        }
        if full_search {
            self.next_full_search = now + FULL_SEARCH_PAUSE;
        }
        None
    }
}
