//! Poisson arrivals that never wait for earlier calls, and what became of each.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use resilience::{Registry, RegistryBuilder};
use tokio::time::{Instant, sleep_until};

use crate::client::{Caller, Client, Ending, Setup};
use crate::dependency::CAPACITY;

/// One caller's steady load, as a multiple of capacity, over a span of seconds.
#[derive(Clone, Debug)]
pub(crate) struct Stream {
    pub(crate) caller: Caller,
    pub(crate) load: f64,
    pub(crate) seconds: Range<u32>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Call {
    pub(crate) caller: Caller,
    pub(crate) arrived: Duration,
    pub(crate) latency: Duration,
    pub(crate) ending: Ending,
    /// Answered within the timeout.
    pub(crate) succeeded: bool,
}

/// The time that a run takes place in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clock {
    /// tokio's paused clock.
    Paused,
    /// The system's, for crates that read no other.
    Real,
}

/// Runs `scene` on a paused clock, with seeded jitter and policies of its own.
pub(crate) fn simulate<T>(seed: u64, settings: RegistryBuilder, scene: impl Future<Output = T>) -> T {
    run_on(Clock::Paused, seed, settings, scene)
}

pub(crate) fn run_on<T>(clock: Clock, seed: u64, settings: RegistryBuilder, scene: impl Future<Output = T>) -> T {
    fastrand::seed(seed);
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(clock == Clock::Paused).build();
    runtime.expect("a runtime without I/O always starts").block_on(async {
        let _registry = settings.build().expect("the scenarios' settings are valid").enter();
        scene.await
    })
}

/// Arrival times in whole milliseconds, which is as exact as tokio's timers are.
pub(crate) fn arrivals(per_second: f64, seconds: Range<u32>, mut rng: fastrand::Rng) -> impl Iterator<Item = Duration> {
    let mut at = f64::from(seconds.start);
    std::iter::from_fn(move || {
        at -= (1.0 - rng.f64()).ln() / per_second;
        (at < f64::from(seconds.end)).then(|| Duration::from_secs_f64((at * 1000.0).floor() / 1000.0))
    })
}

/// Starts each call at its time, in a task of its own, and waits for them all.
pub(crate) async fn open_loop<F>(calls: impl IntoIterator<Item = (Duration, F)>) -> Vec<F::Output>
where
    F: Future<Output: Send> + Send + 'static,
{
    let start = Instant::now();
    let mut tasks = Vec::new();
    for (at, call) in calls {
        sleep_until(start + at).await;
        tasks.push(tokio::spawn(call));
    }
    let mut outputs = Vec::with_capacity(tasks.len());
    for task in tasks {
        outputs.push(task.await.expect("calls do not panic"));
    }
    outputs
}

/// Sends `streams` to a fresh dependency. A stream's calls do not depend on the streams after it.
pub(crate) fn offer(setup: Setup, streams: &[Stream]) -> Vec<Call> {
    let mut seeds = fastrand::Rng::with_seed(setup.seed);
    let mut plan = Vec::new();
    for Stream { caller, load, seconds } in streams {
        let (times, mut works) = (arrivals(load * CAPACITY, seconds.clone(), seeds.fork()), seeds.fork());
        plan.extend(times.map(|at| (at, *caller, setup.bodies.draw(&mut works))));
    }
    plan.sort_by_key(|&(at, ..)| at);

    let client = Arc::new(Client::new(setup));
    let calls = plan.into_iter().map(|(arrived, caller, work)| {
        let client = Arc::clone(&client);
        let call = async move {
            let began = Instant::now();
            let ending = client.call(caller, work).await;
            let latency = began.elapsed();
            let succeeded = ending == Ending::Answered && latency <= setup.timeout;
            Call { caller, arrived, latency, ending, succeeded }
        };
        (arrived, call)
    });
    let settings = Registry::builder().timeout("dependency", |timeout| timeout.limit(setup.timeout));
    simulate(setup.seed, settings, open_loop(calls))
}

pub(crate) fn count<T>(items: impl IntoIterator<Item = T>) -> f64 {
    items.into_iter().map(|_| 1.0).fold(0.0, |sum, one| sum + one)
}

/// The share that succeeded, of the calls whose caller is `chosen`.
pub(crate) fn success_rate(calls: &[Call], chosen: impl Fn(Caller) -> bool) -> f64 {
    let theirs = || calls.iter().filter(|call| chosen(call.caller));
    count(theirs().filter(|call| call.succeeded)) / count(theirs())
}
