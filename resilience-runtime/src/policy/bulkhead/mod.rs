//! The bulkhead: a counting semaphore with a bounded priority queue.
//!
//! While nobody waits, a permit costs one compare-and-swap. A call that finds none sets the contended bit under the
//! queue's lock, and whoever gives a permit back after that serves the queue. So no waiter sleeps beside a permit
//! that it could take, and a new call never passes a waiter of its own priority or a higher one.
//!
//! A call inside a body that holds a permit borrows that one, and leaves the count alone. `holding` finds the body, and
//! `loans` keeps track of who has its permit. `adaptive` moves the limit, as a reload would, and so does `shared`.

mod adaptive;
mod estimate;
mod functions;
mod holding;
mod loans;
#[cfg(all(test, resilience_model))]
mod models;
mod options;
mod permits;
mod queue;
mod shared;
mod status;
mod waiter;

use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize};
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use self::adaptive::Adaptive;
use self::estimate::SAMPLES;
use self::functions::Sample;
pub(crate) use self::holding::Holding;
use self::loans::{LoanId, Permit};
pub use self::options::BulkheadOptions;
use self::options::BulkheadSettings;
use self::permits::Permits;
use self::queue::{Arrival, DISPLACED, Dequeued, FULL, Queue, TOO_LATE};
use self::shared::SharedPermits;
pub use self::status::BulkheadStatus;
use self::waiter::{PermitGuard, Waiter};
use crate::context::Priority;
use crate::error::{Error, ErrorKind, Reason};
use crate::fleet::{Member, Membership};
use crate::policy::per::{Instance, PerValue};
use crate::policy::{
    Admission, Completion, Demand, Limiter, Named, Policy, SettingsOf, constructor, per_methods, shared_value,
};
use crate::table::PolicyKind;
use crate::telemetry::Reporter;
use crate::util::clock::{LazyNow, Timestamp};
use crate::util::digest::Digest;
use crate::util::sync::{Mutex, Ordering::Relaxed, oneshot};

/// Bounds how many calls run at once: `#[bulkhead]` as a plain type. Clones share their permits.
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// use resilience::{Bulkhead, ErrorKind};
///
/// let reports = Bulkhead::new("reports", |b| b.limit(1))?;
/// let render = || reports.call(tokio::task::yield_now());
/// let (first, second) = tokio::join!(render(), render());
/// assert_eq!((first, second.unwrap_err().kind()), (Ok(()), ErrorKind::Overloaded));
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Bulkhead(Arc<Semaphore>);

/// Every call on every thread writes `permits`, and reads the fields from `named` on. Those between keep the two a cache
/// line apart, as padding would at a cost for each `per` value.
#[derive(Debug)]
#[repr(C)]
struct Semaphore {
    permits: Permits,
    /// A `per` value has none until a call waits or borrows.
    queue: LazyLock<Box<Mutex<Queue>>>,
    values: PerValue<Self>,
    adaptive: Adaptive,
    named: Arc<Named<BulkheadSettings>>,
    /// What every call needs of the settings. No model needs to see these.
    limit: AtomicUsize,
    optional_limit: AtomicUsize,
    is_adaptive: AtomicBool,
    /// The bodies that the queue's estimate still wants timed. A calm fixed bulkhead reads no clock.
    samples_wanted: AtomicU8,
    shared: OnceLock<Box<SharedPermits>>,
}

impl Bulkhead {
    constructor!(BulkheadOptions, "If an option is out of range.");

    /// The calls that hold a permit.
    #[must_use]
    pub fn running(&self) -> usize {
        self.0.permits.taken()
    }

    /// The most calls that may hold a permit now. With `adaptive`, this moves. With `shared`, it is the whole fleet's.
    #[must_use]
    pub fn limit(&self) -> usize {
        self.0.whole_limit()
    }

    /// The calls in the queue.
    #[must_use]
    pub fn waiting(&self) -> usize {
        self.0.waiting()
    }

    per_methods!("bulkhead");

    pub(crate) fn status(&self) -> BulkheadStatus {
        let mut status = BulkheadStatus { running: 0, waiting: 0, limit: 0, full: false, values: 0 };
        let mut add = |semaphore: &Semaphore| {
            let (running, limit) = (semaphore.permits.taken(), semaphore.whole_limit());
            status.running += running;
            status.waiting += semaphore.waiting();
            status.full |= semaphore.shared.get().map_or(running >= limit, |shared| shared.is_full(running));
            limit
        };
        let (own, mut highest) = (add(&self.0), None);
        let values = self.0.values.visit(|value| highest = highest.max(Some(add(value))));
        BulkheadStatus { values, limit: highest.unwrap_or(own), ..status }
    }

