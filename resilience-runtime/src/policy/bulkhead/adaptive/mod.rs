//! Feeds a bulkhead's bodies to its controller, and puts the controller's limit in force.
//!
//! | File | Job |
//! |---|---|
//! | `law.rs` | The three rules that move the limit. Read it first. |
//! | `round.rs` | What the rules go by: a round's latency as a multiple of the baseline, which is called its load. |
//! | `evidence.rs` | The signs that justify a first cut: a growing queue, or a cap on the calls in flight. |
//! | `controller.rs` | When a round ends, and what happens when no call is answered. |
//! | `stuck.rs` | Calls that never end. |
//!
//! No sample waits for the controller: a body that ends while another thread has the lock is left out. The limit is only
//! written under that lock, so a reload is never undone.
//!
//! The controller sees a stream until it opens. From then on the stream counts only towards the ceiling, since nothing
//! that it does tells of a queue.

#![allow(
    clippy::cast_precision_loss,
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "a limit is from 1 to a million"
)]

mod controller;
mod evidence;
mod law;
mod round;
mod stuck;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
use std::time::Duration;

use parking_lot::Mutex;

use self::controller::{Controller, Ending, Sample};
use self::stuck::StuckCalls;
use super::options::BulkheadSettings;
use super::{Bulkhead, Semaphore};
use crate::error::ClassKind;
use crate::policy::Completion;
use crate::telemetry::{Event, Reporter};
use crate::util::clock::{LazyNow, Timestamp};

#[derive(Debug, Default)]
pub(super) struct Adaptive {
    /// `None` while the limit is fixed, and for a `per` value until two of its calls overlap.
    state: Mutex<Option<Box<State>>>,
    /// A call that ends before this is of no use to the controller.
    paused_until: AtomicU64,
    /// The controller's `critical_limit`.
    pub(super) critical_limit: AtomicU32,
    /// Whether a call has found no permit since the controller last heard.
    was_full: AtomicBool,
    /// The permits that open streams hold.
    pub(super) streams: AtomicUsize,
}

#[derive(Debug)]
struct State {
    controller: Controller,
    stuck: StuckCalls,
    ceiling: usize,
    reporter: Reporter,
    /// Its part of the gauge. That is nothing until it is used, as the parent of `per` instances never is.
    shown: usize,
}

impl State {
    fn new(&BulkheadSettings { min_limit, limit, .. }: &BulkheadSettings, reporter: &Reporter) -> Box<Self> {
        let (controller, stuck) = (Controller::new(min_limit, limit), StuckCalls::default());
        Box::new(Self { controller, stuck, ceiling: limit, reporter: reporter.clone(), shown: 0 })
    }

    fn limit(&self) -> usize {
        (self.controller.limit() + self.stuck.count).min(self.ceiling)
    }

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
    /// Puts `settings` in force. Only a `per` value `is_lazy`.
    pub(super) fn configure(&self, settings: &BulkheadSettings, is_lazy: bool) {
        let &BulkheadSettings { adaptive, min_limit, limit, reserve, .. } = settings;
        let mut state = self.adaptive.state.lock();
        self.is_adaptive.store(adaptive, Relaxed);
        self.adaptive.critical_limit.store(0, Relaxed);
        let new = || (!is_lazy).then(|| State::new(settings, &self.named.reporter));
        *state = if adaptive { state.take().or_else(new) } else { None };
        let Some(state) = state.as_mut() else { return self.set_limit(limit, reserve) };
        state.ceiling = limit;
        state.controller.set_bounds(min_limit, limit);
        let limit = state.limit();
        self.set_limit(limit, reserve);
        if state.shown > 0 {
            state.show(limit);
        }
    }

    /// The settings, with the limit that is in force. An adaptive limit leaves out the streams that are open.
    pub(super) fn settings(&self) -> BulkheadSettings {
        let (settings, limit) = (self.named.settings(), self.limit.load(Relaxed).max(1));
        let with_streams = || (limit + self.adaptive.streams.load(Relaxed)).min(settings.limit);
        BulkheadSettings { limit: if self.is_adaptive() { with_streams() } else { limit }, ..settings }
    }

