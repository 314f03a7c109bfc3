//! Stands in for the reports to `metrics` without the `metrics` feature.

#![expect(clippy::unused_self, reason = "these have the real methods' signatures")]

use std::time::Duration;

use super::{BreakerState, Ended, Event, Reporter};
use crate::util::clock::{LazyNow, Timestamp};

#[derive(Debug)]
pub(crate) struct Occupancy;

impl Reporter {
    pub(crate) fn start_counters(&self) {}

    pub(super) fn count(&self, _: Event) {}

    pub(crate) fn breaker_moved(&self, _: Option<BreakerState>, _: Option<BreakerState>) {}

    pub(crate) fn limit_moved(&self, _: usize, _: usize) {}

    pub(crate) fn show_fleet(&self, _: u64, _: bool) {}

    #[cfg(feature = "idempotent")]
    pub(crate) fn show_unfinished(&self, _: &'static str, _: usize, _: Duration) {}

    #[cfg(feature = "idempotent")]
    pub(crate) fn show_counted(&self, _: bool) {}

    #[inline]
    pub(crate) fn occupy(&self, _: bool, _: &mut LazyNow) -> Occupancy {
        Occupancy
    }

    #[cfg(feature = "cache")]
    #[inline]
    pub(crate) fn cache_served(&self, _: super::Served, _: Timestamp) {}

    pub(crate) fn body_ended(&self, _: Ended, _: Duration, _: Timestamp) {}
}
