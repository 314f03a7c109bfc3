//! Errors and latency that a test puts into a function's attempts.

use std::time::Duration;

use parking_lot::Mutex;

use crate::error::{Error, ErrorKind};
use crate::util::clock::Timestamp;

/// What happens to a function's attempts in place of, or before, their body.
///
/// It happens where the body would begin, so every policy sees it as the body's doing.
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// use resilience::{ErrorKind, Registry, retry, testing::Fault};
///
/// #[retry(attempts = 3)]
/// async fn stock() -> Result<u32, resilience::Error> { Ok(7) }
///
/// let registry = Registry::builder().build()?;
/// registry.inject("stock", Fault::error(ErrorKind::Timeout).times(2))?;
/// assert_eq!(registry.scope(stock()).await, Ok(7));
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use = "pass it to `Registry::inject`"]
pub struct Fault {
    error: Option<ErrorKind>,
    latency: Duration,
    share: f64,
    rng: fastrand::Rng,
    left: u64,
}

impl Fault {
    /// Attempts fail with an error of `kind`. A breaker counts that as a failure, and a retry or a
    /// fallback takes it if its `on` has the kind. Both take `Timeout` by default.
    pub fn error(kind: ErrorKind) -> Self {
        Self { error: Some(kind), ..Self::latency(Duration::ZERO) }
    }

    /// Attempts wait this long, and then run their body.
    pub fn latency(latency: Duration) -> Self {
        Self { error: None, latency, share: 1.0, rng: fastrand::Rng::with_seed(0), left: u64::MAX }
    }

    /// Makes an error come only after this long.
    pub fn after(self, latency: Duration) -> Self {
        Self { latency, ..self }
    }

    /// Affects only this share of the attempts, from 0.0 to 1.0. The same seed picks the same ones.
    pub fn on_share(self, share: f64, seed: u64) -> Self {
        Self { share, rng: fastrand::Rng::with_seed(seed), ..self }
    }

    /// Ends after it has affected this many attempts.
    pub fn times(self, attempts: u64) -> Self {
        Self { left: attempts, ..self }
    }

    pub(crate) fn problem(&self) -> Option<String> {
        let share = self.share;
        (!(0.0..=1.0).contains(&share)).then(|| format!("a fault's share must be from 0.0 to 1.0, not {share}"))
    }
}

/// One function's fault, in one isolated registry.
#[derive(Debug, Default)]
pub(crate) struct Injector(Mutex<Option<Fault>>);

#[derive(Debug)]
pub(crate) struct InjectedFault {
    /// `None` if there is no wait.
    pub(crate) until: Option<Timestamp>,
    pub(crate) error: Option<Error>,
}

impl Injector {
    pub(crate) fn set(&self, fault: Option<Fault>) {
        *self.0.lock() = fault;
    }

    #[cold]
    pub(crate) fn draw(&self, function: &'static str) -> Option<Box<InjectedFault>> {
        let mut fault = self.0.lock();
        let fault = fault.as_mut().filter(|fault| fault.left > 0)?;
        if fault.rng.f64() >= fault.share {
            return None;
        }
        fault.left -= 1;
        let until = (!fault.latency.is_zero()).then(|| Timestamp::now() + fault.latency);
        let error = fault.error.map(|kind| Error::new(kind, function, &"injected by a test"));
        Some(Box::new(InjectedFault { until, error }))
    }
}
