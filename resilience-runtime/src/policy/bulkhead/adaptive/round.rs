//! The calls that end in one round, and how they compare with the baseline: what an answer takes when nothing queues.
//!
//! Each function is compared with its own baseline, so a change in the mix of quick and slow functions is not taken for
//! load. The functions' times are then summed, so each weighs as much as it holds the permits.

/// Any further functions count as one.
const MAX_FUNCTIONS: usize = 64;

/// In seconds. A quicker call counts as taking this long, because what moves such latencies is seldom a queue.
pub(super) const RESOLUTION: f64 = 0.001;

/// The share of the way that an estimate moves towards what one round shows.
pub(super) const BLEND: f64 = 0.4;

/// So many answers give the first baseline. Later ones may already have queued.
const FIRST_ANSWERS: f64 = 3.0;

/// One stall would otherwise make every later round wait for thousands of calls.
const MOST_VARIATION: f64 = 6.0;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Sums {
    pub(super) count: f64,
    total: f64,
    squares: f64,
}

impl Sums {
    pub(super) fn add(&mut self, value: f64) {
        *self = Self { count: self.count + 1.0, total: self.total + value, squares: self.squares + value * value };
    }

    pub(super) fn mean(self) -> f64 {
        self.total / self.count.max(1.0)
    }

    /// The sum of the squared distances from the mean.
    pub(super) fn spread(self) -> f64 {
        (self.squares - self.total * self.mean()).max(0.0)
    }
}

/// Times are in seconds.
#[derive(Debug, Default)]
struct Function {
    name: &'static str,
    baseline: Option<f64>,
    answers: Sums,
}

/// What a round has found.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Reading {
    /// The time that an answer costs, as a multiple of the baseline's. Behind a queue, it is the calls for each worker.
    pub(super) load: f64,
    /// The standard error of `load`, as a share of it.
    pub(super) error: f64,
    /// The calls in flight that would give as many answers, at the baseline's latency.
    pub(super) workers: f64,
    /// The most workers that the calls in flight and their latency allow for.
    pub(super) most_workers: f64,
    /// How many latencies the round has lasted.
    pub(super) length: f64,
}

#[derive(Debug, Default)]
pub(super) struct Round {
    functions: Vec<Function>,
    pub(super) answers: Sums,
    /// The calls that timed out soon after others were answered.
    pub(super) late: f64,
    /// The most calls in flight.
    pub(super) running: f64,
    /// The latency that `length` went by in earlier rounds, without their queue. A round of quick calls must last as long.
    usual_time: f64,
    /// The share of calls that are late at the baseline, as a long tail's are.
    usual_lost: f64,
    /// Latency's variance over its squared mean, in earlier rounds. A short round has seldom seen the tail.
    usual_variation: f64,
}

impl Round {
    fn function(&mut self, name: &'static str) -> &mut Function {
        let known = self.functions.iter().position(|function| function.name == name);
        let place = known.unwrap_or(self.functions.len()).min(MAX_FUNCTIONS - 1);
        if place == self.functions.len() {
            // Most bulkheads have one function, and `per` can make many of them.
            self.functions.reserve_exact(1);
            self.functions.push(Function { name, ..Function::default() });
        }
        &mut self.functions[place]
    }

    pub(super) fn baseline(&mut self, function: &'static str) -> Option<f64> {
        self.function(function).baseline
    }

    pub(super) fn add_answer(&mut self, function: &'static str, latency: f64) {
        self.function(function).answers.add(latency);
        self.answers.add(latency);
        if self.answers.count >= FIRST_ANSWERS && self.functions.iter().all(|function| function.baseline.is_none()) {
            self.adopt(0.0);
        }
    }

    /// The answers' latency as a multiple of the baseline's, over the functions that have one.
    fn slowdown(&self) -> f64 {
        let known = self.functions.iter().filter_map(|f| Some((f.answers.total, f.answers.count * f.baseline?)));
        let (took, usual) = known.fold((0.0, 0.0), |sum, one| (sum.0 + one.0, sum.1 + one.1));
        if usual > 0.0 { took / usual } else { 1.0 }
    }

    fn lost(&self) -> f64 {
        self.late / (self.late + self.answers.count.max(1.0))
    }

    fn load(&self) -> f64 {
        self.slowdown() * (1.0 - self.usual_lost) / (1.0 - self.lost())
    }

    fn variation(&self) -> f64 {
        self.answers.spread() / (self.answers.total * self.answers.mean()).max(f64::EPSILON)
    }

    /// The mean latency, in which slow calls weigh more, as they do among those in flight.
    fn weighted_latency(&self) -> f64 {
        self.answers.squares / self.answers.total.max(RESOLUTION)
    }

    /// After `elapsed` seconds.
    pub(super) fn read(&self, elapsed: f64) -> Reading {
        let slowdown = self.slowdown();
        // Answers that come in one batch took a baseline's time at least.
        let in_flight = self.answers.total / elapsed.max(self.answers.mean() / slowdown.max(1.0));
        Reading {
            load: self.load(),
            error: ((self.variation().max(self.usual_variation) + self.lost()) / self.answers.count.max(1.0)).sqrt(),
            workers: in_flight.min(self.running) / slowdown,
            most_workers: self.running / slowdown,
            length: elapsed / self.weighted_latency().max(self.usual_time),
        }
    }

    /// Moves each baseline the share `weight` of the way to this round, and tells by what factor that divides the load.
    /// A function that had no answer moves with the others, and a new one starts from what their slowdown suggests.
    pub(super) fn adopt(&mut self, weight: f64) -> f64 {
        let (slowdown, load) = (self.slowdown(), self.load());
        self.usual_lost += (self.lost() - self.usual_lost) * weight;
        for Function { baseline, answers, .. } in &mut self.functions {
            let latency = if answers.count > 0.0 { Some(answers.mean()) } else { baseline.map(|old| old * slowdown) };
            *baseline = latency.map(|latency| {
                let old = baseline.unwrap_or(latency / slowdown);
                old + (latency - old) * weight
            });
        }
        load / self.load()
    }

    /// Begins the next round.
    pub(super) fn clear(&mut self) {
        if self.answers.count > 0.0 {
            self.adopt(0.0);
            self.usual_time = (self.weighted_latency() / self.slowdown().max(1.0)).max(self.usual_time / 2.0);
            self.usual_variation += (self.variation().min(MOST_VARIATION) - self.usual_variation) * BLEND;
        }
        for function in &mut self.functions {
            function.answers = Sums::default();
        }
        (self.answers, self.late, self.running) = Default::default();
    }
}
