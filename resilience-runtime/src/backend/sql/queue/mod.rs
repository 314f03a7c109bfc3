//! The scheduler of each thing that a database has few of.
//!
//! SQLite's busy handler sleeps and tries again, so under load its lock goes to whoever is lucky. A pool serves the
//! oldest waiter, so under overload each gets its connection just as its time runs out.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use crate::backend::key_store::RecordId;
use crate::backend::scheduler::{Permit, Rank, Scheduler, Ticket};
use crate::util::clock::Timestamp;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Resource {
    /// The write lock of a SQLite file, which several pools can share.
    File(PathBuf),
    /// The connections of the pool with this id.
    Pool(usize),
    /// A record whose dropped transaction is still being rolled back.
    Record(RecordId),
}

/// A scheduler lives as long as it has a permit out, or a waiter.
static SCHEDULERS: LazyLock<Mutex<HashMap<Resource, Weak<Scheduler>>>> = LazyLock::new(Mutex::default);

impl Resource {
    /// One of `capacity` permits. `None` if `patience` ran out, or too many wait.
    pub(crate) async fn wait(self, capacity: u32, rank: Rank, patience: Duration) -> Option<Permit> {
        self.scheduler(capacity).admit(Ticket { rank, order: 0, until: Timestamp::now() + patience }).await.ok()
    }

    /// False if someone still has the only permit after `patience`.
    pub(crate) async fn wait_until_free(self, patience: Duration) -> bool {
        let is_taken = SCHEDULERS.lock().contains_key(&self);
        !is_taken || self.wait(1, Rank::Direct, patience).await.is_some()
    }

    /// The only permit, if it is free.
    pub(super) fn take(self) -> Option<Permit> {
        self.scheduler(1).try_admit(Rank::Direct)
    }

    fn scheduler(self, capacity: u32) -> Arc<Scheduler> {
        let mut schedulers = SCHEDULERS.lock();
        schedulers.get(&self).and_then(Weak::upgrade).unwrap_or_else(|| {
            let scheduler = Scheduler::fixed(capacity);
            schedulers.retain(|_, scheduler| scheduler.strong_count() > 0);
            schedulers.insert(self, Arc::downgrade(&scheduler));
            scheduler
        })
    }
}

#[cfg(test)]
mod tests;
