use std::time::Duration;

use crate::settings::options;

options! {
    /// The options of `#[hedge]` and [`Hedge`](crate::Hedge).
    ///
    /// ```
    /// use resilience::{Registry, options::HedgeOptions};
    ///
    /// let options = HedgeOptions::new().budget(0.1);
    /// let registry = Registry::builder().hedge("eta", |_| options).build()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    Hedge: HedgeOptions, HedgeSettings, given o {
        /// When the next copy starts. Default: the latency that all but `budget` of the calls stay under.
        after: Duration;
        /// The most extra copies, as a share of calls. Default: 0.05.
        budget: f64 = 0.05, |v| v >= 0.0 && v <= 1.0 => "a share from 0.0 to 1.0";
        /// Copies in all, the first included. Default: 2.
        copies: u32 = 2, |v| v >= 1 && v <= 10 => "from 1 to 10: it counts the first copy too";
    }
}