    #[inline]
    pub(super) fn is_adaptive(&self) -> bool {
        self.is_adaptive.load(Relaxed)
    }

    pub(super) fn note_full(&self) {
        if self.is_adaptive() && !self.adaptive.was_full.load(Relaxed) {
            self.adaptive.was_full.store(true, Relaxed);
        }
    }

    fn awaiting_answers(&self) -> usize {
        self.permits.taken().saturating_sub(self.adaptive.streams.load(Relaxed))
    }
}

impl Bulkhead {
    /// Takes a body that still holds its permit.
    pub(super) fn adapt(&self, completion: &mut Completion<'_>) {
        let now = completion.now.get();
        let ending = match completion.class.kind() {
            _ if completion.cut_off && now >= completion.deadline => Ending::TimedOut,
            Some(ClassKind::Throttled) => Ending::Throttled,
            _ if completion.failed == Some(false) => Ending::Answered,
            _ => Ending::Unanswered,
        };
        self.add_sample(completion.function, completion.began_at, ending, now);
    }

    /// Takes a body that has opened a stream, before that counts among the open ones.
    pub(crate) fn adapt_to_stream(&self, function: &Reporter, began_at: Timestamp, now: &mut LazyNow) {
        if self.0.is_adaptive() && began_at != Timestamp::NEVER {
            self.add_sample(function, began_at, Ending::Answered, now.get());
        }
    }

    /// Whether a timeout after `latency` may be this bulkhead's own doing, and so says nothing of the dependency's health.
    pub(crate) fn explains_timeout(&self, latency: Duration) -> bool {
        let state = self.0.adaptive.state.lock();
        state.as_ref().is_some_and(|state| state.controller.explains_timeout(latency, self.0.awaiting_answers()))
    }

    /// For a call that has found no permit.
    pub(super) fn look_for_stuck_calls(&self, now: &mut LazyNow) {
        if self.0.is_adaptive() {
            self.update_limit(|state, running| {
                if state.limit() < state.ceiling {
                    state.stuck.note_full(running, now.get());
                }
            });
        }
    }

    fn add_sample(&self, function: &Reporter, began_at: Timestamp, ending: Ending, now: Timestamp) {
        let Adaptive { paused_until, critical_limit, was_full, .. } = &self.0.adaptive;
        if now.0 < paused_until.load(Relaxed) {
            return;
        }
        self.update_limit(|State { controller, stuck, .. }, running| {
            controller.was_full |= was_full.load(Relaxed) && was_full.swap(false, Relaxed);
            if stuck.note_end(began_at, running, now) {
                let running = running - stuck.count;
                controller.add(Sample { function: function.name(), began_at, ending, running }, now);
            }
            if let Some(until) = controller.paused_until.take() {
                paused_until.store(until.0, Relaxed);
            }
            critical_limit.store(controller.critical_limit(), Relaxed);
        });
    }

    /// Hands `change` the state and the calls in flight, unless another thread has the lock. Puts the new limit in force.
    fn update_limit(&self, change: impl FnOnce(&mut State, usize)) {
        let Semaphore { adaptive, named, .. } = &*self.0;
        let (Some(mut guard), running) = (adaptive.state.try_lock(), self.0.awaiting_answers().max(1)) else { return };
        if guard.is_none() && running > 1 && self.0.is_adaptive() {
            *guard = Some(State::new(&named.settings(), &named.reporter));
        }
        let Some(state) = guard.as_mut() else { return };
        let from = state.limit();
        change(state, running);
        let to = state.limit();
        state.show(to);
        if to != from {
            self.0.set_limit(to, named.settings().reserve);
            drop(guard);
            named.reporter.emit(Event::LimitChanged { from, to });
            self.serve_queue();
        }
    }
}