    /// Marks one poll of the body that holds `permit`, so that a call inside it can borrow that.
    #[inline]
    pub(crate) fn holding<'a>(&self, permit: &'a mut Permit) -> Holding<'a> {
        Holding::enter(Arc::as_ptr(&self.0).addr(), permit.loan())
    }

    #[inline]
    fn own_permit(&self, now: &mut LazyNow) -> Permit {
        Permit::Own { _counted: self.reporter().occupy(true, now), loan: None }
    }

    #[cold]
    fn open_loan(&self) -> LoanId {
        self.0.queue.lock().loans.open()
    }

    #[cold]
    fn borrow(&self, from: LoanId) -> bool {
        self.0.queue.lock().loans.lend(from)
    }

    /// Gives back a permit that was borrowed or lent, and those of any ended bodies that it was the last to use.
    #[cold]
    fn release_nested(&self, permit: Permit) {
        let mut next = Some(permit);
        while let Some(mut permit) = next {
            next = match (permit.loan().take(), permit) {
                (Some(loan), permit) => self.0.queue.lock().loans.close(loan, permit),
                (None, Permit::Borrowed { from, .. }) => {
                    let lenders = self.0.queue.lock().loans.take_back(from);
                    self.serve_borrower(from);
                    lenders
                }
                (None, own) => {
                    let _ = { own };
                    return self.give_back();
                }
            };
        }
    }

    fn serve_borrower(&self, loan: LoanId) {
        let Some(waiter) = self.0.queue.lock().dequeue_borrower(loan) else { return };
        let _ = waiter.send(Ok(PermitGuard { bulkhead: Some(self.clone()), borrowed_from: Some(loan) }));
        // The queue has a new head, or is no longer contended.
        self.serve_queue();
    }

    /// Takes a permit, which the caller must give back, if one is free and nobody waits.
    #[inline]
    fn enter_if_free(&self, priority: Priority) -> bool {
        self.0.permits.take_uncontended(self.limit_for(priority))
    }

    /// After `enter_if_free` has failed: a place in the queue, or `None` with a permit after all.
    #[cold]
    fn enter_queue(&self, arrival: Arrival, now: &mut LazyNow) -> Result<Option<Box<Waiter>>, Error> {
        let Semaphore { named, permits, queue, .. } = &*self.0;
        let (settings, priority) = (self.0.settings(), arrival.priority);
        // Waiters from before the queue was taken away can stand beside a permit that is free for this call.
        if permits.taken() >= self.room_for(priority) {
            self.0.note_full();
            self.look_for_stuck_calls(now);
            if settings.queue == 0 {
                return Err(self.overloaded(FULL, None));
            }
        }
        self.0.renew_estimate();
        let now = now.get();

        let mut queue = queue.lock();
        // From here on, whoever gives a permit back serves the queue, so none is missed.
        permits.set_contended(true);
        let has_permit = queue.ahead_of(priority) == 0 && permits.take(self.room_for(priority));
        let room = (!has_permit).then(|| queue.make_room(arrival, now, &settings));
        match room.transpose() {
            Ok(Some((wait, displaced))) => {
                let (sender, answer) = oneshot::channel();
                let place = queue.push(arrival, now, sender);
                drop(queue);
                if let Some(displaced) = displaced {
                    let _ = displaced.send(Err(DISPLACED));
                }
                if let Some(lender) = arrival.lender {
                    // The loan may have come back since the call asked for it.
                    self.serve_borrower(lender);
                }
                let counted = named.reporter.occupy(false, &mut LazyNow::new());
                Ok(Some(Box::new(Waiter { bulkhead: self.clone(), arrival, place, wait, answer, _counted: counted })))
            }
            not_waiting => {
                permits.set_contended(queue.len() > 0);
                if not_waiting.is_err() {
                    queue.note_refusal(arrival.function, priority);
                }
                let drain_time = queue.drain_time(&settings);
                drop(queue);
                not_waiting.map(|_| None).map_err(|reason| self.overloaded(reason, drain_time))
            }
        }
    }

    #[inline]
    fn give_back(&self) {
        if self.0.shared.get().is_some() {
            self.give_back_shared();
        } else if self.0.permits.give_back() {
            self.serve_queue();
        }
    }

    fn time_body(&self, completion: &mut Completion<'_>) {
        if self.0.is_adaptive() && completion.answered_at == Timestamp::NEVER {
            self.adapt(completion);
        }
        let (ended_at, cut_off) = (completion.now.get(), completion.cut_off);
        let is_wanted = || self.0.samples_wanted.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok();
        if cut_off && ended_at < completion.deadline || !is_wanted() {
            return;
        }
        if self.0.named.settings().queue == 0 {
            return self.0.samples_wanted.store(0, Relaxed);
        }
        // One that was cut off needed more than it got. Doubling finds out how much in a few rounds.
        let times = [completion.latency(), ended_at.since(completion.began_at)];
        let [took, held] = times.map(|time| if cut_off { time * 2 } else { time });
        self.0.queue.lock().add_body_time(completion.function.name(), Sample { took, held, ended_at, cut_off });
    }

    /// Wakes waiters outside the lock, because an unwanted permit comes straight back.
    fn serve_queue(&self) {
        let now = Timestamp::now();
        loop {
            let mut queue = self.0.queue.lock();
            let next = queue.dequeue(now, |priority| self.0.permits.take(self.room_for(priority)));
            self.0.permits.set_contended(queue.len() > 0);
            drop(queue);
            let _ = match next {
                Some(Dequeued::Granted(waiter)) => {
                    self.0.renew_estimate();
                    self.0.note_full();
                    waiter.send(Ok(PermitGuard { bulkhead: Some(self.clone()), borrowed_from: None }))
                }
                Some(Dequeued::Shed(waiter)) => waiter.send(Err(TOO_LATE)),
                None => return,
            };
        }
    }

    #[inline]
    fn limit_for(&self, priority: Priority) -> usize {
        if priority == Priority::Optional { self.0.optional_limit.load(Relaxed) } else { self.0.limit.load(Relaxed) }
    }

    /// As `limit_for`, with the streams that an adaptive limit leaves out, and what it leaves critical calls after a cut.
    fn room_for(&self, priority: Priority) -> usize {
        if !self.0.is_adaptive() {
            return self.limit_for(priority);
        }
        let BulkheadSettings { limit, reserve, .. } = self.0.settings();
        match priority {
            Priority::Optional => optional_limit(limit, reserve),
            Priority::Normal => limit,
            Priority::Critical => limit.max(self.0.adaptive.critical_limit.load(Relaxed) as usize),
        }
    }

    /// Only a `per` value `is_lazy`.
    fn follow_settings(&self, is_lazy: bool) {
        self.0.configure(&self.0.named.settings(), is_lazy);
        if self.0.permits.is_contended() {
            self.serve_queue();
        }
    }

    fn overloaded(&self, reason: Reason, retry_after: Option<Duration>) -> Error {
        self.0.named.reporter.refuse(ErrorKind::Overloaded, reason).with_retry_after(retry_after)
    }
}

