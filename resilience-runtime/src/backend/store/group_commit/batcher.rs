//! Which writes go to the database together, and when. This does no I/O, and is handed the time.
//!
//! A write goes at once if a worker is free, and otherwise with all that arrive until one is. A write that has to be
//! tried again goes in batches of its own kind, which take turns with those of new writes.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use crate::backend::key_store::RecordId;
use crate::backend::sql::{Backlog, Pace};
use crate::backend::store::pools::LOCK_WAIT;
use crate::util::backoff::Backoff;
use crate::util::clock::Timestamp;

pub(super) const MAX_QUEUED: usize = 20_000;

/// Of a batch's values. A larger value goes alone.
pub(super) const MAX_BYTES: usize = 1 << 20;

/// Each locked record costs its batch a short wait.
const MAX_LOCKED_ROWS: usize = 8;
const BETWEEN_TRIES: Backoff = Backoff { first: Duration::from_millis(4), longest: Duration::from_millis(100) };

/// A batch is sized to take twice as long as a lone write, within these bounds.
const MIN_TARGET: Duration = Duration::from_millis(100);
const MAX_TARGET: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    /// Batches in flight.
    pub(crate) workers: u32,
    /// Writes in a batch.
    pub(crate) rows: usize,
}

impl Limits {
    pub(crate) const MAX_ROWS: usize = 256;
}

/// Numbers the writes in the order of their arrival.
pub(super) type Ticket = u64;

#[derive(Debug)]
pub(crate) struct Queued<T> {
    pub(crate) id: RecordId,
    pub(crate) item: T,
    ticket: Ticket,
    bytes: usize,
    arrived: Timestamp,
    due: Timestamp,
    /// The largest batch that it may go in.
    max_rows: usize,
    times_locked: u32,
    is_retry: bool,
}

impl<T> Queued<T> {
    #[cfg(feature = "postgres")]
    pub(crate) fn was_locked(&self) -> bool {
        self.times_locked > 0
    }
}

/// What a worker without a batch does next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Work {
    Ready,
    /// A retry is due then.
    At(Timestamp),
    None,
}

#[derive(Debug)]
pub(super) struct Batcher<T> {
    limits: Limits,
    new: BTreeMap<Ticket, Queued<T>>,
    retries: BTreeMap<Ticket, Queued<T>>,
    /// A second write to one of these would only wait for our own lock.
    in_flight: HashSet<RecordId>,
    tickets: Ticket,
    workers: u32,
    /// The workers that have a batch.
    busy: u32,
    retries_go_next: bool,
    /// How many writes the database takes in the target time.
    rows: usize,
    lone_write: Duration,
    pace: Pace,
}

impl<T> Batcher<T> {
    pub(super) fn new(limits: Limits) -> Self {
        Self {
            limits,
            new: BTreeMap::new(),
            retries: BTreeMap::new(),
            in_flight: HashSet::new(),
            tickets: 0,
            workers: 0,
            busy: 0,
            retries_go_next: false,
            rows: limits.rows,
            lone_write: Duration::ZERO,
            pace: Pace::default(),
        }
    }

    /// `None` if the queue is full.
    pub(super) fn push(&mut self, id: RecordId, bytes: usize, item: T, now: Timestamp) -> Option<Ticket> {
        if self.new.len() + self.retries.len() >= MAX_QUEUED {
            return None;
        }
        self.tickets += 1;
        let (ticket, max_rows, due) = (self.tickets, self.limits.rows, Timestamp::MIN);
        let queued = Queued { id, item, ticket, bytes, arrived: now, due, max_rows, times_locked: 0, is_retry: false };
        self.new.insert(ticket, queued);
        Some(ticket)
    }

    /// `None` if the write is in flight, or done.
    pub(super) fn remove(&mut self, ticket: Ticket) -> Option<T> {
        self.new.remove(&ticket).or_else(|| self.retries.remove(&ticket)).map(|queued| queued.item)
    }

    /// Its caller has left.
    pub(super) fn abandon(&mut self, ticket: Ticket, arrived: Timestamp, now: Timestamp) {
        self.remove(ticket);
        self.pace.observe_timeout(arrived, now);
    }

    /// The writes that have waited since `time`.
    pub(super) fn remove_older(&mut self, time: Timestamp) -> Vec<T> {
        let mut removed = Vec::new();
        for queue in [&mut self.new, &mut self.retries] {
            while let Some(oldest) = queue.first_entry().filter(|oldest| oldest.get().arrived <= time) {
                removed.push(oldest.remove().item);
            }
        }
        removed
    }

    /// Whether one new write waits, and no other is queued or in flight.
    pub(super) fn has_lone_write(&self) -> bool {
        self.new.len() == 1 && self.retries.is_empty() && self.busy == 0
    }

    /// Counts another worker, if writes wait, none is free and there may be more.
    pub(super) fn add_worker(&mut self) -> bool {
        let has_waiting = !self.new.is_empty() || !self.retries.is_empty();
        let is_needed = has_waiting && self.busy == self.workers && self.workers < self.limits.workers;
        self.workers += u32::from(is_needed);
        is_needed
    }

    pub(super) fn remove_worker(&mut self) {
        self.workers -= 1;
    }

