//! The adaptive limits of other crates. Each starts at 20 and may go from 1 to 1,000, as ours does, refuses a call that
//! finds no permit, and is told of every timeout.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use congestion_limiter::aggregation::Percentile;
use congestion_limiter::limiter::{DefaultLimiter, Limiter as _, Outcome};
use congestion_limiter::limits::{self, LimitAlgorithm, Windowed};
use resilience_simulation::Ending;
use resilience_simulation::adaptive::{Limiter, Run, Trial};
use tokio::time::{Instant, timeout};
use tower_resilience_adaptive::{Aimd, ConcurrencyAlgorithm, Gradient2, Vegas};

const FIRST: usize = 20;
const MOST: usize = 1000;

pub(crate) type Algorithm = (&'static str, fn(Trial) -> Run);

/// Its Gradient is left out, because it panics when a latency is below the mean.
pub(crate) const CONGESTION_LIMITER: [Algorithm; 3] = [
    ("AIMD", |trial| congestion(trial, || limits::Aimd::new_with_initial_limit(FIRST))),
    ("Vegas", |trial| congestion(trial, || limits::Vegas::new_with_initial_limit(FIRST))),
    ("windowed Vegas", |trial| congestion(trial, || windowed(limits::Vegas::new_with_initial_limit(FIRST)))),
];

pub(crate) const TOWER_RESILIENCE: [Algorithm; 3] = [
    // Its defaults halve the limit at every call over 100 ms. Here slow is four fifths of the timeout, and costs a tenth.
    ("AIMD", |trial| {
        let aimd = || Aimd::builder().initial_limit(FIRST).max_limit(MOST).decrease_factor(0.9);
        tower(trial, |timeout| aimd().latency_threshold(timeout * 4 / 5).build().expect("valid"))
    }),
    ("Vegas", |trial| tower(trial, |_| Vegas::builder().initial_limit(FIRST).max_limit(MOST).build().expect("valid"))),
    ("Gradient2", |trial| {
        tower(trial, |_| Gradient2::builder().initial_limit(FIRST).max_limit(MOST).build().expect("valid"))
    }),
];

fn windowed<A: LimitAlgorithm>(algorithm: A) -> Windowed<A, Percentile> {
    Windowed::new(algorithm, Percentile::default())
}

struct Congestion<A> {
    limiter: DefaultLimiter<A>,
    limit: AtomicUsize,
    timeout: Duration,
}

fn congestion<A>(trial: Trial, algorithm: impl Fn() -> A) -> Run
where
    A: LimitAlgorithm + std::fmt::Debug + Send + Sync + 'static,
{
    trial.run(|timeout| Congestion { limiter: DefaultLimiter::new(algorithm()), limit: FIRST.into(), timeout })
}

impl<A: LimitAlgorithm + std::fmt::Debug + Send + Sync + 'static> Limiter for Congestion<A> {
    async fn call(&self, work: impl Future<Output = ()> + Send) -> Ending {
        let Some(token) = self.limiter.try_acquire().await else { return Ending::Shed };
        let (outcome, ending) = match timeout(self.timeout, work).await {
            Ok(()) => (Outcome::Success, Ending::Answered),
            Err(_) => (Outcome::Overload, Ending::TimedOut),
        };
        self.limit.store(self.limiter.release(token, Some(outcome)).await, Relaxed);
        ending
    }

    fn limit(&self) -> usize {
        self.limit.load(Relaxed)
    }
}

/// Its service reads the system's clock, so this tells its algorithm what the service would, by tokio's.
struct Tower<A> {
    algorithm: A,
    /// Each running call holds a clone.
    running: Arc<()>,
    timeout: Duration,
}

fn tower<A: ConcurrencyAlgorithm + 'static>(trial: Trial, algorithm: impl Fn(Duration) -> A) -> Run {
    trial.run(|timeout| Tower { algorithm: algorithm(timeout), running: Arc::new(()), timeout })
}

impl<A: ConcurrencyAlgorithm + 'static> Limiter for Tower<A> {
    async fn call(&self, work: impl Future<Output = ()> + Send) -> Ending {
        let running = || Arc::strong_count(&self.running) - 1;
        if running() >= self.algorithm.limit() {
            return Ending::Shed;
        }
        let (_permit, began) = (Arc::clone(&self.running), Instant::now());
        if timeout(self.timeout, work).await.is_ok() {
            self.algorithm.record_success_with_load(began.elapsed(), running());
            Ending::Answered
        } else {
            self.algorithm.record_failure();
            Ending::TimedOut
        }
    }

    fn limit(&self) -> usize {
        self.algorithm.limit()
    }
}
