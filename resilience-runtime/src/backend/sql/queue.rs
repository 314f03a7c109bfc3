//! Lines this process's work up for what a database has few of.
//!
//! SQLite's busy handler sleeps and tries again, so under load its lock goes to whoever is lucky. A sqlx pool
//! serves the oldest waiter, so under overload each gets its connection just as its time runs out.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use sqlx::Pool;
use tokio::sync::oneshot;

use crate::backend::key_store::RecordId;
use crate::util::clock::Timestamp;
use crate::util::timer::within;

/// For each queue and rank. Further work is refused at once.
const MAX_WAITERS: usize = 10_000;

/// A queue is overloaded while its oldest waiter has waited this long, and for this long after one gave up.
const OVERLOAD: Duration = Duration::from_secs(1);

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
pub(super) enum Rank {
    /// The few tasks that serve everyone: a store's writer, a purge, a relay. They go first.
    Service,
    Call,
}

static QUEUES: LazyLock<Mutex<HashMap<Resource, Weak<Queue>>>> = LazyLock::new(Mutex::default);

/// Lives as long as it has a turn out, or a waiter.
#[derive(Debug)]
struct Queue {
    resource: Resource,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    free: u32,
    tickets: u64,
    /// By rank and ticket, each with the time when it came.
    waiters: [BTreeMap<u64, (Timestamp, oneshot::Sender<Turn>)>; 2],
    overloaded_until: Timestamp,
}

/// Dropping it lets the next waiter go.
#[derive(Debug)]
pub(crate) struct Turn(Option<Arc<Queue>>);

struct Waiter(Arc<Queue>, Rank, u64);

/// Tells a pool from every other that is alive.
pub(super) fn address<DB: sqlx::Database>(pool: &Pool<DB>) -> usize {
    std::ptr::from_ref(pool.options()).addr()
}

impl Resource {
    /// One of `capacity` turns. `None` if `patience` ran out, or too many wait.
    pub(super) async fn wait(self, capacity: u32, rank: Rank, patience: Duration) -> Option<Turn> {
        let queue = self.queue(capacity);
        let (granted, turn) = oneshot::channel();
        let ticket = {
            let mut state = queue.state.lock();
            if state.take_free() {
                return Some(Turn(Some(Arc::clone(&queue))));
            }
            state.join(rank, granted, Timestamp::now())?
        };
        let _waiter = Waiter(queue, rank, ticket);
        within(patience, turn).await?.ok()
    }

    /// False if someone still has the only turn after `patience`.
    pub(crate) async fn wait_until_free(self, patience: Duration) -> bool {
        let is_taken = QUEUES.lock().contains_key(&self);
        !is_taken || self.wait(1, Rank::Call, patience).await.is_some()
    }

    /// The only turn, if it is free.
    pub(super) fn take(self) -> Option<Turn> {
        let queue = self.queue(1);
        let is_free = queue.state.lock().take_free();
        is_free.then(|| Turn(Some(queue)))
    }

    fn queue(self, capacity: u32) -> Arc<Queue> {
        let mut queues = QUEUES.lock();
        queues.get(&self).and_then(Weak::upgrade).unwrap_or_else(|| {
            let queue = Arc::new(Queue { resource: self.clone(), state: Mutex::new(State::new(capacity)) });
            queues.insert(self, Arc::downgrade(&queue));
            queue
        })
    }
}

impl State {
    fn new(capacity: u32) -> Self {
        Self { free: capacity, tickets: 0, waiters: Default::default(), overloaded_until: Timestamp::MIN }
    }

    fn take_free(&mut self) -> bool {
        self.free.checked_sub(1).inspect(|left| self.free = *left).is_some()
    }

    fn join(&mut self, rank: Rank, granted: oneshot::Sender<Turn>, now: Timestamp) -> Option<u64> {
        let waiters = Some(&mut self.waiters[rank as usize]).filter(|waiters| waiters.len() < MAX_WAITERS)?;
        self.tickets += 1;
        waiters.insert(self.tickets, (now, granted));
        Some(self.tickets)
    }

    fn leave(&mut self, rank: Rank, ticket: u64, now: Timestamp) {
        if self.waiters[rank as usize].remove(&ticket).is_some() {
            self.overloaded_until = now + OVERLOAD;
        }
    }

    /// Who gets a turn that has ended. Under overload it is the newest call, which has time left to finish.
    fn pass_on(&mut self, now: Timestamp) -> Option<oneshot::Sender<Turn>> {
        let [services, calls] = &mut self.waiters;
        let is_overloaded =
            now < self.overloaded_until || calls.values().next().is_some_and(|(came, _)| now.since(*came) >= OVERLOAD);
        let next = services.pop_first().or_else(|| if is_overloaded { calls.pop_last() } else { calls.pop_first() });
        self.free += u32::from(next.is_none());
        next.map(|(_, (_, granted))| granted)
    }
}

impl Turn {
    /// Its caller has left midway. Under overload each one could, and none would ever give up while it waits.
    pub(super) fn abandon(&self) {
        if let Some(queue) = &self.0 {
            let mut state = queue.state.lock();
            if !state.waiters[Rank::Call as usize].is_empty() {
                state.overloaded_until = Timestamp::now() + OVERLOAD;
            }
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        while let Some(queue) = self.0.take() {
            let Some(next) = queue.state.lock().pass_on(Timestamp::now()) else { return };
            self.0 = next.send(Self(Some(queue))).err().and_then(|mut unwanted| unwanted.0.take());
        }
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        self.0.state.lock().leave(self.1, self.2, Timestamp::now());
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
mod tests {
    use tokio::task::JoinSet;
    use tokio::time::sleep;

    use super::*;

    /// The order in which waiters of these ranks get a turn, after `event` has happened to the first holder.
    async fn order(name: &str, ranks: &[Rank], event: impl AsyncFnOnce(&Turn)) -> Vec<usize> {
        let (resource, mut waiters) = (Resource::File(name.into()), JoinSet::new());
        let first = resource.clone().take().unwrap();
        for (number, rank) in ranks.iter().enumerate() {
            let turn = resource.clone().wait(1, *rank, Duration::from_secs(60));
            waiters.spawn(async move { turn.await.map(|_| number) });
        }
        sleep(Duration::from_millis(1)).await;
        event(&first).await;
        drop(first);
        let order = waiters.join_all().await.into_iter().flatten().collect();
        assert!(!QUEUES.lock().contains_key(&resource));
        order
    }

    #[tokio::test(start_paused = true)]
    async fn services_go_first_and_then_the_oldest_call_or_under_overload_the_newest() {
        let ranks = [Rank::Call, Rank::Call, Rank::Service];
        assert_eq!(order("calm", &ranks, async |_| ()).await, [2, 0, 1]);
        assert_eq!(order("slow", &ranks, async |_| sleep(OVERLOAD).await).await, [2, 1, 0]);
        assert_eq!(order("abandoned", &ranks, async |turn| turn.abandon()).await, [2, 1, 0]);
        let give_up = async |_: &Turn| drop(Resource::File("left".into()).wait(1, Rank::Call, Duration::ZERO).await);
        assert_eq!(order("left", &ranks, give_up).await, [2, 1, 0]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_full_queue_refuses_calls_and_still_takes_a_service() {
        let ranks = [vec![Rank::Call; MAX_WAITERS + 1], vec![Rank::Service]].concat();
        let served = order("full", &ranks, async |_| ()).await;
        assert_eq!((served.len(), served[0]), (MAX_WAITERS + 1, MAX_WAITERS + 1));
    }
}
