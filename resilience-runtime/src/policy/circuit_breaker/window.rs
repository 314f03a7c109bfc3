//! The sliding window of a closed breaker: run-length encoded for a count of calls, and in buckets for a time.
//!
//! `total` is always the sum of the groups, so a rate costs no scan.

use std::collections::VecDeque;

use super::options::BreakerSettings;
use crate::settings::Window;
use crate::util::clock::{Timestamp, nanos};

const TIME_BUCKETS: u8 = 100;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tally {
    pub(crate) calls: u64,
    pub(crate) failed: u64,
    pub(crate) slow: u64,
}

impl Tally {
    pub(super) fn add(&mut self, other: Self) {
        self.calls += other.calls;
        self.failed += other.failed;
        self.slow += other.slow;
    }

    fn remove(&mut self, other: Self) {
        self.calls -= other.calls;
        self.failed -= other.failed;
        self.slow -= other.slow;
    }

    #[inline]
    pub(super) fn is_clean(self) -> bool {
        self.failed == 0 && self.slow == 0
    }

    #[expect(clippy::cast_precision_loss, reason = "no window holds 2^53 calls")]
    pub(super) fn reaches_a_rate(self, settings: &BreakerSettings) -> bool {
        let share = |count: u64| count as f64 / self.calls as f64;
        share(self.failed) >= settings.failure_rate || share(self.slow) >= settings.slow_rate
    }
}

/// Results in groups, oldest first. In a time window a group is a hundredth of the window. In a
/// count window it is one bad call, or a run of good ones.
#[derive(Debug)]
pub(super) struct SlidingWindow {
    window: Window,
    groups: VecDeque<(u64, Tally)>,
    total: Tally,
}

impl SlidingWindow {
    pub(super) fn new(window: Window) -> Self {
        // A time window gains groups through successes, which must not allocate.
        let room = if matches!(window, Window::Time(_)) { usize::from(TIME_BUCKETS) + 1 } else { 1 };
        Self { window, groups: VecDeque::with_capacity(room), total: Tally::default() }
    }

    pub(super) fn total(&self) -> Tally {
        self.total
    }

    /// A count window keeps its results when it is resized. Any other change empties the window.
    pub(super) fn reshape(&mut self, window: Window) {
        match (self.window, window) {
            (Window::Calls(_), Window::Calls(_)) => self.window = window,
            (old, new) if old != new => *self = Self::new(window),
            _ => {}
        }
    }

    /// Adds results that came before `self.good_until()`, and were neither failed nor slow.
    pub(super) fn add_good(&mut self, calls: u32) {
        let bucket = self.groups.back().map_or(0, |(bucket, _)| *bucket);
        self.push(bucket, Tally { calls: calls.into(), ..Tally::default() });
    }

    pub(super) fn add(&mut self, result: Tally, now: Timestamp) {
        self.push(self.bucket_width().map_or(0, |width| now.0 / width), result);
        self.forget_old(now);
    }

    /// Until when good results can be handed in later, in one lot, with the same effect.
    pub(super) fn good_until(&self) -> Timestamp {
        match (self.bucket_width(), self.groups.back()) {
            (None, _) => Timestamp::NEVER,
            (Some(width), Some((bucket, _))) => Timestamp((bucket + 1).saturating_mul(width)),
            (Some(_), None) => Timestamp::MIN,
        }
    }

    /// The number of good results in a row after which more of them change nothing.
    pub(super) fn saturation(&self) -> u32 {
        match self.window {
            Window::Calls(size) => size,
            Window::Time(_) => u32::MAX,
        }
    }

    pub(super) fn forget_old(&mut self, now: Timestamp) {
        let current_bucket = self.bucket_width().map_or(0, |width| now.0 / width);
        while let Some((bucket, oldest)) = self.groups.front_mut() {
            let excess = match self.window {
                Window::Calls(size) => self.total.calls.saturating_sub(size.into()),
                Window::Time(_) if *bucket + u64::from(TIME_BUCKETS) <= current_bucket => oldest.calls,
                Window::Time(_) => 0,
            };
            if excess < oldest.calls {
                oldest.calls -= excess;
                self.total.calls -= excess;
                return;
            }
            self.total.remove(*oldest);
            self.groups.pop_front();
        }
    }

    fn bucket_width(&self) -> Option<u64> {
        match self.window {
            Window::Calls(_) => None,
            Window::Time(span) => Some(nanos(span).div_ceil(TIME_BUCKETS.into())),
        }
    }

    fn push(&mut self, bucket: u64, results: Tally) {
        self.total.add(results);
        match (self.groups.back_mut(), self.window) {
            (Some((_, last)), Window::Calls(_)) if last.is_clean() && results.is_clean() => last.add(results),
            (Some((latest, last)), Window::Time(_)) if *latest >= bucket => last.add(results),
            _ => self.groups.push_back((bucket, results)),
        }
    }
}
