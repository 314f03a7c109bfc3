//! Exponential backoff with jitter.

use std::time::Duration;

use crate::util::clock::scale;

/// Pauses that grow from `first` up to `longest`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Backoff {
    pub(crate) first: Duration,
    pub(crate) longest: Duration,
}

impl Backoff {
    /// The doubled pause after so many failures in a row, counted from 1.
    #[cfg(any(feature = "idempotent", feature = "fleet"))]
    pub(crate) fn after(self, failures: u32) -> Duration {
        self.growing_by(2.0, failures)
    }

    pub(crate) fn growing_by(self, multiplier: f64, failures: u32) -> Duration {
        scale(self.first, multiplier.powf(failures.saturating_sub(1).into())).min(self.longest)
    }

    #[cfg(any(feature = "idempotent", feature = "fleet"))]
    pub(crate) fn jittered(self, failures: u32) -> Duration {
        jitter(self.after(failures), 0.5)
    }
}

/// Less a random part of up to `share`, so that those who failed together do not come back together.
pub(crate) fn jitter(pause: Duration, share: f64) -> Duration {
    pause.saturating_sub(scale(pause, share * fastrand::f64()))
}
