//! Lines this process's work up for what a database has few of: a semaphore with adaptive LIFO.
//!
//! SQLite's busy handler sleeps and tries again, so under load its lock goes to whoever is lucky. A sqlx pool
//! serves the oldest waiter, so under overload each gets its connection just as its time runs out.

mod pace;

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use sqlx::Pool;
use tokio::sync::oneshot;

pub(crate) use self::pace::{Backlog, Pace};
use crate::backend::key_store::RecordId;
use crate::util::clock::Timestamp;
use crate::util::timer::within;

/// For each queue and class. Further work is refused at once.
const MAX_WAITERS: usize = 10_000;

/// Two busy services would otherwise pass the permit between them for ever.
const MAX_SERVICES_IN_A_ROW: u32 = 4;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Resource {
    /// The write lock of a SQLite file, which several pools can share.
    File(PathBuf),
    /// The connections of the pool at this address.
    Pool(usize),
    /// A record whose dropped transaction is still being rolled back.
    Record(RecordId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Class {
    /// The few tasks that serve everyone: a store's writer, a purge, a relay. They go first.
    Service,
    Call,
}

static QUEUES: LazyLock<Mutex<HashMap<Resource, Weak<Queue>>>> = LazyLock::new(Mutex::default);

/// Lives as long as it has a permit out, or a waiter.
#[derive(Debug)]
struct Queue {
    resource: Resource,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    capacity: u32,
    in_use: u32,
    tickets: u64,
    /// By class and ticket.
    waiters: [BTreeMap<u64, Waiter>; 2],
    services_in_a_row: u32,
    pace: Pace,
}

#[derive(Debug)]
struct Waiter {
    arrived: Timestamp,
    patience: Duration,
    granted: oneshot::Sender<Permit>,
}

/// Dropping it lets the next waiter go.
#[derive(Debug)]
pub(crate) struct Permit {
    queue: Option<Arc<Queue>>,
    arrived: Timestamp,
    granted_at: Timestamp,
}

/// Takes a waiter off the queue when it is dropped.
struct WaitGuard(Arc<Queue>, Class, u64);

/// Tells a pool from every other that is alive.
pub(super) fn address<DB: sqlx::Database>(pool: &Pool<DB>) -> usize {
    std::ptr::from_ref(pool.options()).addr()
}

impl Resource {
    /// One of `capacity` permits. `None` if `patience` ran out, or too many wait.
    pub(super) async fn wait(self, capacity: u32, class: Class, patience: Duration) -> Option<Permit> {
        let (queue, arrived) = (self.queue(capacity), Timestamp::now());
        let (granted, permit) = oneshot::channel();
        let ticket = {
            let mut state = queue.state.lock();
            if state.take_free() {
                return Some(Permit { queue: Some(Arc::clone(&queue)), arrived, granted_at: arrived });
            }
            state.join(class, Waiter { arrived, patience, granted })?
        };
        let _guard = WaitGuard(queue, class, ticket);
        within(patience, permit).await?.ok()
    }

    /// False if someone still has the only permit after `patience`.
    pub(crate) async fn wait_until_free(self, patience: Duration) -> bool {
        let is_taken = QUEUES.lock().contains_key(&self);
        !is_taken || self.wait(1, Class::Call, patience).await.is_some()
    }

    /// The only permit, if it is free.
    pub(super) fn take(self) -> Option<Permit> {
        let (queue, now) = (self.queue(1), Timestamp::now());
        let is_free = queue.state.lock().take_free();
        is_free.then(|| Permit { queue: Some(queue), arrived: now, granted_at: now })
    }

    fn queue(self, capacity: u32) -> Arc<Queue> {
        let mut queues = QUEUES.lock();
        queues.get(&self).and_then(Weak::upgrade).unwrap_or_else(|| {
            let state = Mutex::new(State { capacity, ..State::default() });
            let queue = Arc::new(Queue { resource: self.clone(), state });
            queues.insert(self, Arc::downgrade(&queue));
            queue
        })
    }
}

impl State {
    fn take_free(&mut self) -> bool {
        let is_free = self.in_use < self.capacity;
        self.in_use += u32::from(is_free);
        is_free
    }

    fn join(&mut self, class: Class, waiter: Waiter) -> Option<u64> {
        let waiters = Some(&mut self.waiters[class as usize]).filter(|waiters| waiters.len() < MAX_WAITERS)?;
        self.tickets += 1;
        waiters.insert(self.tickets, waiter);
        Some(self.tickets)
    }

    fn is_overloaded(&self, now: Timestamp) -> bool {
        let calls = &self.waiters[Class::Call as usize];
        let Some(Waiter { arrived, patience, .. }) = calls.values().next() else { return false };
        self.pace.is_overloaded(Backlog { turns: calls.len(), servers: self.capacity, since: *arrived }, *patience, now)
    }

    /// Who gets a permit that was held for `held`. Under overload it is the newest call, which has time to finish.
    fn pass_on(&mut self, held: Duration, now: Timestamp) -> Option<Waiter> {
        self.pace.observe_turn(held);
        let is_overloaded = self.is_overloaded(now);
        let [services, calls] = &mut self.waiters;
        let next = if !services.is_empty() && (calls.is_empty() || self.services_in_a_row < MAX_SERVICES_IN_A_ROW) {
            self.services_in_a_row += u32::from(!calls.is_empty());
            services.pop_first()
        } else {
            self.services_in_a_row = 0;
            if is_overloaded { calls.pop_last() } else { calls.pop_first() }
        };
        self.in_use -= u32::from(next.is_none());
        next.map(|(_, waiter)| waiter)
    }
}

impl Permit {
    /// Its caller has left midway. Under overload each one could, and none would ever give up while it waits.
    pub(super) fn abandon(&self) {
        if let Some(queue) = &self.queue {
            queue.state.lock().pace.observe_timeout(self.arrived, Timestamp::now());
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        while let Some(queue) = self.queue.take() {
            let now = Timestamp::now();
            let Some(next) = queue.state.lock().pass_on(now.since(self.granted_at), now) else { return };
            let permit = Self { queue: Some(queue), arrived: next.arrived, granted_at: now };
            self.queue = next.granted.send(permit).err().and_then(|mut unwanted| unwanted.queue.take());
        }
    }
}

impl Drop for WaitGuard {
    fn drop(&mut self) {
        let (mut state, now) = (self.0.state.lock(), Timestamp::now());
        if let Some(waiter) = state.waiters[self.1 as usize].remove(&self.2)
            && now.since(waiter.arrived) < waiter.patience
        {
            state.pace.observe_timeout(waiter.arrived, now);
        }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        let mut queues = QUEUES.lock();
        // A new queue may have its place already.
        if queues.get(&self.resource).is_some_and(|queue| queue.strong_count() == 0) {
            queues.remove(&self.resource);
        }
    }
}

#[cfg(test)]
mod tests;
