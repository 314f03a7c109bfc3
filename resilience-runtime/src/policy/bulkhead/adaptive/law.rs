//! What a round's reading does to the limit: delay-based congestion control, like TCP Vegas, with BBR's probes.
//!
//! By Little's law, a dependency with `w` workers answers `n > w` calls in flight at a load of `n / w`. The limit is steered
//! to a load a little above 1, which keeps every worker busy. Latency lowers only a limit that is being reached.
//!
//! A load is only as true as its baseline. So the baseline comes from probes, rounds at a limit too low for a queue, and
//! never from a loaded round, unless a probe has shown that latency does not follow this limit.

use super::round::{Reading, Round};

/// Rounds from one probe to the next, while the limit is reached.
const PROBE_EVERY: u32 = 25;
/// The same after a probe that left a doubt.
const PROBE_SOON: u32 = 8;
/// Below this limit a probe takes long to gather its calls, and idles much of the dependency.
const FEW: f64 = 6.0;
/// The deepest cut of one round.
const DEEPEST_CUT: f64 = 0.3;
/// With a greater share of its calls lost, the dependency has a backlog that nobody waits for.
const COLLAPSE: f64 = 0.7;

/// The load to steer to. The spare calls grow with the square root of the limit, as a queue's chance swings do. So of
/// several clients that see one load, those with low limits gain on the others.
pub(super) fn target(limit: f64) -> f64 {
    (1.1 + 1.25 / limit.sqrt()).min(1.7)
}

pub(super) fn is_collapse(reading: Reading) -> bool {
    reading.is_losing && !reading.is_throttled && reading.lost > COLLAPSE
}

