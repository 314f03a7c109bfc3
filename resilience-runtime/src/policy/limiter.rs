//! What an attempt passes on its way to the body: one way in, and one way out.

use std::task::{Context, Poll};
use std::time::Duration;

use super::Policy;
use crate::context::Priority;
use crate::error::Error;
use crate::telemetry::Reporter;
use crate::util::clock::{LazyNow, Timestamp};
use crate::util::digest::Digest;

/// A policy that admits or refuses each attempt.
pub(crate) trait Limiter: Policy {
    /// What an admitted attempt holds, and gives back to [`release`](Self::release).
    type Permit;

    /// The separate instance for one `per` value.
    fn per_key(&self, key: Digest) -> Result<Self, Error>;

    /// Answers at once where it can, and then allocates nothing.
    fn acquire(&self, demand: &mut Demand<'_>) -> Result<Admission<Self::Permit>, Error>;

    /// Whether a permit no longer holds, after a wait for a later limiter. The attempt then asks anew.
    fn has_lapsed(&self, _now: &mut LazyNow) -> bool {
        false
    }

    /// Whether the clock should be read when a body begins.
    fn wants_latency(&self) -> bool {
        false
    }

    fn release(&self, _permit: Self::Permit, _completion: &mut Completion<'_>) {}
}

pub(crate) struct Demand<'a> {
    pub(crate) function: &'a Reporter,
    pub(crate) priority: Priority,
    pub(crate) deadline: Timestamp,
    pub(crate) now: &'a mut LazyNow,
}

pub(crate) enum Admission<P> {
    Granted(P),
    Waiting(Box<dyn Wait<Permit = P>>),
}

/// A permit that is yet to come: from a queue, from the clock, or from I/O. Dropping this gives up the place.
pub(crate) trait Wait: Send + Sync {
    type Permit;

    fn poll_permit(&mut self, cx: &mut Context<'_>) -> Poll<Result<Self::Permit, Error>>;

    /// When the wait ends by itself. The attempt's own timer watches this.
    fn until(&self) -> Timestamp;

    /// What the attempt gets then. `None` if the wait goes on, to a later `until`.
    fn expire(&mut self) -> Result<Option<Self::Permit>, Error>;
}

/// How an attempt ended.
pub(crate) struct Completion<'a> {
    pub(crate) function: &'a Reporter,
    /// `None` if it says nothing of the dependency: its body never began, its client left, or its class says so.
    pub(crate) failed: Option<bool>,
    /// The wait that a throttled answer asked for.
    pub(crate) throttled_for: Option<Duration>,
    /// Whether the body was stopped, or gave up, before it had its answer.
    pub(crate) cut_off: bool,
    /// `NEVER` if the body never began, or no limiter wanted to know.
    pub(crate) began_at: Timestamp,
    pub(crate) deadline: Timestamp,
    pub(crate) now: &'a mut LazyNow,
}
