//! This process's calls with one key and input. One of them at a time asks the store.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedMutexGuard};
use tokio::time::timeout_at;

use crate::backend::key_store::RecordId;
use crate::idempotency::encoding::Payload;
use crate::util::canonical::Hash;
use crate::util::clock::Timestamp;

/// For each function, besides the first call with each key. Further duplicates get `InProgress` at once.
const MAX_WAITERS: usize = 10_000;

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// Calls with other input are no duplicates, and must hear `KeyReused` without a wait.
type RoomKey = (RecordId, Hash);

#[derive(Debug, Default)]
pub(crate) struct SingleFlight {
    seated: AtomicUsize,
    /// The seated calls that have had to wait, and are not at work.
    parked: AtomicUsize,
    /// Each with the number of its calls.
    rooms: Mutex<HashMap<RoomKey, (Arc<Room>, usize)>>,
}

#[derive(Debug, Default)]
struct Room {
    turn: Arc<tokio::sync::Mutex<()>>,
    /// Spares the pause when the owner is in this process.
    settled: Notify,
    news: Mutex<News>,
}

/// What the calls that had the turn found, which spares the others the store.
#[derive(Debug, Default)]
struct News {
    running: bool,
    recorded: Option<Payload>,
    /// Counts the outcomes that were shared.
    issue: u64,
}

pub(crate) struct Waiter<'a> {
    single_flight: &'a SingleFlight,
    key: RoomKey,
    room: Arc<Room>,
    turn: Option<OwnedMutexGuard<()>>,
    until: Timestamp,
    pause: Duration,
    /// An outcome from before this call came may have expired.
    came_at_issue: u64,
    has_company: bool,
    is_parked: bool,
}

impl SingleFlight {
    pub(crate) fn join(&self, id: RecordId, fingerprint: Hash, until: Timestamp) -> Option<Waiter<'_>> {
        let key = (id, fingerprint);
        let mut rooms = self.rooms.lock();
        // The first call with a key is no duplicate, and is never turned away.
        if rooms.contains_key(&key) && self.seated.load(SeqCst) >= MAX_WAITERS {
            return None;
        }
        self.seated.fetch_add(1, SeqCst);
        let (room, occupants) = rooms.entry(key).or_default();
        *occupants += 1;
        Some(Waiter {
            single_flight: self,
            key,
            room: Arc::clone(room),
            turn: None,
            until,
            pause: FIRST_PAUSE,
            came_at_issue: room.news.lock().issue,
            has_company: *occupants > 1,
            is_parked: false,
        })
    }

    pub(crate) fn len(&self) -> usize {
        self.parked.load(SeqCst)
    }

    pub(crate) fn announce(&self, id: RecordId, fingerprint: Hash) {
        if self.seated.load(SeqCst) > 0 {
            let room = self.rooms.lock().get(&(id, fingerprint)).map(|(room, _)| Arc::clone(room));
            room.inspect(|room| room.settled.notify_one());
        }
    }
}

impl Waiter<'_> {
    /// Whether a duplicate was here first.
    pub(crate) fn has_company(&self) -> bool {
        self.has_company
    }

    /// Waits for this duplicate's turn. False when its time is up.
    pub(crate) async fn take_turn(&mut self) -> bool {
        let turn = Arc::clone(&self.room.turn);
        self.turn = Arc::clone(&turn).try_lock_owned().ok();
        if self.turn.is_none() && Timestamp::now() < self.until {
            self.park(true);
            self.turn = timeout_at(self.until.instant(), turn.lock_owned()).await.ok();
            self.park(false);
        }
        self.turn.is_some()
    }

    /// The outcome that a duplicate has found since this one came.
    pub(crate) fn recorded(&self) -> Option<Payload> {
        let news = self.room.news.lock();
        news.recorded.as_ref().filter(|_| news.issue > self.came_at_issue).cloned()
    }

    /// Whether the latest look at the store found the operation running.
    pub(crate) fn is_known_to_run(&self) -> bool {
        self.room.news.lock().running
    }

    pub(crate) fn share(&self, outcome: &Payload) {
        let mut news = self.room.news.lock();
        *news = News { running: false, recorded: Some(outcome.clone()), issue: news.issue + 1 };
    }

    /// After finding the operation running: waits until the store is worth asking again. False when
    /// the time is up.
    pub(crate) async fn next_look(&mut self) -> bool {
        self.room.news.lock().running = true;
        let now = Timestamp::now();
        if self.turn.is_none() || now >= self.until {
            return now < self.until && self.take_turn().await;
        }
        self.park(true);
        let _ = timeout_at(self.until.min(now + self.pause).instant(), self.room.settled.notified()).await;
        self.pause = LONGEST_PAUSE.min(self.pause * 2);
        true
    }

    fn park(&mut self, parked: bool) {
        match (std::mem::replace(&mut self.is_parked, parked), parked) {
            (false, true) => self.single_flight.parked.fetch_add(1, SeqCst),
            (true, false) => self.single_flight.parked.fetch_sub(1, SeqCst),
            _ => return,
        };
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.park(false);
        let mut rooms = self.single_flight.rooms.lock();
        if let Some((_, occupants)) = rooms.get_mut(&self.key) {
            *occupants -= 1;
            if *occupants == 0 {
                rooms.remove(&self.key);
            }
        }
        self.single_flight.seated.fetch_sub(1, SeqCst);
    }
}