/// The reserve is rounded up, but leaves optional calls one permit unless it is the whole.
#[expect(
    clippy::cast_precision_loss,
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "the limit is at most a million, and the reserve is a share"
)]
fn optional_limit(limit: usize, reserve: f64) -> usize {
    let reserved = (limit as f64 * reserve - 1e-9).ceil() as usize;
    (limit - reserved).max(usize::from(reserve < 1.0))
}

impl Semaphore {
    fn new(named: Arc<Named<BulkheadSettings>>) -> Self {
        let semaphore = Self {
            named,
            limit: 0.into(),
            optional_limit: 0.into(),
            permits: Permits::default(),
            is_adaptive: false.into(),
            samples_wanted: 0.into(),
            queue: LazyLock::new(|| Box::new(Mutex::new(Queue::default()))),
            values: PerValue::new(),
            adaptive: Adaptive::default(),
            shared: OnceLock::new(),
        };
        semaphore.configure(&semaphore.named.settings(), true);
        semaphore
    }

    /// At the start, and whenever a call finds no permit or a waiter gets one.
    #[expect(clippy::cast_possible_truncation, reason = "a small constant")]
    fn renew_estimate(&self) {
        self.samples_wanted.store(SAMPLES as u8, Relaxed);
    }

    fn waiting(&self) -> usize {
        if self.permits.is_contended() { self.queue.lock().len() } else { 0 }
    }

    fn whole_limit(&self) -> usize {
        self.shared.get().map_or(self.settings().limit, |shared| shared.limit().try_into().unwrap_or(usize::MAX))
    }

