//! What a bulkhead knows of each function that shares it, so that a quick one is not judged by a slow one's bodies.
//!
//! Only a function's own bodies renew its estimate, and while others keep the permits busy a shed function has none. So
//! once an estimate is stale, one call waits without it, as a probe.

use std::time::Duration;

use super::estimate::{BodyTimes, Estimate};
use crate::context::Priority;
use crate::util::clock::Timestamp;

/// Any further function has no estimate, and waits as it would for a plain semaphore.
const MAX_FUNCTIONS: usize = 64;

/// Each body that is timed takes this share off every function's `work`.
const DECAY: u32 = 64;

/// An estimate is stale after this long, or this many of its mean body times if that is longer, so that probes which
/// fail waste little of one permit.
const STALE_AFTER: Duration = Duration::from_secs(1);
const STALE_AFTER_BODIES: u32 = 4;

#[derive(Debug, Default)]
struct Function {
    name: &'static str,
    body_times: BodyTimes,
    /// When a body was last timed, or a probe queued.
    checked_at: Timestamp,
    /// Whether that was a probe.
    is_probing: bool,
    /// A moving sum of the times that its bodies held permits.
    work: Duration,
    /// By priority.
    waiting: [usize; 3],
}

/// A body that was timed.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sample {
    /// Until it answered, or opened its stream.
    pub(super) took: Duration,
    /// Until its permit came back.
    pub(super) held: Duration,
    pub(super) ended_at: Timestamp,
    /// Then both times are a guess.
    pub(super) cut_off: bool,
}

/// A place in the table, or none.
#[derive(Clone, Copy, Debug)]
pub(super) struct FunctionId(usize);

#[derive(Debug, Default)]
pub(super) struct Functions(Vec<Function>);

impl Functions {
    pub(super) fn id(&mut self, name: &'static str) -> FunctionId {
        let known = self.0.iter().position(|function| function.name == name);
        let id = FunctionId(known.unwrap_or(self.0.len()));
        if known.is_none() && self.0.len() < MAX_FUNCTIONS {
            // Most bulkheads have one function, and `per` can make many of them.
            self.0.reserve_exact(1);
            self.0.push(Function { name, ..Function::default() });
        }
        id
    }

    pub(super) fn add_body_time(&mut self, id: FunctionId, Sample { took, held, ended_at, cut_off }: Sample) {
        for function in &mut self.0 {
            function.work = function.work.saturating_sub(function.work / DECAY);
        }
        if let Some(function) = self.0.get_mut(id.0) {
            let refuted = !cut_off && function.body_times.estimate.is_some_and(|estimate| estimate.is_refuted_by(took));
            if function.is_probing && refuted {
                (function.body_times, function.work) = Default::default();
            }
            (function.checked_at, function.is_probing) = (ended_at, false);
            function.body_times.add(took, held);
            function.work = function.work.saturating_add(held);
        }
    }

    pub(super) fn estimate(&self, id: FunctionId) -> Option<Estimate> {
        let estimate = self.0.get(id.0)?.body_times.estimate?;
        Some(if self.is_light(id) { estimate.hopeful() } else { estimate })
    }

    /// A function that is alone needs no probe, because every permit that comes free runs one of its bodies.
    pub(super) fn needs_probe(&self, id: FunctionId, now: Timestamp) -> bool {
        let Some(Function { body_times: BodyTimes { estimate: Some(estimate), .. }, checked_at, .. }) =
            self.0.get(id.0)
        else {
            return false;
        };
        self.0.len() > 1 && now.since(*checked_at) >= estimate.mean.saturating_mul(STALE_AFTER_BODIES).max(STALE_AFTER)
    }

    /// False if the function needs none.
    pub(super) fn start_probe(&mut self, id: FunctionId, now: Timestamp) -> bool {
        let needed = self.needs_probe(id, now);
        if needed {
            (self.0[id.0].checked_at, self.0[id.0].is_probing) = (now, true);
        }
        needed
    }

    /// Whether it holds the permits so little, beside another function, that shedding it would relieve nothing.
    pub(super) fn is_light(&self, id: FunctionId) -> bool {
        self.0.get(id.0).is_none_or(|own| self.0.iter().any(|other| own.work < other.work / 4))
    }

    pub(super) fn count_waiter(&mut self, id: FunctionId, priority: Priority, change: isize) {
        if let Some(function) = self.0.get_mut(id.0) {
            let waiting = &mut function.waiting[priority as usize];
            *waiting = waiting.saturating_add_signed(change);
        }
    }

    /// The least time for `limit` permits to reach a new call of `priority`. Only whole rounds of one function's
    /// bodies count: the running ones may all be about to finish, and a few slow ones leave permits for the rest.
    pub(super) fn least_wait(&self, priority: Priority, limit: usize) -> Duration {
        let waits = self.0.iter().filter_map(|function| {
            let ahead = function.waiting[priority as usize..].iter().sum();
            Some(function.body_times.estimate?.mean.saturating_mul(rounds(ahead, limit)))
        });
        waits.fold(Duration::ZERO, Duration::saturating_add)
    }
}

pub(super) fn rounds(waiters: usize, limit: usize) -> u32 {
    u32::try_from(waiters / limit).unwrap_or(u32::MAX)
}
