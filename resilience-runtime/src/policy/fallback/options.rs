use std::time::Duration;

use crate::settings::options;

options! {
    /// The options of `#[fallback]` and [`Fallback`](crate::Fallback).
    ///
    /// ```
    /// use resilience::{Registry, options::FallbackOptions};
    ///
    /// let options = FallbackOptions::new().capacity(500);
    /// let registry = Registry::builder().fallback("prices", |_| options).build()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    Fallback: FallbackOptions, FallbackSettings, given o {
        /// How old the latest success may be, to serve as the answer. Default: none is kept.
        last_good: Duration, |v| !v.is_zero() => "longer than zero";
        /// The most sets of arguments that `last_good` keeps a success for. Default: 10,000.
        capacity: usize = 10_000, |v| v >= 1 && v <= 10_000_000 => "from 1 to 10000000";
        /// Whether its events carry the text of the body's error, which may hold private data. Default: off.
        report_error: bool = false;
    }
    unless !cfg!(feature = "last_good") && o.last_good.is_some() => "`last_good` needs the `last_good` feature of `resilience`";
}