    /// From now on it has only the permits that it leases.
    fn share(&self, permits: Box<SharedPermits>) {
        let _ = self.shared.set(permits);
        self.limit.store(0, Relaxed);
        self.optional_limit.store(0, Relaxed);
    }

    fn set_limit(&self, limit: usize, reserve: f64) {
        self.limit.store(limit, Relaxed);
        self.optional_limit.store(optional_limit(limit, reserve), Relaxed);
    }
}

impl Instance for Semaphore {
    /// Running and waiting calls hold the instance, so one that nobody holds is empty.
    fn is_idle(&self, _: Timestamp) -> bool {
        true
    }
}

impl Limiter for Bulkhead {
    type Permit = Permit;

    fn instance_for(&self, value: Digest) -> Result<Self, Error> {
        let named = &self.0.named;
        let shared = shared_value(self.0.shared.get(), value, &named.reporter)?;
        let create = || {
            let semaphore = Semaphore::new(Arc::clone(named));
            shared.inspect(|shared| semaphore.share(shared.for_value(value)));
            semaphore
        };
        self.0.values.get(value, || named.settings().per_limit, &named.reporter, create).map(Self)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn acquire(&self, demand: &mut Demand<'_>) -> Result<Admission<Permit>, Error> {
        let lender = Holding::loan_of(Arc::as_ptr(&self.0).addr(), || self.open_loan());
        if let Some(from) = lender.filter(|&from| self.borrow(from)) {
            return Ok(Admission::Granted(Permit::Borrowed { from, loan: None }));
        }
        if self.0.shared.get().is_some() {
            return self.acquire_shared(Arrival::of(demand, lender), demand.waits_until(), None, demand.now);
        }
        if !self.enter_if_free(demand.priority) {
            if !demand.may_wait {
                // Not reported, as no call fails for it.
                return Err(Error::new(ErrorKind::Overloaded, self.reporter().name(), FULL));
            }
            if let Some(waiter) = self.enter_queue(Arrival::of(demand, lender), demand.now)? {
                return Ok(Admission::Waiting(waiter));
            }
        }
        Ok(Admission::Granted(self.own_permit(demand.now)))
    }

    #[inline]
    fn wants_latency(&self) -> bool {
        self.0.is_adaptive() || self.0.samples_wanted.load(Relaxed) > 0
    }

    fn hold(&self, _: &Permit, _: &mut LazyNow) {
        self.0.adaptive.streams.fetch_add(1, Relaxed);
        if self.0.is_adaptive() && self.0.permits.is_contended() {
            self.serve_queue();
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn release(&self, permit: Permit, completion: &mut Completion<'_>) {
        if completion.answered_at != Timestamp::NEVER {
            self.0.adaptive.streams.fetch_sub(1, Relaxed);
        }
        // A body that borrows is a part of its lender's, and says nothing of how long a permit is held.
        if completion.began_at != Timestamp::NEVER && self.wants_latency() && matches!(permit, Permit::Own { .. }) {
            self.time_body(completion);
        }
        if matches!(permit, Permit::Own { loan: None, .. }) {
            // Before the permit goes back, so that the gauge never shows more than the limit.
            let _ = { permit };
            self.give_back();
        } else {
            self.release_nested(permit);
        }
    }
}

impl Policy for Bulkhead {
    type Options = BulkheadOptions;

    fn with_settings(reporter: Reporter, settings: SettingsOf<Self>) -> Self {
        let semaphore = Semaphore::new(Arc::new(Named::new(reporter, settings)));
        // Only `per` values, which can be many, do without a queue, an estimate and a controller until they need them.
        semaphore.configure(&settings, false);
        LazyLock::force(&semaphore.queue);
        semaphore.renew_estimate();
        Self(Arc::new(semaphore))
    }

    fn reporter(&self) -> &Reporter {
        &self.0.named.reporter
    }

    fn apply(&self, settings: SettingsOf<Self>) {
        self.0.named.set(settings);
        if let Some(shared) = self.0.shared.get() {
            return shared.membership.propose([settings.limit as u64, 0, 0]);
        }
        self.follow_settings(false);
    }

    fn apply_to_values(&self) {
        if self.0.shared.get().is_none() {
            self.0.values.for_each(|value| Self(value).follow_settings(true));
        }
    }

    fn share(&self, member: &Arc<Member>) {
        let membership = Membership::new(member, PolicyKind::Bulkhead, self.reporter().name());
        self.0.share(SharedPermits::new(Arc::clone(&membership), membership.key()));
        self.0.values.clear();
        self.apply(self.0.named.settings());
    }
}
