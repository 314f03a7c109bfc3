//! Stands in for the meter without the `metrics` feature.

#![expect(clippy::unused_self, reason = "these have the meter's signatures")]

use std::time::Duration;

use super::{BreakerState, Ended, Event};
use crate::table::PolicyKind;
use crate::util::clock::{LazyNow, Timestamp};

#[derive(Debug)]
pub(super) struct Meter;

#[derive(Debug)]
pub(crate) struct Occupancy;

impl Meter {
    pub(super) fn new(_: &'static str, _: Option<PolicyKind>) -> Self {
        Self
    }

    pub(super) fn sibling(&self) -> Self {
        Self
    }

    pub(super) fn count(&self, _: Event) {}

    pub(super) fn breaker_moved(&self, _: Option<BreakerState>, _: Option<BreakerState>) {}

    pub(super) fn limit_moved(&self, _: usize, _: usize) {}

    pub(super) fn show_fleet(&self, _: u64, _: bool) {}

    #[cfg(feature = "idempotent")]
    pub(super) fn show_unfinished(&self, _: &'static str, _: usize, _: Duration) {}

    #[cfg(feature = "idempotent")]
    pub(super) fn show_counted(&self, _: bool) {}

    #[inline]
    pub(super) fn occupy(&self, _: bool, _: &mut LazyNow) -> Occupancy {
        Occupancy
    }

    pub(super) fn body_ended(&self, _: Ended, _: Duration, _: Timestamp) {}
}
