//! The calls of one round, and how they compare with the baseline: what calls are like when nothing queues.
//!
//! Each function is compared with its own baseline, so a change in the mix of quick and slow functions is not taken for
//! load. The functions' times are then summed, so each weighs as much as it holds the permits.

use std::time::Duration;

/// Any further functions count as one.
const MAX_FUNCTIONS: usize = 64;

/// With no baseline, a call that ends unanswered within so many seconds says nothing of load.
const QUICK_FAILURE: f64 = 0.1;

/// A long tail can lose this share of calls at any load. A baseline that loses more must keep proving it.
const USUAL_LOSSES: f64 = 0.04;

/// As a multiple of the baseline's square. One stall would otherwise make every later round wait for thousands of calls.
const MOST_VARIANCE: f64 = 6.0;

/// How a body ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    Answered,
    /// Its deadline passed. That says nothing if it had clearly less than the usual time.
    TimedOut,
    Throttled,
    /// It failed, or was cancelled. After twice the usual time, that counts as a timeout.
    Unanswered,
}

/// Latencies, in seconds.
#[derive(Clone, Copy, Debug, Default)]
struct Sums {
    count: f64,
    total: f64,
    squares: f64,
}

impl Sums {
    fn mean(self) -> Option<f64> {
        (self.count > 0.0).then(|| self.total / self.count)
    }

    fn variance(self) -> f64 {
        self.mean().map_or(0.0, |mean| (self.squares / self.count - mean * mean).max(0.0))
    }
}

#[derive(Debug, Default)]
struct Function {
    name: &'static str,
    round: Sums,
    baseline: Sums,
    /// A moving mean over rounds, because a short round has seldom seen the tail.
    variance: f64,
}

/// What a round has found. A call is lost if it timed out or was throttled.
#[derive(Clone, Copy, Debug)]
pub(super) struct Reading {
    /// The time that an answer costs, as a multiple of the baseline's. Behind a queue, it is the calls for each worker.
    pub(super) load: f64,
    /// The standard error of `load`, as a share of it.
    pub(super) error: f64,
    pub(super) lost: f64,
    /// How much greater that share is than the baseline's.
    pub(super) extra_lost: f64,
    /// Whether that is too much for chance.
    pub(super) is_losing: bool,
    /// Whether it is losing, and mostly to throttled answers.
    pub(super) is_throttled: bool,
    /// The mean of the calls in flight.
    pub(super) running: f64,
    pub(super) mean: Duration,
    pub(super) deviation: Duration,
}

#[derive(Debug, Default)]
pub(super) struct Round {
    functions: Vec<Function>,
    pub(super) calls: f64,
    timed_out: f64,
    throttled: f64,
    running: f64,
    pub(super) baseline_lost: f64,
}

impl Round {
    /// False if the call says nothing of load.
    pub(super) fn add(&mut self, name: &'static str, latency: Duration, ending: Ending, running: f64) -> bool {
        let known = self.functions.iter().position(|function| function.name == name);
        let place = known.unwrap_or(self.functions.len()).min(MAX_FUNCTIONS - 1);
        if place == self.functions.len() {
            // Most bulkheads have one function, and `per` can make many of them.
            self.functions.reserve_exact(1);
            self.functions.push(Function { name, ..Function::default() });
        }
        let Function { round, baseline, .. } = &mut self.functions[place];
        // A coarse clock can give zero.
        let latency = latency.as_secs_f64().max(1e-6);
        let least = match ending {
            Ending::TimedOut => baseline.mean().map_or(0.0, |usual| usual * 0.8),
            Ending::Unanswered => baseline.mean().map_or(QUICK_FAILURE, |usual| usual * 2.0),
            Ending::Answered | Ending::Throttled => 0.0,
        };
        if latency < least {
            return false;
        }
        self.calls += 1.0;
        self.running += running;
        if ending == Ending::Throttled {
            self.throttled += 1.0;
        } else {
            self.timed_out += f64::from(ending != Ending::Answered);
            round.count += 1.0;
            round.total += latency;
            round.squares += latency * latency;
        }
        true
    }

    pub(super) fn has_baseline(&self) -> bool {
        self.functions.iter().any(|function| function.baseline.count > 0.0)
    }

    fn lost(&self) -> f64 {
        (self.timed_out + self.throttled) / self.calls
    }