    /// A write whose record is in flight is left to the worker that has that.
    pub(super) fn work(&self, now: Timestamp) -> Work {
        let is_free = |queued: &&Queued<T>| !self.in_flight.contains(&queued.id);
        if self.new.values().any(|queued| is_free(&queued)) {
            return Work::Ready;
        }
        match self.retries.values().filter(is_free).map(|queued| queued.due).min() {
            Some(due) if due <= now => Work::Ready,
            Some(due) => Work::At(due),
            None => Work::None,
        }
    }

    /// The next batch, with distinct ids in order, so that two processes take their locks in the same order.
    /// Unless it is empty, it must come back to [`finish`](Self::finish).
    pub(super) fn take(&mut self, now: Timestamp) -> Vec<Queued<T>> {
        let retries_first = self.retries_go_next;
        let mut batch = self.take_from(retries_first, now);
        if batch.is_empty() {
            batch = self.take_from(!retries_first, now);
        }
        if let Some(first) = batch.first() {
            (self.busy, self.retries_go_next) = (self.busy + 1, !first.is_retry);
        }
        batch.sort_unstable_by_key(|queued| queued.id);
        batch
    }

    fn take_from(&mut self, of_retries: bool, now: Timestamp) -> Vec<Queued<T>> {
        let newest_first = !of_retries && self.is_overloaded(now);
        let queue = if of_retries { &mut self.retries } else { &mut self.new };
        let (mut tickets, mut rows, mut bytes) = (Vec::new(), self.rows, 0);
        let mut waiting: Box<dyn Iterator<Item = _>> = match (of_retries, newest_first) {
            (true, _) => Box::new(longest_due_first(queue, now)),
            (false, true) => Box::new(queue.values().rev()),
            (false, false) => Box::new(queue.values()),
        };
        while tickets.len() < rows
            && let Some(queued) = waiting.next()
        {
            let fits = tickets.is_empty() || (tickets.len() < queued.max_rows && bytes + queued.bytes <= MAX_BYTES);
            if fits && self.in_flight.insert(queued.id) {
                tickets.push(queued.ticket);
                (rows, bytes) = (rows.min(queued.max_rows), bytes + queued.bytes);
            }
        }
        drop(waiting);
        tickets.iter().filter_map(|ticket| queue.remove(ticket)).collect()
    }

    fn is_overloaded(&self, now: Timestamp) -> bool {
        let Some(oldest) = self.new.values().next() else { return false };
        let turns = self.new.len().div_ceil(self.rows);
        self.pace.is_overloaded(Backlog { turns, servers: self.limits.workers, since: oldest.arrived }, LOCK_WAIT, now)
    }

    /// `took` is `None` if the batch failed as a whole, which says nothing of the database's pace.
    pub(super) fn finish(&mut self, batch: &[Queued<T>], took: Option<Duration>) {
        let Some(first) = batch.first() else { return };
        self.busy -= 1;
        for queued in batch {
            self.in_flight.remove(&queued.id);
        }
        if let (Some(took), false) = (took, first.is_retry) {
            self.pace.observe_turn(took);
            self.resize(batch.len(), took);
        }
    }

    /// Where each row is slow, a large batch would outlast all of its callers.
    fn resize(&mut self, rows: usize, took: Duration) {
        if rows == 1 {
            self.lone_write = took;
        }
        let target = (2 * self.lone_write).clamp(MIN_TARGET, MAX_TARGET);
        let fitting = usize::try_from(rows as u128 * target.as_micros() / took.as_micros().max(1));
        let fitting = fitting.unwrap_or(usize::MAX).clamp(1, self.limits.rows);
        self.rows = if took > target { fitting } else { self.rows.max(fitting) };
    }

    /// Tries a write again after a pause, as its record was locked. Gives it back if it is out of time.
    pub(super) fn retry_later(&mut self, mut queued: Queued<T>, now: Timestamp) -> Option<T> {
        queued.times_locked += 1;
        queued.max_rows = queued.max_rows.min(MAX_LOCKED_ROWS);
        let due = now + BETWEEN_TRIES.jittered(queued.times_locked);
        self.retry(queued, due)
    }

    /// Tries a write again in a batch of half the `rows` that failed, so that the one at fault ends up alone.
    /// Gives it back if it was alone, or is out of time.
    pub(super) fn retry_in_half(&mut self, mut queued: Queued<T>, rows: usize, now: Timestamp) -> Option<T> {
        if rows == 1 {
            return Some(queued.item);
        }
        queued.max_rows = rows.div_ceil(2);
        self.retry(queued, now)
    }

    fn retry(&mut self, queued: Queued<T>, due: Timestamp) -> Option<T> {
        if due.since(queued.arrived) >= LOCK_WAIT {
            return Some(queued.item);
        }
        self.retries.insert(queued.ticket, Queued { due, is_retry: true, ..queued });
        None
    }
}

/// In the order of arrival, records that stay locked would come due again and again before a later write had a turn.
fn longest_due_first<T>(retries: &BTreeMap<Ticket, Queued<T>>, now: Timestamp) -> impl Iterator<Item = &Queued<T>> {
    let mut due: Vec<_> = retries.values().filter(|queued| queued.due <= now).collect();
    due.sort_by_key(|queued| queued.due);
    due.into_iter()
}
