//! Exponential backoff with jitter.

use std::time::Duration;

use crate::clock::scale;

/// Pauses that double from `first` up to `longest`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Backoff {
    pub(crate) first: Duration,
    pub(crate) longest: Duration,
}

impl Backoff {
    /// The pause after so many failures in a row, counted from 1.
    pub(crate) fn after(self, failures: u32) -> Duration {
        scale(self.first, f64::from(failures.saturating_sub(1)).exp2()).min(self.longest)
    }

    /// Less a random share of up to half, so that those who failed together do not come back together.
    pub(crate) fn jittered(self, failures: u32) -> Duration {
        scale(self.after(failures), 1.0 - fastrand::f64() / 2.0)
    }
}
