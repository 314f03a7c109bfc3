//! Keeps tasks calling for a time. A shared policy sizes its batches by recent demand, so each round warms up again.

use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::thread::sleep;
use std::time::{Duration, Instant};

use resilience::Registry;
use tokio::runtime::Runtime;

use crate::load::{Caller, Job};
use crate::race::{Sample, interleave};

const WARM_UP: Duration = Duration::from_millis(300);
const COUNTED: Duration = Duration::from_millis(200);

const WARMING: u8 = 0;
const COUNTING: u8 = 1;
const DONE: u8 = 2;

struct Round {
    calls: u64,
    took: Duration,
    /// Those of the fleet.
    requests: u64,
}

pub(super) struct Contender<'a> {
    name: &'static str,
    run: Box<dyn Fn() -> Round + 'a>,
}

pub(super) struct Callers<'a> {
    pub(super) runtime: &'a Runtime,
    /// If there are several, their bodies yield.
    pub(super) tasks: u64,
    pub(super) rounds: usize,
}

fn requests() -> u64 {
    Registry::current().snapshot().fleet.map_or(0, |fleet| fleet.requests)
}

impl Callers<'_> {
    pub(super) fn contender(&self, name: &'static str, caller: impl Caller) -> Contender<'_> {
        Contender { name, run: Box::new(move || self.round(name, &caller)) }
    }

    fn round(&self, name: &'static str, caller: &impl Caller) -> Round {
        let phase = Arc::new(AtomicU8::new(WARMING));
        let spawn =
            |first| self.runtime.spawn(keep_calling(name, caller.clone(), first, self.tasks > 1, phase.clone()));
        let tasks: Vec<_> = (0..self.tasks).map(spawn).collect();
        sleep(WARM_UP);
        let (requests_before, start) = (requests(), Instant::now());
        phase.store(COUNTING, Relaxed);
        sleep(COUNTED);
        phase.store(DONE, Relaxed);
        let (took, requests) = (start.elapsed(), requests() - requests_before);
        let calls = tasks.into_iter().map(|task| self.runtime.block_on(task).expect("every outcome is right")).sum();
        Round { calls, took, requests }
    }

    pub(super) fn title(&self, what: &str) -> String {
        format!("Shared {what}, {} {}", self.tasks, if self.tasks == 1 { "task" } else { "tasks" })
    }

    /// Prints and gives each one's calls a second. The first is the shared policy.
    pub(super) fn race(&self, what: &str, contenders: &[Contender<'_>]) -> Vec<Sample> {
        let (mut calls, mut requests) = (0, 0);
        let samples = interleave(self.rounds, contenders.len(), |index| {
            let round = (contenders[index].run)();
            if index == 0 {
                (calls, requests) = (calls + round.calls, requests + round.requests);
            }
            round.calls as f64 / round.took.as_secs_f64()
        });
        println!("\n{}: {:.5} requests to Redis a call", self.title(what), requests as f64 / calls as f64);
        println!("  {:<26} {:>14} {:>7} {:>10}", "", "calls a second", "spread", "first/this");
        for (Contender { name, .. }, sample) in contenders.iter().zip(&samples) {
            let (median, spread) = (sample.median(), sample.spread() * 100.0);
            println!("  {name:<26} {median:>14.0} {spread:>6.0}% {:>10.2}", samples[0].median() / median);
        }
        samples
    }
}

async fn keep_calling(name: &str, mut caller: impl Caller, first: u64, yields: bool, phase: Arc<AtomicU8>) -> u64 {
    let (mut number, mut counted) = (first, 0);
    loop {
        let job = Job::new(number, yields);
        match caller.call(black_box(job)).await {
            Ok(answer) if answer == job.answer() => number += 1,
            outcome => panic!("{name}: call {number} ended with {outcome:?}"),
        }
        match phase.load(Relaxed) {
            WARMING => {}
            COUNTING => counted += 1,
            _ => return counted,
        }
    }
}
