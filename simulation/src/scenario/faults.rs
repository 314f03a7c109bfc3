//! A dependency that fails in one of four ways, behind a breaker with no options set.

use std::sync::Arc;
use std::time::Duration;

use resilience::{Registry, circuit_breaker};
use tokio::time::{Instant, sleep};

use crate::traffic::{Clock, arrivals, count, open_loop, run_on};

const LATENCY: Duration = Duration::from_millis(20);
const BLIP_AT: Duration = Duration::from_secs(5);
/// Late enough to fill every breaker's window with successes.
const DEATH_AT: Duration = Duration::from_secs(30);

/// How the dependency fails.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// Every call fails for so long, from second 5.
    Blip(Duration),
    /// Each call fails with this probability.
    Partial(f64),
    /// Every call fails from second 5 to second 15 of each minute.
    Outages,
    /// Every call fails from second 30.
    Dead,
}

impl Fault {
    fn fails(self, at: Duration, rng: &mut fastrand::Rng) -> bool {
        match self {
            Self::Blip(length) => (BLIP_AT..BLIP_AT + length).contains(&at),
            Self::Partial(share) => rng.f64() < share,
            Self::Outages => (5..15).contains(&(at.as_secs() % 60)),
            Self::Dead => at >= DEATH_AT,
        }
    }
}

/// A fault, and the calls that meet it.
#[derive(Clone, Copy, Debug)]
pub struct Trial {
    /// How the dependency fails.
    pub fault: Fault,
    /// The mean rate of calls.
    pub per_second: f64,
    /// How long they keep coming.
    pub seconds: u32,
    /// Fixes the arrivals, and which of them fail.
    pub seed: u64,
}

/// A circuit breaker of any library.
pub trait Breaker: Send + Sync + 'static {
    /// Makes one call to [`answer`] through the breaker, and tells whether it was refused.
    fn refuses(&self, fails: bool) -> impl Future<Output = bool> + Send;
}

/// The dependency, which takes 20 ms either way.
///
/// # Errors
/// If it `fails`.
pub async fn answer(fails: bool) -> Result<(), ()> {
    sleep(LATENCY).await;
    if fails { Err(()) } else { Ok(()) }
}

/// `#[circuit_breaker]`.
#[derive(Clone, Copy, Debug)]
pub struct Attribute;

pub(super) enum Failed {
    AtTheHost,
    AtTheBreaker,
}

impl From<resilience::Error> for Failed {
    fn from(_: resilience::Error) -> Self {
        Self::AtTheBreaker
    }
}

#[circuit_breaker]
async fn guarded(fails: bool) -> Result<(), Failed> {
    answer(fails).await.map_err(|()| Failed::AtTheHost)
}

impl Breaker for Attribute {
    async fn refuses(&self, fails: bool) -> bool {
        matches!(guarded(fails).await, Err(Failed::AtTheBreaker))
    }
}

/// What a breaker did in a trial.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Refusals {
    /// The share of all calls that it refused.
    pub of_all: f64,
    /// The share that it refused of the calls that would have succeeded.
    pub of_healthy: f64,
    /// The share that it let through of the calls that would have failed.
    pub failing_passed: f64,
    /// From the first call that fails to the first refusal.
    pub opened_after: Option<Duration>,
    /// How late the latest call began. On the real clock, a busy machine shows here.
    pub lag: Duration,
}

struct Call {
    at: Duration,
    lag: Duration,
    fails: bool,
    refused: bool,
}

/// Runs `trial` through the breaker that `make` gives, which it calls inside the runtime.
pub fn refusals<B: Breaker>(trial: Trial, clock: Clock, make: impl FnOnce() -> B) -> Refusals {
    let mut rng = fastrand::Rng::with_seed(trial.seed);
    let calls = run_on(clock, trial.seed, Registry::builder(), async {
        let (breaker, start) = (Arc::new(make()), Instant::now());
        open_loop(arrivals(trial.per_second, 0..trial.seconds, rng.fork()).map(|at| {
            let (breaker, fails) = (Arc::clone(&breaker), trial.fault.fails(at, &mut rng));
            (at, async move { Call { at, lag: (start + at).elapsed(), fails, refused: breaker.refuses(fails).await } })
        }))
        .await
    });
    let refused_of = |chosen: fn(&Call) -> bool| {
        let theirs = || calls.iter().filter(|call| chosen(call));
        count(theirs().filter(|call| call.refused)) / count(theirs())
    };
    let first = |chosen: fn(&Call) -> bool| calls.iter().find(|call| chosen(call)).map(|call| call.at);
    Refusals {
        of_all: refused_of(|_| true),
        of_healthy: refused_of(|call| !call.fails),
        failing_passed: 1.0 - refused_of(|call| call.fails),
        opened_after: first(|call| call.refused)
            .zip(first(|call| call.fails))
            .map(|(refusal, failure)| refusal.saturating_sub(failure)),
        lag: calls.iter().map(|call| call.lag).max().unwrap_or_default(),
    }
}
