//! Runs contenders in interleaved rounds, so that whatever else the machine does hits them all.

use std::time::Duration;

use crate::heap;

/// What a contender is to the first one in its race.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// The library, through one of its interfaces.
    Ours,
    /// A yardstick, or the library where it has one row.
    Plain,
    /// A peer that gives the same guarantee.
    Same,
    /// A peer that lacks this.
    Weaker(&'static str),
}

pub(crate) struct Contender<'a> {
    pub(crate) name: &'static str,
    pub(crate) role: Role,
    threads: usize,
    /// Makes this many calls on each thread, checks each outcome, and tells how long that took.
    run: Box<dyn FnMut(u64) -> Duration + 'a>,
}

impl<'a> Contender<'a> {
    pub(crate) fn new(name: &'static str, role: Role, run: impl FnMut(u64) -> Duration + 'a) -> Self {
        Self { name, role, threads: 1, run: Box::new(run) }
    }

    pub(crate) fn on_threads(self, threads: usize) -> Self {
        Self { threads, ..self }
    }

    /// Runs `chore` after each run, outside its time.
    #[cfg(feature = "metrics")]
    pub(crate) fn followed_by(self, chore: impl Fn() + 'a) -> Self {
        let mut run = self.run;
        let run = Box::new(move |calls| {
            let took = run(calls);
            chore();
            took
        });
        Self { run, ..self }
    }

    /// Also the warm-up.
    fn calls_in_a_round(&mut self, batch: Batch) -> u64 {
        match batch {
            Batch::Calls(calls) => {
                (self.run)(calls);
                calls
            }
            Batch::Lasting(span) => {
                let mut calls = 256;
                // The faster of two, so that one stall does not end the search early.
                while (self.run)(calls).min((self.run)(calls)) < span {
                    calls *= 2;
                }
                calls
            }
        }
    }

    /// A run of no calls shows what the harness itself allocates.
    fn allocations_per_call(&mut self, calls: u64) -> f64 {
        let mut count = |calls| heap::watch(|| _ = (self.run)(calls)).allocations;
        count(calls).saturating_sub(count(0)) as f64 / calls as f64 / self.threads as f64
    }
}

/// How much a contender does in a round.
#[derive(Clone, Copy)]
pub(crate) enum Batch {
    /// At least this long, so that a fast contender is as exposed to noise as a slow one.
    Lasting(Duration),
    /// For calls that leave something behind, so that all contenders hold as much.
    Calls(u64),
}

pub(crate) struct Score {
    pub(crate) name: &'static str,
    pub(crate) role: Role,
    pub(crate) nanos: Sample,
    pub(crate) allocations: f64,
}

/// One figure from each round.
pub(crate) struct Sample(Vec<f64>);

impl Sample {
    pub(crate) fn new(mut figures: Vec<f64>) -> Self {
        figures.sort_by(f64::total_cmp);
        Self(figures)
    }

    pub(crate) fn median(&self) -> f64 {
        self.0[(self.0.len() - 1) / 2].midpoint(self.0[self.0.len() / 2])
    }

    pub(crate) fn least(&self) -> f64 {
        self.0[0]
    }

    /// The width of the middle half, as a share of the median.
    pub(crate) fn spread(&self) -> f64 {
        let quarter = self.0.len() / 4;
        (self.0[self.0.len() - 1 - quarter] - self.0[quarter]) / self.median()
    }
}

/// Each round begins with the next contender.
pub(crate) fn interleave(rounds: usize, contenders: usize, mut measure: impl FnMut(usize) -> f64) -> Vec<Sample> {
    let mut figures = vec![Vec::with_capacity(rounds); contenders];
    for round in 0..rounds {
        for turn in 0..contenders {
            let index = (round + turn) % contenders;
            figures[index].push(measure(index));
        }
    }
    figures.into_iter().map(Sample::new).collect()
}

pub(crate) fn race(rounds: usize, batch: Batch, mut contenders: Vec<Contender<'_>>) -> Vec<Score> {
    let calls: Vec<u64> = contenders.iter_mut().map(|contender| contender.calls_in_a_round(batch)).collect();
    let samples = interleave(rounds, contenders.len(), |index| {
        (contenders[index].run)(calls[index]).as_nanos() as f64 / calls[index] as f64
    });
    let score = |((mut contender, nanos), calls): ((Contender<'_>, _), _)| Score {
        name: contender.name,
        role: contender.role,
        nanos,
        allocations: contender.allocations_per_call(calls),
    };
    contenders.into_iter().zip(samples).zip(calls).map(score).collect()
}
