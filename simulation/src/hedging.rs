//! What a hedge does to the tail and to the load, when calls stall, when all turn slow, and under overload.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use resilience::{Error, Registry, bulkhead, hedge, timeout};
use tokio::time::Instant;

use crate::dependency::{Bodies, CAPACITY, Dependency, HangUps, WORKERS};
use crate::traffic::{arrivals, count, open_loop, simulate};

const TIMEOUT: Duration = Duration::from_secs(2);
const AMPLE: usize = 100_000;

/// Sends a call's requests.
pub trait Hedger: Send + Sync + 'static {
    /// Whether the call was answered.
    fn call(&self, request: Request) -> impl Future<Output = bool> + Send;
}

/// Sends one request.
#[derive(Debug)]
pub struct Unhedged;

impl Hedger for Unhedged {
    async fn call(&self, request: Request) -> bool {
        request.send().await.is_ok()
    }
}

/// `#[hedge]`, with no options.
#[derive(Debug)]
pub struct Ours;

impl Hedger for Ours {
    async fn call(&self, request: Request) -> bool {
        #[hedge]
        async fn hedged(request: Request) -> Result<(), Error> {
            request.send().await
        }
        hedged(request).await.is_ok()
    }
}

/// One call's request. Each copy that is sent needs its own time.
#[derive(Clone)]
pub struct Request {
    server: Arc<Server>,
    sent: Arc<AtomicU32>,
}

struct Server {
    dependency: Dependency,
    start: Instant,
    work: Box<dyn Fn(Duration) -> Duration + Send + Sync>,
}

impl Request {
    /// Through the same timeout and bulkhead, whoever hedges.
    ///
    /// # Errors
    /// Theirs.
    ///
    /// # Cancellation
    /// Dropping this hangs up.
    #[timeout(TIMEOUT)]
    #[bulkhead(name = "hedged")]
    pub async fn send(&self) -> Result<(), Error> {
        self.sent.fetch_add(1, Relaxed);
        self.server.dependency.serve((self.server.work)(self.server.start.elapsed())).await;
        Ok(())
    }
}

/// Of the calls after the warm-up.
#[derive(Clone, Copy, Debug)]
pub struct Figures {
    /// Of all calls' latencies.
    pub p99: Duration,
    /// Requests beyond each call's first, as a share of calls.
    pub extra_load: f64,
    /// Calls a second that were answered within the timeout.
    pub answered: f64,
}

struct Scene {
    per_second: f64,
    measured: Range<u32>,
    workers: usize,
    limit: usize,
    hang_ups: HangUps,
}

impl Scene {
    fn with_room(measured: Range<u32>) -> Self {
        Self { per_second: 500.0, measured, workers: AMPLE, limit: AMPLE, hang_ups: HangUps::Honoured }
    }

    fn run<H: Hedger>(
        self,
        seed: u64,
        hedger: impl FnOnce() -> H,
        work: impl Fn(Duration) -> Duration + Send + Sync + 'static,
    ) -> Figures {
        let settings = Registry::builder().bulkhead("hedged", |bulkhead| bulkhead.limit(self.limit));
        let mut calls = simulate(seed, settings, async {
            let (hedger, dependency) = (Arc::new(hedger()), Dependency::new(self.workers, self.hang_ups));
            let server = Arc::new(Server { dependency, start: Instant::now(), work: Box::new(work) });
            let times = arrivals(self.per_second, 0..self.measured.end, fastrand::Rng::with_seed(!seed));
            let calls = times.map(|at| {
                let (hedger, request) =
                    (Arc::clone(&hedger), Request { server: Arc::clone(&server), sent: Arc::default() });
                let call = async move {
                    let (began, sent) = (Instant::now(), Arc::clone(&request.sent));
                    let answered = hedger.call(request).await;
                    (at, began.elapsed(), answered, sent.load(Relaxed))
                };
                (at, call)
            });
            open_loop(calls).await
        });
        calls.retain(|(at, ..)| at.as_secs() >= self.measured.start.into());
        calls.sort_by_key(|(_, took, ..)| *took);
        let answered = count(calls.iter().filter(|(_, took, answered, _)| *answered && *took <= TIMEOUT));
        Figures {
            p99: calls[calls.len() * 99 / 100].1,
            extra_load: f64::from(calls.iter().map(|(.., sent)| sent.saturating_sub(1)).sum::<u32>()) / count(&calls),
            answered: answered / f64::from(self.measured.end - self.measured.start),
        }
    }
}

fn stalling() -> Duration {
    Duration::from_millis(if fastrand::f64() < 0.03 { 1000 } else { fastrand::u64(8..=12) })
}

/// Bodies of about 10 ms, of which 3% stall for a second.
pub fn stalls<H: Hedger>(seed: u64, hedger: impl FnOnce() -> H) -> Figures {
    Scene::with_room(10..40).run(seed, hedger, |_| stalling())
}

/// The 10 s after all those bodies have turned 20 times slower.
pub fn slowdown<H: Hedger>(seed: u64, hedger: impl FnOnce() -> H) -> Figures {
    let work =
        |at: Duration| if at.as_secs() < 10 { stalling() } else { Duration::from_millis(fastrand::u64(160..=240)) };
    Scene::with_room(10..20).run(seed, hedger, work)
}

/// Useful work as a share of capacity, at `load` times capacity, behind a bulkhead a quarter above the workers.
pub fn overload<H: Hedger>(seed: u64, load: f64, bodies: Bodies, hang_ups: HangUps, hedger: impl FnOnce() -> H) -> f64 {
    let scene =
        Scene { per_second: load * CAPACITY, measured: 30..330, workers: WORKERS, limit: WORKERS * 5 / 4, hang_ups };
    scene.run(seed, hedger, move |_| bodies.draw(&mut fastrand::Rng::new())).answered / CAPACITY
}
