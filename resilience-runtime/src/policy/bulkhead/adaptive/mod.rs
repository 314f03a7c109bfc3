//! Feeds a bulkhead's bodies to its controller, and puts the controller's limit in force.
//!
//! No sample waits for the controller. A body that began before the round is left out on one atomic load, and one that ends
//! while another thread has the lock is left out too. The limit is only written under that lock, so a reload is never undone.

mod controller;
mod law;
mod round;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use parking_lot::{Mutex, MutexGuard};

use self::controller::{Controller, FIRST_LIMIT, Sample};
use self::round::Ending;
use super::options::BulkheadSettings;
use super::{Bulkhead, Semaphore};
use crate::error::ClassKind;
use crate::policy::Completion;
use crate::telemetry::{Event, Reporter};
use crate::util::clock::LazyNow;

#[derive(Debug, Default)]
pub(super) struct Adaptive {
    /// `None` while the limit is fixed.
    state: Mutex<Option<Box<State>>>,
    /// The controller's `counts_from`.
    counts_from: AtomicU64,
    /// Whether a call has found no permit since the controller last heard.
    was_full: AtomicBool,
    /// The permits that streams hold.
    pub(super) streams: AtomicUsize,
}

#[derive(Debug)]
struct State {
    controller: Controller,
    reserve: f64,
    reporter: Reporter,
    /// Its part of the gauge. That is nothing until it is used, as the parent of `per` instances never is.
    shown: usize,
}

impl State {
    fn show(&mut self, limit: usize) {
        if limit != self.shown {
            self.reporter.limit_moved(std::mem::replace(&mut self.shown, limit), limit);
        }
    }
}

impl Drop for State {
    fn drop(&mut self) {
        self.show(0);
    }
}

impl Semaphore {
    /// Puts `settings` in force. A limit that turns adaptive starts with room for the calls that are running.
    pub(super) fn configure(&self, settings: &BulkheadSettings) {
        let &BulkheadSettings { adaptive, min_limit, limit, reserve, .. } = settings;
        let mut state = self.adaptive.state.lock();
        self.timing.set_adaptive(adaptive);
        if !adaptive {
            *state = None;
            return self.set_limit(limit, reserve);
        }
        let state = state.get_or_insert_with(|| {
            let in_use = self.limit.load(Relaxed).min(2 * self.permits.taken());
            let controller = Controller::new(in_use.max(FIRST_LIMIT));
            Box::new(State { controller, reserve, reporter: self.named.reporter.clone(), shown: 0 })
        });
        state.reserve = reserve;
        state.controller.set_bounds(min_limit, limit);
        let limit = state.controller.limit();
        self.set_limit(limit, reserve);
        if state.shown > 0 {
            state.show(limit);
        }
    }

    pub(super) fn note_full(&self) {
        if self.timing.is_adaptive() && !self.adaptive.was_full.load(Relaxed) {
            self.adaptive.was_full.store(true, Relaxed);
        }
    }
}

impl Bulkhead {
    /// Takes a body that still holds its permit.
    pub(super) fn adapt(&self, completion: &mut Completion<'_>) {
        let (Adaptive { state, counts_from, was_full, .. }, began_at) = (&self.0.adaptive, completion.began_at);
        if began_at.0 < counts_from.load(Relaxed) {
            return;
        }
        let now = completion.now.get();
        let ending = match completion.class.kind() {
            _ if completion.cut_off && now >= completion.deadline => Ending::TimedOut,
            Some(ClassKind::Throttled) => Ending::Throttled,
            _ if completion.failed == Some(false) => Ending::Answered,
            _ => Ending::Unanswered,
        };
        let (function, latency) = (completion.function.name(), completion.latency());
        let sample = Sample { function, began_at, latency, ending, running: self.running() };
        self.steer(state.try_lock(), |controller| {
            if was_full.load(Relaxed) && was_full.swap(false, Relaxed) {
                controller.note_full();
            }
            controller.add(sample, now);
        });
    }

    /// Whether a timeout may be this bulkhead's own doing, and so says nothing of the dependency's health. Until the limit
    /// falls, that holds only for a dependency that `still_answers`, or one dead host would hide among the overloaded.
    pub(crate) fn explains_timeouts(&self, still_answers: impl FnOnce() -> bool) -> bool {
        if !self.0.timing.is_adaptive() {
            return false;
        }
        let (is_falling, is_reached) = match self.0.adaptive.state.lock().as_deref() {
            Some(State { controller, .. }) if controller.can_cure_timeouts() => {
                (controller.is_falling(), controller.is_reached())
            }
            _ => return false,
        };
        is_falling || (is_reached || self.0.adaptive.was_full.load(Relaxed)) && still_answers()
    }

    #[cold]
    pub(super) fn adapt_to_stream(&self, now: &mut LazyNow) {
        let now = now.get();
        self.steer(self.0.adaptive.state.try_lock(), |controller| controller.note_stream(self.running(), now));
    }

    /// For a call that has found no permit.
    pub(super) fn adapt_to_refusal(&self, now: &mut LazyNow) {
        self.0.note_full();
        if self.0.timing.is_adaptive() && self.0.adaptive.streams.load(Relaxed) >= self.running() {
            let now = now.get();
            self.steer(self.0.adaptive.state.try_lock(), |controller| {
                controller.note_only_streams(self.running(), now);
            });
        }
    }

    fn steer(&self, guard: Option<MutexGuard<'_, Option<Box<State>>>>, tell: impl FnOnce(&mut Controller)) {
        let Some(mut guard) = guard else { return };
        let Some(state) = guard.as_mut() else { return };
        let (from, counted_from) = (state.controller.limit(), state.controller.counts_from());
        tell(&mut state.controller);
        let to = state.controller.limit();
        state.show(to);
        if state.controller.counts_from() != counted_from {
            self.0.adaptive.counts_from.store(state.controller.counts_from().0, Relaxed);
        }
        if to != from {
            self.0.set_limit(to, state.reserve);
            drop(guard);
            self.0.named.reporter.emit(Event::LimitChanged { from, to });
            self.serve_queue();
        }
    }
}
