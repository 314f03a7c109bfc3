//! One run: Poisson arrivals from a cold start, and what became of them in each body time.

#![allow(
    clippy::cast_precision_loss,
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "the counts are small and positive"
)]

use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use resilience::Registry;
use tokio::time::{Instant, sleep_until};

use super::limiter::{Fixed, Limiter};
use crate::client::Ending;
use crate::dependency::{Bodies, Dependency, HangUps};
use crate::traffic::simulate;

/// When a trial's change comes.
pub const CHANGE_AT: usize = 100;

/// What happens to the dependency.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    /// Nothing.
    None,
    /// It now has so many workers.
    Workers(usize),
    /// Its bodies now take so many times as long.
    Slower(f64),
}

/// The conditions of one run.
#[derive(Clone, Copy, Debug)]
pub struct Trial {
    /// The dependency's workers at the start.
    pub workers: usize,
    /// The mean body time at the start, in milliseconds.
    pub body_millis: u32,
    /// How body times are spread.
    pub bodies: Bodies,
    /// Whether the dependency stops work that nobody waits for.
    pub hang_ups: HangUps,
    /// The calls of all clients, as a multiple of the capacity at the start.
    pub load: f64,
    /// The timeout.
    pub timeout: f64,
    /// What happens at [`CHANGE_AT`].
    pub change: Change,
    /// Each has a limiter of its own, and an equal part of the load.
    pub clients: usize,
    /// Each client starts this long after the one before.
    pub stagger: usize,
    /// How long the run lasts.
    pub length: usize,
    /// Fixes arrivals and body times. Every limiter meets the same calls.
    pub seed: u64,
}

/// One body time of one client.
#[derive(Clone, Copy, Debug, Default)]
struct Slot {
    /// By [`Ending`].
    ended: [u32; 4],
    limit: usize,
}

/// What came of a trial.
#[derive(Clone, Debug)]
pub struct Run(Vec<Vec<Slot>>);

impl Trial {
    /// One client at twice the capacity, with 400 ms bodies, a timeout of 1 s and hang-ups ignored.
    pub fn new(workers: usize, bodies: Bodies) -> Self {
        let (hang_ups, change) = (HangUps::Ignored, Change::None);
        let (body_millis, load, timeout, clients, stagger, length, seed) = (400, 2.0, 2.5, 1, 0, 500, 1);
        Self { workers, body_millis, bodies, hang_ups, load, timeout, change, clients, stagger, length, seed }
    }

    /// `limiter` is handed the timeout.
    ///
    /// # Panics
    /// If a limiter does.
    pub fn run<L: Limiter>(self, limiter: impl Fn(Duration) -> L) -> Run {
        let body = f64::from(self.body_millis);
        let millis = |millis: f64| Duration::from_millis(millis as u64);
        let slots = Arc::new(Mutex::new(vec![vec![Slot::default(); self.length]; self.clients]));
        simulate(self.seed, Registry::builder(), async {
            let limiters = (0..self.clients).map(|_| limiter(millis((body * self.timeout).ceil()))).collect();
            let scene: Arc<(Vec<L>, _)> = Arc::new((limiters, Dependency::new(self.workers, self.hang_ups)));
            let (start, mut rng) = (Instant::now(), fastrand::Rng::with_seed(self.seed));
            let (mut at, mut mean, mut change) = (0.0, body, Some(self.change));
            while at < self.length as f64 {
                if start + millis(at * body) > Instant::now() {
                    sleep_until(start + millis(at * body)).await;
                    // Calls that end in this millisecond go first.
                    tokio::task::yield_now().await;
                }
                match change.take_if(|_| at as usize >= CHANGE_AT) {
                    Some(Change::Workers(workers)) => scene.1.resize(self.workers, workers),
                    Some(Change::Slower(factor)) => mean *= factor,
                    Some(Change::None) | None => {}
                }
                let (client, work) = (rng.usize(..self.clients), self.bodies.draw_around(mean, &mut rng));
                if at as usize >= client * self.stagger {
                    let (scene, slots) = (Arc::clone(&scene), Arc::clone(&slots));
                    start_now(async move {
                        let ending = scene.0[client].call(scene.1.serve(work)).await;
                        let now = (start.elapsed().as_millis() / u128::from(self.body_millis)) as usize;
                        if let Some(slot) = slots.lock().expect("no call panics")[client].get_mut(now) {
                            slot.ended[ending as usize] += 1;
                            slot.limit = scene.0[client].limit();
                        }
                    });
                }
                at -= (1.0 - rng.f64()).ln() / (self.load * self.workers as f64);
            }
        });
        Run(std::mem::take(&mut slots.lock().expect("no call panics")))
    }

    /// The most answers in `span` that any fixed limit gets, if the dependency has had its final workers all along.
    pub fn best_fixed(self, span: Range<usize>) -> f64 {
        let (workers, change) = match self.change {
            Change::Workers(workers) => (workers, Change::None),
            other => (self.workers, other),
        };
        let load = self.load * self.workers as f64 / workers as f64;
        let trial = Self { workers, change, load, clients: 1, length: span.end, ..self };
        // Upwards from the workers in steps of 5%, until two in a row bring nothing.
        let (mut best, mut misses, mut limit) = (0.0, 0, workers);
        while misses < 2 {
            let answers = trial.run(|timeout| Fixed::new(limit, timeout)).count(Ending::Answered, span.clone());
            (best, misses) = if answers > best { (answers, 0) } else { (best, misses + 1) };
            limit += workers.div_ceil(20);
        }
        best
    }
}

/// Most calls are refused at once, and need no task.
fn start_now(call: impl Future<Output = ()> + Send + 'static) {
    let mut call = Box::pin(tokio::task::coop::unconstrained(call));
    if call.as_mut().poll(&mut Context::from_waker(Waker::noop())) == Poll::Pending {
        tokio::spawn(call);
    }
}

impl Run {
    fn by_client(&self, ending: Ending, span: Range<usize>) -> impl Iterator<Item = f64> {
        self.0
            .iter()
            .map(move |slots| slots[span.clone()].iter().map(|slot| f64::from(slot.ended[ending as usize])).sum())
    }

    /// The calls that had this ending in `span`.
    pub fn count(&self, ending: Ending, span: Range<usize>) -> f64 {
        self.by_client(ending, span).sum()
    }

    /// The answers of the client that got fewest.
    pub fn fewest_answers(&self, span: Range<usize>) -> f64 {
        self.by_client(Ending::Answered, span).fold(f64::INFINITY, f64::min)
    }

    /// The share of calls that a limit or a breaker refused.
    pub fn refused(&self, span: Range<usize>) -> f64 {
        let [answered, late, shed, open] = [Ending::Answered, Ending::TimedOut, Ending::Shed, Ending::BreakerOpen]
            .map(|ending| self.count(ending, span.clone()));
        (shed + open) / (answered + late + shed + open)
    }

    /// Whether a breaker refused any call.
    pub fn breaker_opened(&self) -> bool {
        self.count(Ending::BreakerOpen, 0..self.0[0].len()) > 0.0
    }

    /// The mean of the first client's limit.
    pub fn limit(&self, span: Range<usize>) -> f64 {
        let limits = || self.0[0][span.clone()].iter().map(|slot| slot.limit).filter(|&limit| limit > 0);
        limits().sum::<usize>() as f64 / limits().count() as f64
    }
}