/// A limit at which `workers` have no queue, even if they are a fifth fewer.
fn below(workers: f64) -> f64 {
    workers * 0.8 + 0.4
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Phase {
    /// The limit doubles until latency rises.
    Starting,
    Steady,
    /// A round for a new baseline. Another follows, lower, for as long as latency falls.
    Measuring {
        resume: f64,
    },
    /// A round that checks the baseline, after one that had `load_before` at the limit `resume`.
    Probing {
        resume: f64,
        load_before: f64,
    },
    /// The limit halves until answers come in time again.
    Draining {
        resume: f64,
    },
}

#[derive(Debug)]
pub(super) struct Law {
    /// With its fraction, so that small steps add up.
    pub(super) limit: f64,
    pub(super) min: f64,
    pub(super) phase: Phase,
    /// Latency did not follow the limit at the last probe. Other clients load the dependency, or it is slow by itself.
    is_shared: bool,
    /// Whether the baseline is, or is about to be, confirmed by rounds at two limits.
    is_compared: bool,
    /// The limit that was last known to be right, or zero.
    proven: f64,
    rounds_to_probe: u32,
    /// Rounds in a row that did not reach the limit.
    calm_rounds: u32,
    /// Rounds in a row that saw no queue. It starts below zero after throttled answers, which no queue warns of.
    raises: i32,
    /// Rounds in a row whose load was clearly too high.
    pub(super) cuts: u32,
}

impl Law {
    pub(super) fn new(limit: f64) -> Self {
        let phase = Phase::Starting;
        Self {
            limit,
            min: 1.0,
            phase,
            is_shared: false,
            is_compared: false,
            proven: 0.0,
            rounds_to_probe: 0,
            calm_rounds: 0,
            raises: 0,
            cuts: 0,
        }
    }

    /// The next limit, which may be out of bounds. `was_full` is whether a call found no permit in the round.
    pub(super) fn decide(&mut self, round: &mut Round, reading: Reading, was_full: bool) -> f64 {
        let limit = self.limit.round();
        let is_reached = was_full && reading.running >= limit / 2.0;
        // What a cut is taken from.
        let used = if is_reached && !reading.is_throttled { self.limit } else { reading.running.min(limit) };
        let (raises, cuts) = (self.raises, self.cuts);
        (self.raises, self.cuts) = (raises.min(0), 0);

        let lacks_baseline = !round.has_baseline();
        if (is_collapse(reading) || reading.is_losing && lacks_baseline) && (limit > self.min || reading.lost > 0.9) {
            return if reading.is_throttled { used * 0.8 } else { self.drain(reading, used) };
        }
        if lacks_baseline {
            round.adopt(0.0);
            return if matches!(self.phase, Phase::Starting) { self.raise(reading, 2.0) } else { self.measure(limit) };
        }
        let is_calm = !is_reached && !reading.is_losing;
        match self.phase {
            Phase::Starting if reading.load < 1.2 + 1.5 * reading.error && !reading.is_losing => {
                self.is_compared |= is_reached;
                if reading.load < 1.0 + reading.error {
                    round.adopt(0.5);
                }
                self.raise(reading, 2.0)
            }
            Phase::Starting if is_calm => self.limit,
            Phase::Starting => self.measure(used / reading.load.min(if reading.is_throttled { 1.1 } else { 3.0 })),
            Phase::Draining { resume } if self.proven == 0.0 => self.measure(resume / target(limit)),
            Phase::Draining { resume } => {
                (self.phase, self.proven) = (Phase::Steady, resume);
                resume
            }
            Phase::Measuring { .. } | Phase::Probing { .. }
                if reading.load < 0.9 - reading.error && limit > self.min =>
            {
                round.adopt(0.0);
                self.is_compared = true;
                self.measure(limit * 0.9) * if limit < FEW { 1.0 } else { 0.85 }
            }
            Phase::Measuring { .. } if !self.is_compared && limit >= FEW => {
                // The very first round may have queued as much as this one.
                self.is_compared = true;
                round.adopt(0.0);
                below(limit * 0.75)
            }
            Phase::Measuring { .. } if reading.is_losing => self.resume(limit, PROBE_SOON),
            Phase::Measuring { resume } => {
                round.adopt(if reading.load > 1.0 + 2.0 * reading.error { 0.0 } else { 0.6 });
                self.resume(resume, PROBE_EVERY)
            }
            Phase::Probing { resume, load_before } => self.end_probe(round, reading, resume, load_before),
            Phase::Steady => {
                self.rounds_to_probe = self.rounds_to_probe.saturating_sub(1);
                if reading.load < 0.95 - 2.0 * reading.error {
                    // The dependency has become quicker.
                    round.adopt(0.5);
                    self.rounds_to_probe *= u32::from(self.is_shared);
                }
                self.calm_rounds = if is_calm { self.calm_rounds.saturating_add(1) } else { 0 };
                if is_calm {
                    // Under mild overload some rounds are calm by chance.
                    let has_room = self.calm_rounds >= 8 && reading.load < target(limit);
                    return self.raise(reading, if has_room { 1.5 } else { 1.0 });
                }
                round.doubt_losses();
                self.steer(round, reading, used, raises, cuts)
            }
        }
    }

    /// No higher than leaves room for latency to triple, because a limit that nothing reaches is not tested.
    fn raise(&self, reading: Reading, factor: f64) -> f64 {
        (self.limit * factor).min(reading.running * 4.0 + 20.0).max(self.limit)
    }

    fn drain(&mut self, reading: Reading, used: f64) -> f64 {
        let resume = match self.phase {
            Phase::Draining { resume } => resume * 0.88,
            _ => used * (target(self.limit) / reading.load).clamp(DEEPEST_CUT, 0.6) + 1.0,
        };
        self.phase = Phase::Draining { resume };
        resume.min(self.limit.round()) / 2.0
    }

    fn measure(&mut self, workers: f64) -> f64 {
        self.phase = Phase::Measuring { resume: workers * target(workers * 1.3) };
        below(workers)
    }

    fn resume(&mut self, limit: f64, rounds_to_probe: u32) -> f64 {
        (self.phase, self.rounds_to_probe) = (Phase::Steady, rounds_to_probe);
        self.proven = if self.is_shared { limit.max(self.proven * 0.9) } else { limit };
        limit
    }

    /// Whether `limit` is so far below the proven one that the baseline may be too low.
    fn has_slid(&self, limit: f64) -> bool {
        limit < self.proven * if self.is_shared { 0.5 } else { 0.7 }
    }

    fn end_probe(&mut self, round: &mut Round, reading: Reading, resume: f64, load_before: f64) -> f64 {
        let (limit, load, goal) = (self.limit.round(), reading.load, target(self.limit));
        // Halfway between a load that fell with the limit, and one that stayed.
        let has_fallen = load < load_before * (limit / resume).sqrt();
        if load < goal.midpoint(1.0) && !reading.is_losing {
            self.is_shared &= !has_fallen;
            if !self.is_shared {
                round.adopt(0.6);
            }
            return self.resume(resume, PROBE_EVERY);
        }
        if limit > self.min && (has_fallen || load > load_before * (1.25 + 2.0 * reading.error)) {
            // There is a queue still, or capacity changed meanwhile.
            (self.phase, self.rounds_to_probe, self.cuts) = (Phase::Steady, PROBE_SOON, 1);
            return resume.min(limit * (goal / load).max(0.7));
        }
        if self.is_shared && load < goal * 1.2 && !self.has_slid(resume) {
            return self.resume(resume, PROBE_EVERY);
        }
        // Cuts do not help, so they are undone. A small rise is taken up only in part, or clients would outbid each other.
        if reading.is_losing || self.is_shared {
            round.accept_losses();
        }
        let resume = resume.max(self.proven);
        round.follow(1.0 + (target(resume) - 1.0) * if load > goal * 1.4 { 0.2 } else { 0.7 }, 1.0);
        self.is_shared = true;
        self.resume(resume, PROBE_SOON)
    }

    /// For a steady round that reached the limit, or lost calls.
    fn steer(&mut self, round: &mut Round, reading: Reading, used: f64, raises: i32, cuts: u32) -> f64 {
        let (Reading { load, error, is_losing, .. }, limit, goal) = (reading, self.limit.round(), target(self.limit));
        let gap = (goal / load).ln();
        let has_room = load < 1.0 + if self.is_shared { 0.0 } else { 0.4 * (goal - 1.0) } && gap > 2.0 * error;
        let is_high = load > goal * 1.1 + error || is_losing;
        if cuts > 0 && load < goal * 1.05 && !is_losing && limit < self.proven * 0.7 {
            // The cut has worked, so capacity has fallen.
            self.proven = limit;
        }

        let has_grown = !self.is_shared && limit > self.proven * 1.5 && load > goal;
        let is_due = raises <= 0 && (self.rounds_to_probe == 0 || has_grown);
        // The first high round may be half from before a change, and is nothing to compare a probe with.
        let has_slid = self.has_slid(limit) && (load > goal || self.is_shared) && (!is_high || cuts > 0);
        let is_stuck = is_high && cuts > 1 || limit <= self.min && load > goal;
        if is_due && !has_room && !is_high || has_slid || is_stuck {
            self.phase = Phase::Probing { resume: self.limit, load_before: load };
            return below(used / goal).min(limit - 1.0);
        }

        if self.is_shared {
            // Clients' baselines differ, and the one with the highest would take all. Forgetting makes them equal.
            round.follow(1.1, 0.08);
        }
        if reading.is_throttled {
            (self.raises, self.cuts) = (-3, cuts + 1);
            return used * 0.9;
        }
        if has_room && !is_losing {
            self.raises = raises.saturating_add(1).min(4);
        } else if raises > 0 && gap > error && !self.is_shared {
            // One round in doubt does not end a climb.
            self.raises = raises;
        }
        if self.is_shared && self.raises < 3 {
            // Additive increase and multiplicative decrease, which tends to equal shares.
            self.cuts = if load > goal * 1.4 { cuts + 1 } else { 0 };
            return used * (0.37 * (gap - 2.0 * reading.extra_lost)).exp().clamp(0.5, 1.0 + 1.0 / limit.sqrt()) + 0.6;
        }

        // A gap that chance could explain is closed by a third, and a clear one whole.
        let certainty = gap * gap / (gap * gap + 4.0 * (error + 0.02).powi(2));
        let step = (gap * (0.3 + 0.7 * certainty)).exp();
        if is_losing || step < 1.0 {
            self.cuts = if is_high { cuts + 1 } else { 0 };
            return used * step.clamp(DEEPEST_CUT, if is_losing { 0.9 } else { 1.0 });
        }
        let factor = match self.raises {
            _ if !has_room => step,
            ..=0 => 1.0 + 0.12 * 2f64.powi(self.raises),
            1 => step,
            2 => 1.3,
            3.. => 1.6,
        };
        // A limit that took most of the round to fill has not shown its queue yet.
        self.raise(reading, if self.raises > 1 { factor * (reading.running / limit + 0.05).min(1.0) } else { factor })
    }
}