    /// Latency as a multiple of the baseline's, over the functions that have one.
    fn slowdown(&self) -> Option<f64> {
        let known = self.functions.iter().filter_map(|f| Some((f.round.total, f.round.count * f.baseline.mean()?)));
        let (took, usual) = known.fold((0.0, 0.0), |sum, one| (sum.0 + one.0, sum.1 + one.1));
        (usual > 0.0).then(|| took / usual)
    }

    /// The round must have a call.
    pub(super) fn read(&self) -> Reading {
        let (mut total, mut squares, mut spread) = (1e-9, 0.0, 0.0);
        for Function { round, variance, .. } in &self.functions {
            let (mean, variance) = (round.mean().unwrap_or(0.0), round.variance().max(*variance));
            total += round.total;
            squares += round.count * (variance + mean * mean);
            spread += round.count * variance;
        }
        let (lost, timed) = (self.lost(), (self.calls - self.throttled).max(1.0));
        let mostly_throttled = self.throttled > self.timed_out;
        let tolerated = self.baseline_lost + if mostly_throttled { 0.02 } else { 0.12 };
        let is_losing = lost > tolerated + 1.8 * (tolerated.min(0.5) / self.calls).sqrt();
        let seconds = |seconds| Duration::try_from_secs_f64(seconds).unwrap_or_default();
        Reading {
            load: self.slowdown().unwrap_or(1.0) * (1.0 - self.baseline_lost) / (1.0 - lost).max(0.01),
            error: (spread / (total * total) + lost.min(0.5) / self.calls).sqrt(),
            lost,
            extra_lost: lost - self.baseline_lost.max(USUAL_LOSSES * 0.75),
            is_losing,
            is_throttled: is_losing && mostly_throttled,
            running: self.running / self.calls,
            mean: seconds(total / timed),
            deviation: seconds((squares / timed - (total / timed).powi(2)).sqrt()),
        }
    }

    /// Makes this round the baseline. The old one's calls still count, at the weight `keep`.
    pub(super) fn adopt(&mut self, keep: f64) {
        let old: f64 = self.functions.iter().map(|function| function.baseline.count * keep).sum();
        self.baseline_lost = ((self.baseline_lost * old + self.lost() * self.calls) / (old + self.calls)).min(0.9);
        let slowdown = self.slowdown().unwrap_or(1.0).powf(1.0 - keep);
        for Function { round, baseline, .. } in &mut self.functions {
            if round.count == 0.0 {
                // It had no call in this round, and moves with the others.
                baseline.total *= slowdown;
                continue;
            }
            baseline.count = baseline.count * keep + round.count;
            baseline.total = baseline.total * keep + round.total;
        }
    }

    /// Moves the baseline, by the share `weight`, to where this round's latency is `slowdown` times the baseline's.
    pub(super) fn follow(&mut self, slowdown: f64, weight: f64) {
        let factor = self.slowdown().map_or(1.0, |now| (now / slowdown).powf(weight));
        for function in &mut self.functions {
            function.baseline.total *= factor;
        }
    }

    /// Takes this round's losses for the baseline's.
    pub(super) fn accept_losses(&mut self) {
        self.baseline_lost = self.lost().min(0.9);
    }

    /// Lets accepted losses fade, or a client that met the dependency at its worst would crowd out the others.
    pub(super) fn doubt_losses(&mut self) {
        self.baseline_lost -= (self.baseline_lost - USUAL_LOSSES).max(0.0) * 0.2;
    }

    /// Begins the next round. A function that is new gets the baseline that the others' slowdown suggests.
    pub(super) fn clear(&mut self) {
        let slowdown = self.has_baseline().then(|| self.slowdown().unwrap_or(1.0));
        for Function { round, baseline, variance, .. } in &mut self.functions {
            let weight = if *variance > 0.0 { (round.count / 100.0).min(0.5) } else { 1.0 };
            let most = baseline.mean().map_or(f64::INFINITY, |usual| MOST_VARIANCE * usual * usual);
            *variance += (round.variance().min(most) - *variance) * weight;
            if let (Some(slowdown), None) = (slowdown, baseline.mean()) {
                *baseline = Sums { total: round.total / slowdown, ..*round };
            }
            *round = Sums::default();
        }
        self.baseline_lost -= (self.baseline_lost - self.lost()).max(0.0) * 0.25;
        (self.calls, self.timed_out, self.throttled, self.running) = (0.0, 0.0, 0.0, 0.0);
    }
}
