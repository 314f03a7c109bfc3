//! What a bulkhead knows of each function that shares it, so that a quick one is not judged by a slow one's bodies.

use std::time::Duration;

use super::estimate::{BodyTimes, Estimate};
use crate::context::Priority;

/// Any further function has no estimate, and waits as it would for a plain semaphore.
const MAX_FUNCTIONS: usize = 64;

/// Each body that is timed takes this share off every function's `work`.
const DECAY: u32 = 64;

#[derive(Debug)]
struct Function {
    name: &'static str,
    body_times: BodyTimes,
    /// A moving sum of its bodies' times.
    work: Duration,
    /// By priority.
    waiting: [usize; 3],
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
            self.0.push(Function { name, body_times: BodyTimes::default(), work: Duration::ZERO, waiting: [0; 3] });
        }
        id
    }

    pub(super) fn add_body_time(&mut self, id: FunctionId, took: Duration) {
        for function in &mut self.0 {
            function.work = function.work.saturating_sub(function.work / DECAY);
        }
        if let Some(function) = self.0.get_mut(id.0) {
            function.body_times.add(took);
            function.work = function.work.saturating_add(took);
        }
    }

    pub(super) fn estimate(&self, id: FunctionId) -> Option<Estimate> {
        let estimate = self.0.get(id.0)?.body_times.estimate?;
        Some(if self.is_light(id) { estimate.hopeful() } else { estimate })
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
