//! The loads in flight, and a caller's part in one.
//!
//! The list of loads is locked before any flight. A leader keeps its value while it holds its flight's lock, and an
//! invalidation closes the flight before it removes the value. So no value that was loaded too early outlasts it.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use hashbrown::HashTable;
use parking_lot::Mutex;

use super::Cache;
use super::flight::{Flight, Rank, Turn};
use super::key::Key;
use super::table::Value;
use crate::context::Priority;
use crate::error::{Error, ErrorKind};
use crate::telemetry::Served;
use crate::util::clock::Timestamp;
use crate::util::timer::Timer;

pub(super) struct Load {
    pub(super) key: Arc<Key>,
    pub(super) flight: Mutex<Flight>,
}

/// What a caller gets that found no fresh value at first.
pub(crate) enum Arrival<'a> {
    Found(Value, Served),
    Leader(Member<'a>),
    Waiter(Member<'a>),
    Refused(Error),
}

/// A caller's part in a load. If the last leader drops this before the load has ended, a waiter takes over.
pub struct Member<'a> {
    cache: &'a Cache,
    load: Arc<Load>,
    rank: Rank,
}

impl Cache {
    /// Joins the load of `key`, or begins one. A caller that `must_lead` never waits.
    pub(crate) fn arrive(
        &self,
        key: &Arc<Key>,
        priority: Priority,
        deadline: Timestamp,
        must_lead: bool,
    ) -> Arrival<'_> {
        let (settings, now) = (self.0.named.settings(), Timestamp::now());
        let mut loads = self.0.loads.lock();
        // The table is read under the flight's lock, so that its leader cannot finish unseen.
        let (load, is_new) = match loads.find(key.hash, |load| load.key == *key) {
            Some(load) => (Arc::clone(load), false),
            None => (Arc::new(Load { key: Arc::clone(key), flight: Mutex::new(Flight::new(now)) }), true),
        };
        let mut flight = load.flight.lock();
        if !flight.is_open {
            unlist(&mut loads, &load);
            drop((flight, loads));
            return self.arrive(key, priority, deadline, must_lead);
        }
        let is_loading = flight.is_loading(settings.takeover_after, now);
        let found = self.0.table.get(key, |stored| {
            let (age, fresh_for) = (now.since(stored.at), self.fresh_for(stored));
            let is_stale = is_loading && age < fresh_for.saturating_add(settings.stale.unwrap_or_default());
            let served = if age < fresh_for { Served::Hit } else { is_stale.then_some(Served::Stale)? };
            Some(Arrival::Found(Arc::clone(&stored.value), served))
        });
        if let Some(found) = found {
            return found;
        }
        let is_leader = must_lead || !is_loading || flight.is_led_below(priority);
        if !is_leader && flight.waiting() >= settings.max_waiters {
            drop((flight, loads));
            let reason = &"too many callers are waiting for this value";
            return Arrival::Refused(self.0.named.reporter.refuse(ErrorKind::Overloaded, reason));
        }
        let rank = flight.add(priority, deadline, is_leader, now);
        drop(flight);
        if is_new {
            loads.insert_unique(key.hash, Arc::clone(&load), |load| load.key.hash);
        }
        let member = Member { cache: self, load, rank };
        if is_leader { Arrival::Leader(member) } else { Arrival::Waiter(member) }
    }

    /// Closes the loads whose key has this `hash`, if one is given, and `matches`, so that none keeps its value.
    pub(super) fn close_loads(&self, hash: Option<u64>, matches: impl Fn(&Key) -> bool) {
        let loads = self.0.loads.lock();
        let close = |load: &Arc<Load>| load.flight.lock().is_open &= !matches(&load.key);
        match hash {
            Some(hash) => loads.iter_hash(hash).for_each(close),
            None => loads.iter().for_each(close),
        }
    }
}

impl Member<'_> {
    /// Waits for a leader's ending, or for this caller's turn to lead.
    pub(crate) async fn turn(&self) -> Turn {
        let mut timer = pin!(Timer::new());
        poll_fn(|cx| {
            loop {
                let takeover_after = self.takeover_after();
                let (mut flight, now) = (self.load.flight.lock(), Timestamp::now());
                let successor =
                    if flight.is_loading(takeover_after, now) { None } else { flight.promote(takeover_after, now) };
                let (turn, overdue_at) = (flight.poll_turn(self.rank, cx.waker()), flight.overdue_at(takeover_after));
                drop(flight);
                if let Some(successor) = successor {
                    successor.wake();
                }
                if turn.is_ready() {
                    return turn;
                }
                if timer.as_mut().poll_deadline(overdue_at, cx).is_pending() {
                    return Poll::Pending;
                }
            }
        })
        .await
    }

    fn takeover_after(&self) -> Duration {
        self.cache.0.named.settings().takeover_after
    }

    /// Whether the flight has answered nobody for `takeover_after`.
    pub(crate) fn is_old(&self) -> bool {
        let unanswered_since = self.load.flight.lock().unanswered_since;
        Timestamp::now().since(unanswered_since) >= self.takeover_after()
    }

    /// Stops the flight's other leaders from keeping their values. It runs `keep`, unless the flight was closed already.
    pub(crate) fn close(&self, keep: impl FnOnce()) {
        let mut flight = self.load.flight.lock();
        if std::mem::take(&mut flight.is_open) {
            keep();
        }
    }

    /// Leaves `ending` for the waiters.
    pub(crate) fn end(self, ending: &Value) {
        let waiters = self.load.flight.lock().end(ending, Timestamp::now());
        waiters.into_iter().for_each(Waker::wake);
    }
}

impl Drop for Member<'_> {
    fn drop(&mut self) {
        let (takeover_after, mut flight) = (self.takeover_after(), self.load.flight.lock());
        let (successor, is_open) = (flight.leave(self.rank, takeover_after, Timestamp::now()), flight.is_open);
        drop(flight);
        if let Some(successor) = successor {
            successor.wake();
        }
        if !is_open {
            unlist(&mut self.cache.0.loads.lock(), &self.load);
        }
    }
}

fn unlist(loads: &mut HashTable<Arc<Load>>, load: &Arc<Load>) {
    if let Ok(listed) = loads.find_entry(load.key.hash, |other| Arc::ptr_eq(other, load)) {
        listed.remove();
    }
}
