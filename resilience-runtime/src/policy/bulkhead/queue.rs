//! A bounded priority queue, that sheds by deadline. Within a priority it is first come first served, and under lasting
//! overload last come first served (adaptive LIFO).
//!
//! A call joins only if it can still finish, going by its function's recent bodies, or as a probe. In a full queue it
//! displaces the newest waiter of the lowest priority, if that is below its own. `classes` and `functions` always count the
//! entries of `waiters`. The queue is handed the time, and takes no lock.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::estimate::BodyTimes;
use super::functions::{FunctionId, Functions, Sample, rounds};
use super::loans::{LoanId, Loans};
use super::options::BulkheadSettings;
use super::waiter::AnswerSender;
use crate::context::Priority;
use crate::error::Reason;
use crate::policy::Demand;
use crate::util::clock::Timestamp;

pub(super) const FULL: Reason = &"the bulkhead is full";
pub(super) const WAIT_EXPIRED: Reason = &"no permit came within `max_wait`";
pub(super) const TOO_LATE: Reason = &"the call could not finish before its deadline";
pub(super) const LASTING_OVERLOAD: Reason = &"the overload is lasting, so waits are kept short";
pub(super) const DISPLACED: Reason = &"a call of higher priority took this one's place in the queue";

/// Sorts by priority, then by arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct QueueKey(Reverse<Priority>, u64);

/// A call that found no permit.
#[derive(Clone, Copy, Debug)]
pub(super) struct Arrival {
    pub(super) function: &'static str,
    pub(super) priority: Priority,
    pub(super) deadline: Timestamp,
    /// The loan of the body that the call is inside, which another call has for now.
    pub(super) lender: Option<LoanId>,
}

impl Arrival {
    #[inline]
    pub(super) fn of(demand: &Demand<'_>, lender: Option<LoanId>) -> Self {
        Self { function: demand.function.name(), priority: demand.priority, deadline: demand.deadline, lender }
    }
}

/// How long a call may wait.
#[derive(Clone, Copy, Debug)]
pub(super) struct WaitDeadline {
    pub(super) until: Timestamp,
    /// Why it is refused then.
    pub(super) reason: Reason,
}

/// A waiter that has left the head of the queue.
pub(super) enum Dequeued {
    Granted(AnswerSender),
    Shed(AnswerSender),
}

#[derive(Debug)]
struct Entry {
    function: FunctionId,
    since: Timestamp,
    deadline: Timestamp,
    lender: Option<LoanId>,
    /// No estimate sheds it.
    is_probe: bool,
    waiter: AnswerSender,
}

/// The waiters of one priority.
#[derive(Clone, Copy, Debug, Default)]
struct Class {
    waiting: usize,
    /// The longest wait for a permit since there was last no such waiter.
    longest_wait: Duration,
    /// Whether a call has been refused since then. Until one is, a long wait may be a passing one.
    has_refused: bool,
    /// Whether waits have been cut short since then.
    is_overloaded: bool,
}

#[derive(Debug, Default)]
pub(super) struct Queue {
    waiters: BTreeMap<QueueKey, Entry>,
    classes: [Class; 3],
    arrivals: u64,
    functions: Functions,
    /// Of all functions together. A bulkhead with no queue never has any.
    body_times: Option<Box<BodyTimes>>,
    pub(super) loans: Loans,
    /// The waiters that have a lender.
    borrowers: BTreeSet<(LoanId, QueueKey)>,
}

impl Queue {
    pub(super) fn len(&self) -> usize {
        self.waiters.len()
    }

    pub(super) fn add_body_time(&mut self, function: &'static str, sample: Sample) {
        let function = self.functions.id(function);
        self.functions.add_body_time(function, sample);
        self.body_times.get_or_insert_default().add(sample.took, sample.held);
    }

    /// The waiters that a new call of `priority` would stand behind.
    pub(super) fn ahead_of(&self, priority: Priority) -> usize {
        self.classes[priority as usize..].iter().map(|class| class.waiting).sum()
    }

    /// Decides whether a call that found no permit may wait, and whom it displaces.
    pub(super) fn make_room(
        &mut self,
        Arrival { function, priority, deadline, lender }: Arrival,
        now: Timestamp,
        settings: &BulkheadSettings,
    ) -> Result<(WaitDeadline, Option<AnswerSender>), Reason> {
        if settings.queue == 0 || settings.max_wait.is_zero() {
            return Err(FULL);
        }
        let mut wait = WaitDeadline { until: now + settings.max_wait, reason: WAIT_EXPIRED };
        let function = self.functions.id(function);
        if let Some(estimate) = self.functions.estimate(function)
            && !self.functions.needs_probe(function, now)
        {
            let by_deadline = self.wait_before(estimate.last_start(now, deadline), function, priority, now);
            self.classes[priority as usize].is_overloaded |= by_deadline.reason == LASTING_OVERLOAD;
            // A loan that comes back passes the rest of the queue.
            let least_wait =
                if lender.is_some() { Duration::ZERO } else { self.functions.least_wait(priority, settings.limit) };
            if now + least_wait >= by_deadline.until {
                return Err(by_deadline.reason);
            }
            if by_deadline.until < wait.until {
                wait = by_deadline;
            }
        }
        if self.len() < settings.queue {
            return Ok((wait, None));
        }
        match self.waiters.last_key_value() {
            Some((&last, _)) if last.0.0 < priority => Ok((wait, self.remove(last))),
            _ => Err(FULL),
        }
    }

