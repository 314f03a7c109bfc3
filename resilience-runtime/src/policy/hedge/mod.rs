//! The hedge: when a slow attempt gets another copy. The race between the copies is in `pipeline`.

mod controller;
mod latencies;
mod options;
mod status;

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

use self::controller::Controller;
pub use self::options::HedgeOptions;
pub use self::status::HedgeStatus;
use crate::policy::{Policy, SettingsOf, constructor};
use crate::telemetry::{Event, Reporter};
use crate::util::clock::{Timestamp, nanos};

/// Starts another copy of a slow attempt, and takes the first success: `#[hedge]` as a plain type. Clones share what
/// they have learnt, and one budget.
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// use std::time::Duration;
///
/// let hedge = resilience::Hedge::new("eta", |h| h.after(Duration::from_millis(50)))?;
/// let mut latencies = vec![10, 60_000];
/// let fastest = hedge.call(|| {
///     let millis = latencies.pop().unwrap();
///     async move {
///         tokio::time::sleep(Duration::from_millis(millis)).await;
///         Ok::<_, std::io::Error>(millis)
///     }
/// });
/// assert_eq!(fastest.await?, 10);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Hedge(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    reporter: Reporter,
    /// The controller's, in nanoseconds, so that a call takes the lock only once.
    delay: AtomicU64,
    uncounted_calls: AtomicU32,
    controller: Mutex<Controller>,
}

impl Hedge {
    constructor!(HedgeOptions, "If an option is out of range.");

    /// When to start the next copy, after one that began at `began_at`.
    #[inline]
    pub(crate) fn next_copy_at(&self, began_at: Timestamp) -> Timestamp {
        began_at.after_nanos(self.0.delay.load(Relaxed))
    }

    /// Adds to the budget, for a call whose first body has begun.
    #[inline]
    pub(crate) fn count_call(&self) {
        self.0.uncounted_calls.fetch_add(1, Relaxed);
    }

    /// Takes the age of a first copy whose body has ended or was `cancelled`.
    pub(crate) fn add_latency(&self, age: Duration, cancelled: bool) {
        self.update(|controller| controller.add_latency(age, cancelled));
    }

    pub(crate) fn spend(&self, copy: u32) -> bool {
        self.update(|controller| controller.spend(copy))
    }

    pub(crate) fn note_overload(&self) {
        self.update(Controller::note_overload);
    }

    pub(crate) fn add_race(&self, won: bool) {
        self.update(|controller| controller.add_race(won));
        if won {
            self.0.reporter.emit(Event::HedgeWon);
        }
    }

    pub(crate) fn status(&self) -> HedgeStatus {
        self.update(|controller| controller.status())
    }

    fn update<R>(&self, change: impl FnOnce(&mut Controller) -> R) -> R {
        let mut controller = self.0.controller.lock();
        controller.count_calls(self.0.uncounted_calls.swap(0, Relaxed));
        let result = change(&mut controller);
        self.0.delay.store(controller.delay().map_or(u64::MAX, nanos), Relaxed);
        result
    }
}

impl Policy for Hedge {
    type Options = HedgeOptions;

    fn with_settings(reporter: Reporter, settings: SettingsOf<Self>) -> Self {
        let controller = Mutex::new(Controller::new(settings));
        let hedge = Self(Arc::new(Shared {
            reporter,
            delay: AtomicU64::new(u64::MAX),
            uncounted_calls: AtomicU32::new(0),
            controller,
        }));
        hedge.apply(settings);
        hedge
    }

    fn reporter(&self) -> &Reporter {
        &self.0.reporter
    }

    fn apply(&self, settings: SettingsOf<Self>) {
        self.update(|controller| controller.apply(settings));
    }
}
