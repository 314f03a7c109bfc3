//! The latest success for each set of arguments: an LRU cache, which a timer clears of expired values.

use std::any::{Any, TypeId};
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, Weak};
use std::time::Duration;

use hashlink::LruCache;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::task::AbortHandle;
use tokio::time::sleep;

use super::{Fallback, Memory, Shared};
use crate::util::clock::Timestamp;
use crate::util::digest::Digest;

/// The cache is swept four times in each `last_good`, within these bounds.
const SWEEP_PAUSES: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(60));

/// A function, with its type parameters, and its arguments.
///
/// The arguments are kept and compared with `==`, because a `Hash` may leave out the very field that
/// tells one customer from another.
#[derive(Clone)]
pub struct LastGood {
    digest: Digest,
    arguments: Vec<Arc<dyn Argument>>,
}

trait Argument: Any + Send + Sync {
    fn equals(&self, other: &dyn Any) -> bool;
}

impl<T: PartialEq + Send + Sync + 'static> Argument for T {
    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }
}

impl LastGood {
    pub(crate) fn new(function: TypeId) -> Self {
        Self { digest: Digest::of(&function), arguments: Vec::new() }
    }

    pub(crate) fn hashing(self, value: &(impl Hash + ?Sized)) -> Self {
        Self { digest: Digest::of(&(self.digest, value)), ..self }
    }

    pub(crate) fn keeping(mut self, argument: impl PartialEq + Send + Sync + 'static) -> Self {
        self.arguments.push(Arc::new(argument));
        self
    }
}

impl Hash for LastGood {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.digest.hash(hasher);
    }
}

impl PartialEq for LastGood {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest && self.arguments.iter().zip(&other.arguments).all(|(a, b)| a.equals(&**b))
    }
}

impl Eq for LastGood {}

pub(super) struct Successes(Mutex<Cache>);

struct Cache {
    by_arguments: LruCache<LastGood, Success>,
    sweeper: Option<AbortHandle>,
}

type Success = (Timestamp, Arc<dyn Any + Send + Sync>);

impl<T: Clone + Send + Sync + 'static> Memory<T> for LastGood {
    fn remember(&self, fallback: &Fallback, value: &T) {
        if fallback.0.named.settings().last_good.is_none() {
            return;
        }
        let success: Success = (Timestamp::now(), Arc::new(value.clone()));
        let mut evicted = Vec::new();
        let mut cache = fallback.0.successes.0.lock();
        let replaced = match cache.by_arguments.get_mut(self) {
            Some(kept) => Some(std::mem::replace(kept, success)),
            None => cache.by_arguments.insert(self.clone(), success),
        };
        while cache.by_arguments.len() > fallback.0.named.settings().capacity {
            evicted.push(cache.by_arguments.remove_lru());
        }
        // A sweeper also ends with its runtime.
        let needs_sweeper = cache.sweeper.as_ref().is_none_or(AbortHandle::is_finished);
        if let Some(runtime) = needs_sweeper.then(Handle::try_current).and_then(Result::ok) {
            cache.sweeper = Some(runtime.spawn(keep_sweeping(Arc::downgrade(&fallback.0))).abort_handle());
        }
        // Users' values are dropped outside the lock.
        drop((cache, replaced, evicted));
    }

    fn recall(&self, fallback: &Fallback) -> Option<T> {
        let (at, value) = fallback.0.successes.0.lock().by_arguments.get(self)?.clone();
        let young = Timestamp::now().since(at) <= fallback.0.named.settings().last_good?;
        value.downcast_ref::<T>().filter(|_| young).cloned()
    }

    fn forget(&self, fallback: &Fallback) {
        let forgotten = fallback.0.successes.0.lock().by_arguments.remove_entry(self);
        drop(forgotten);
    }
}

/// Until the cache is empty or gone.
async fn keep_sweeping(fallback: Weak<Shared>) {
    while let Some(pause) = fallback.upgrade().and_then(|fallback| sweep(&fallback)) {
        sleep(pause).await;
    }
}

/// Tells when to come back.
fn sweep(fallback: &Shared) -> Option<Duration> {
    let (now, max_age) = (Timestamp::now(), fallback.named.settings().last_good.unwrap_or_default());
    let mut expired = Vec::new();
    let mut cache = fallback.successes.0.lock();
    cache.by_arguments.retain(|_, (at, value)| {
        let is_young = now.since(*at) <= max_age;
        expired.extend((!is_young).then(|| Arc::clone(value)));
        is_young
    });
    if cache.by_arguments.is_empty() {
        cache.sweeper = None;
    }
    cache.sweeper.is_some().then(|| (max_age / 4).clamp(SWEEP_PAUSES.0, SWEEP_PAUSES.1))
}

impl Default for Successes {
    fn default() -> Self {
        Self(Mutex::new(Cache { by_arguments: LruCache::new_unbounded(), sweeper: None }))
    }
}

impl fmt::Debug for Successes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Successes").finish_non_exhaustive()
    }
}
