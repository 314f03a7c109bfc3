//! The calls that wait for one limit, first come first served, and the pause that may hold them all up.
//!
//! Whoever locks the bucket serves this queue, as with a semaphore: it takes units for the head until some are lacking, and
//! wakes those that have theirs. The head's timer stands in for units that come back by time.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::Waker;
use std::time::Duration;

use super::state::{Grant, Turn};
use crate::util::clock::Timestamp;

/// A call behind the head looks again no sooner than this. It does so only in case nobody polls the head.
const LOOK_AGAIN: Duration = Duration::from_millis(50);

/// A call's place in every queue that it joins. One that has waited for another limit stays ahead of later calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ticket(u64);

impl Ticket {
    /// Of a call that has not waited, and so is behind all that do.
    pub(super) const LAST: Self = Self(u64::MAX);

    pub(super) fn or_next(self) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        if self == Self::LAST { Self(NEXT.fetch_add(1, Relaxed)) } else { self }
    }
}

/// What a call wants of one limit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Request {
    pub(super) ticket: Ticket,
    pub(super) units: u64,
    /// Whether its units may have to be taken back.
    pub(super) is_refundable: bool,
    /// When it came to this limit.
    pub(super) since: Timestamp,
    /// The last turn that it would wait for.
    pub(super) latest: Timestamp,
    /// A turn that slips past `latest` may still be taken until then, so that a late timer refuses no call.
    pub(super) grace_until: Timestamp,
    /// How late it may come for a fleet's grant, going by those that it has missed.
    pub(super) lateness: Duration,
}

impl Request {
    /// For a call that does not wait.
    #[inline]
    pub(super) fn at_once(units: u64, is_refundable: bool, now: Timestamp) -> Self {
        let (ticket, lateness) = (Ticket::LAST, Duration::ZERO);
        Self { ticket, units, is_refundable, since: now, latest: now, grace_until: now, lateness }
    }
}

#[derive(Debug)]
struct Entry {
    request: Request,
    waker: Option<Waker>,
    /// When the call looks again by itself.
    timer: Timestamp,
}

#[derive(Debug, Default)]
pub(super) struct Queue {
    pub(super) paused_until: Timestamp,
    waiting: BTreeMap<Ticket, Entry>,
    /// Of all that are `waiting`.
    pub(super) units: u64,
    /// What the head waits for.
    turn: Turn,
    /// The grants and refusals that their calls have yet to fetch.
    answers: BTreeMap<Ticket, Turn>,
    /// The call that was answered last.
    last_answered: Ticket,
}

impl Queue {
    pub(super) fn len(&self) -> usize {
        self.waiting.len()
    }

    pub(super) fn is_unused(&self, now: Timestamp) -> bool {
        self.waiting.is_empty() && self.answers.is_empty() && self.paused_until <= now
    }

    pub(super) fn head(&self) -> Option<Request> {
        self.waiting.values().next().map(|entry| entry.request)
    }

    /// For a call whose turn should be at `expected`.
    pub(super) fn push(&mut self, request: Request, expected: Timestamp) {
        self.units += request.units;
        self.waiting.insert(request.ticket, Entry { request, waker: None, timer: expected });
    }

    /// Tells the head its `turn`. True if that ends its wait.
    pub(super) fn tell_head(&mut self, turn: Turn, woken: &mut Vec<Waker>) -> bool {
        let Some(mut head) = self.waiting.first_entry() else { return false };
        match turn {
            Turn::Granted(_) | Turn::Refused(_) => {
                let Entry { request, waker, .. } = head.remove();
                self.units -= request.units;
                self.answers.insert(request.ticket, turn);
                self.last_answered = request.ticket;
                woken.extend(waker);
                return true;
            }
            Turn::At(time) if time < head.get().timer => {
                head.get_mut().timer = time;
                woken.extend(head.get_mut().waker.take());
            }
            Turn::At(_) | Turn::Asking => {}
        }
        self.turn = turn;
        false
    }

    /// The call's answer. Or else what the head waits for, and when the call should look again.
    pub(super) fn poll(&mut self, ticket: Ticket, waker: &Waker, now: Timestamp) -> (Turn, Timestamp) {
        let is_head = self.head().is_some_and(|head| head.ticket == ticket);
        let Some(entry) = self.waiting.get_mut(&ticket) else {
            return (self.answers.remove(&ticket).unwrap_or(Turn::Refused(now)), now);
        };
        // Ever more seldom, or a long queue that is behind its plan would do nothing but look.
        let look_again = now + LOOK_AGAIN.max(now.since(entry.request.since) / 8);
        entry.timer = match self.turn {
            Turn::At(time) if is_head => time,
            _ if entry.timer > now => entry.timer,
            Turn::At(time) => time.max(look_again),
            _ => look_again,
        };
        entry.waker = Some(waker.clone());
        (self.turn, entry.timer)
    }

    /// Swaps a late call's `grant` for the newest, if that is as large and its call has yet to fetch it. Otherwise, where
    /// all calls wake later than the next turn, each would lose its grant to the next, and none would start.
    pub(super) fn trade(&mut self, grant: Grant) -> Grant {
        match self.answers.get_mut(&self.last_answered) {
            Some(Turn::Granted(newest)) if newest.units == grant.units && newest.until > grant.until => {
                std::mem::replace(newest, grant)
            }
            _ => grant,
        }
    }

    /// Gives the units that were already taken for the call.
    pub(super) fn remove(&mut self, ticket: Ticket) -> Option<Grant> {
        self.units -= self.waiting.remove(&ticket).map_or(0, |entry| entry.request.units);
        if let Some(Turn::Granted(grant)) = self.answers.remove(&ticket) { Some(grant) } else { None }
    }
}
