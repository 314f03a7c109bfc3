use std::time::Duration;

use crate::settings::options;

options! {
    /// The options of `#[retry]` and [`Retry`](crate::Retry).
    ///
    /// ```
    /// use std::time::Duration;
    /// use resilience::{Registry, options::RetryOptions};
    ///
    /// let options = RetryOptions::new().attempts(5).delay(Duration::from_millis(50));
    /// let registry = Registry::builder().retry("stock", |_| options).build()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    Retry: RetryOptions, RetrySettings, given o {
        /// Attempts in all, the first included. Default: 3.
        attempts: u32 = 3, |v| v >= 1 => "at least 1: it counts the first attempt too";
        /// The first pause. Default: 100 ms.
        delay: Duration = Duration::from_millis(100);
        /// Each pause is this many times the one before. Default: 2.0.
        multiplier: f64 = 2.0, |v| v >= 1.0 && v.is_finite() => "a finite number, 1.0 or more";
        /// The longest pause. A server's hint above it ends the retries. Default: 10 s.
        max_delay: Duration = Duration::from_secs(10);
        /// The largest random share taken off each pause, or added to a hint. Default: 0.5.
        jitter: f64 = 0.5, |v| v >= 0.0 && v <= 1.0 => "a share from 0.0 to 1.0";
        /// Retries allowed for each call of the last 10 s, above a reserve of 100. Default: 0.2.
        budget: f64 = 0.2, |v| v >= 0.0 && v.is_finite() => "a finite number, 0.0 or more";
        /// Whether its events carry the text of the body's error, which may hold private data. Default: off.
        report_error: bool = false;
    }
}