    /// Under lasting overload a first-come queue starts every body at its `last_start`, so that each
    /// slow one times out. A short queue keeps the permits just as busy, and drains sooner.
    fn wait_before(
        &self,
        last_start: Timestamp,
        function: FunctionId,
        priority: Priority,
        now: Timestamp,
    ) -> WaitDeadline {
        let quarter = last_start.since(now) / 4;
        let class = self.classes[priority as usize];
        if class.has_refused && class.longest_wait > quarter * 3 && !self.functions.is_light(function) {
            WaitDeadline { until: now + quarter, reason: LASTING_OVERLOAD }
        } else {
            WaitDeadline { until: last_start, reason: TOO_LATE }
        }
    }

    pub(super) fn note_refusal(&mut self, function: &'static str, priority: Priority) {
        let (function, class) = (self.functions.id(function), &mut self.classes[priority as usize]);
        class.has_refused |= class.waiting > 0 && !self.functions.is_light(function);
    }

    pub(super) fn push(&mut self, arrival: Arrival, now: Timestamp, waiter: AnswerSender) -> QueueKey {
        let Arrival { function, priority, deadline, lender } = arrival;
        let function = self.functions.id(function);
        self.functions.count_waiter(function, priority, 1);
        self.arrivals += 1;
        let place = QueueKey(Reverse(priority), self.arrivals);
        self.classes[priority as usize].waiting += 1;
        let is_probe = self.functions.start_probe(function, now);
        self.waiters.insert(place, Entry { function, since: now, deadline, lender, is_probe, waiter });
        self.borrowers.extend(lender.map(|lender| (lender, place)));
        place
    }

    pub(super) fn remove(&mut self, place: QueueKey) -> Option<AnswerSender> {
        let entry = self.waiters.remove(&place)?;
        self.functions.count_waiter(entry.function, place.0.0, -1);
        if let Some(lender) = entry.lender {
            self.borrowers.remove(&(lender, place));
        }
        let class = &mut self.classes[place.0.0 as usize];
        class.waiting -= 1;
        if class.waiting == 0 {
            *class = Class::default();
        }
        Some(entry.waiter)
    }

    fn is_too_late(&self, entry: &Entry, now: Timestamp) -> bool {
        let estimate = self.functions.estimate(entry.function).filter(|_| !entry.is_probe);
        estimate.is_some_and(|estimate| now > estimate.last_start(entry.since, entry.deadline))
    }

    /// Whose turn it is. Under lasting overload some waiters get no permit either way, and the newest has most time left.
    fn next(&self, now: Timestamp) -> Option<(&QueueKey, &Entry)> {
        let first @ (&QueueKey(priority, _), entry) = self.waiters.first_key_value()?;
        let goes_first = || {
            entry.is_probe
                || entry.deadline == Timestamp::NEVER
                || self.functions.is_light(entry.function)
                || self.is_too_late(entry, now)
        };
        if self.classes[priority.0 as usize].is_overloaded && !goes_first() {
            self.waiters.range(..=QueueKey(priority, u64::MAX)).next_back()
        } else {
            Some(first)
        }
    }

    /// Removes the next waiter if it can no longer finish, or if `take_permit` finds it a permit.
    pub(super) fn dequeue(&mut self, now: Timestamp, take_permit: impl FnOnce(Priority) -> bool) -> Option<Dequeued> {
        let (&place, entry @ &Entry { since, .. }) = self.next(now)?;
        if self.is_too_late(entry, now) {
            self.remove(place).map(Dequeued::Shed)
        } else if take_permit(place.0.0) {
            let class = &mut self.classes[place.0.0 as usize];
            class.longest_wait = class.longest_wait.max(now.since(since));
            self.remove(place).map(Dequeued::Granted)
        } else {
            None
        }
    }

    /// Removes the first waiter that is inside the body of `loan`, if the loan is free, and lends it that.
    pub(super) fn dequeue_borrower(&mut self, loan: LoanId) -> Option<AnswerSender> {
        let first = QueueKey(Reverse(Priority::Critical), 0);
        let &(lender, place) = self.borrowers.range((loan, first)..).next()?;
        if lender == loan && self.loans.lend(loan) { self.remove(place) } else { None }
    }

    /// About how long the running and waiting calls will take.
    pub(super) fn drain_time(&self, settings: &BulkheadSettings) -> Option<Duration> {
        let estimate = self.body_times.as_ref()?.estimate?;
        Some(estimate.mean.saturating_mul(rounds(self.len(), settings.limit).saturating_add(1)))
    }
}
