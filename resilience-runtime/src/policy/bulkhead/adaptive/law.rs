//! What a round's reading does to the limit: delay-based congestion control, like TCP Vegas, with BBR's probes.
//!
//! By Little's law, a dependency with `w` workers answers `n > w` calls in flight at a load of `n / w`. But a load can
//! also be high for reasons that no limit cures. So there are three rules:
//!
//! - **Watch.** While no call finds the limit reached, it stays at its ceiling, or returns there. Only evidence of a queue
//!   cuts it, to about the dependency's workers.
//! - **Steer.** While calls find it reached, the limit moves towards a load a little above 1, which keeps every worker busy.
//! - **Probe.** After a cut, a long move or a long time, the limit dips, and again for as long as the load falls. A load
//!   that no dip lowers is accepted as the baseline.

use super::round::{BLEND, Reading, Round};

/// A load of this many times the target is evidence of a queue, if calls are refused or late.
const OVERLOAD: f64 = 1.25;
/// The factor of the fastest climb, of a probe's further dips, and of a move that needs a probe.
const STEP: f64 = 1.5;
/// The share of the workers that a probe's first dip leaves busy.
const DIP: f64 = 0.85;
/// Loads that differ by less than this share, beyond chance, count as equal.
const TOLERANCE: f64 = 0.1;
/// While calls find the limit reached, a probe comes at least every so many rounds.
const PROBE_EVERY: u32 = 50;
/// The limit waits this many rounds before it rises after throttled answers, or while no call finds it reached.
const HOLD: i32 = 8;

/// The load to steer to. The spare calls grow with the square root of the limit, as a queue's chance swings do. So of
/// several clients that see one load, those with low limits gain on the others.
fn target(limit: f64) -> f64 {
    1.1 + 1.2 / limit.sqrt()
}

#[derive(Clone, Copy, Debug)]
struct Probe {
    /// The round before this dip. With an infinite load, any round counts as lower.
    before: Reading,
    /// The limit before the first dip.
    began_with: f64,
    /// Whether this dip is a cut, which aims at the target.
    is_cut: bool,
}

impl Probe {
    /// Whether the dip has lowered the load, or has cost no answers. Either way there was a queue.
    fn has_helped(self, Reading { load, error, workers, .. }: Reading) -> bool {
        load < self.before.load * (1.0 - TOLERANCE - error.hypot(self.before.error)).max(1.0 / STEP)
            || workers > self.before.workers * (DIP + error)
    }
}

#[derive(Debug, Default)]
pub(super) struct Law {
    /// With its fraction, so that small steps add up.
    pub(super) limit: f64,
    pub(super) min: f64,
    pub(super) max: f64,
    probe: Option<Probe>,
    /// The limit that the last probe found, and the rounds since then.
    proven: Option<f64>,
    rounds: u32,
    /// Rounds in a row that saw no queue. It starts below zero after throttled answers, of which no queue warns.
    climbs: i32,
}

impl Law {
    pub(super) fn is_probing(&self) -> bool {
        self.probe.is_some()
    }

    pub(super) fn is_overload(&self, Reading { load, error, .. }: Reading) -> bool {
        load > target(self.limit) * OVERLOAD * (1.0 + error.min(0.5))
    }

    /// Whether more calls would hardly change what `decide` does.
    pub(super) fn is_clear(&self, reading: Reading) -> bool {
        let (Reading { load, error, .. }, goal) = (reading, target(self.limit));
        let gap = (load / goal).ln();
        let is_far = self.probe.map_or(gap.abs() > 3.0 * error, |probe| gap > 3.0 * error && probe.has_helped(reading));
        is_far || error < (goal - 1.0) / 5.0 && (error < TOLERANCE || !self.is_probing())
    }

    /// `was_full` is whether a call found no permit in the round.
    pub(super) fn decide(&mut self, round: &mut Round, reading: Reading, was_full: bool) {
        let (Reading { load, error, .. }, goal) = (reading, target(self.limit));
        let has_room = load < goal.midpoint(1.0) && load * (1.0 + 2.0 * error) < goal;
        self.climbs = if has_room { self.climbs.saturating_add(1) } else { self.climbs.min(0) };
        self.rounds = self.rounds.saturating_add(1);
        if let Some(probe) = self.probe.take() {
            self.judge(probe, round, reading);
        } else if was_full {
            self.steer(round, reading);
        } else if self.climbs >= HOLD {
            self.climbs = 0;
            self.set_limit(self.limit * STEP);
        }
    }

    /// There is a queue before about so many `workers`.
    pub(super) fn cut(&mut self, workers: f64) {
        let before = Reading { load: f64::INFINITY, workers, ..Reading::default() };
        self.dip(workers * target(workers.max(1.0)).sqrt(), Probe { before, began_with: self.limit, is_cut: true });
    }

    /// The dependency hangs, which may be all that started a probe.
    pub(super) fn cancel_probe(&mut self) {
        let limit = self.probe.take().map_or(self.limit, |probe| probe.began_with);
        self.set_limit(limit);
    }

    /// The dependency throttles the calls beyond `allowed`.
    pub(super) fn throttle(&mut self, allowed: f64) {
        self.settle(allowed);
        self.climbs = -HOLD;
    }

    pub(super) fn set_limit(&mut self, limit: f64) {
        self.limit = limit.max(self.min).min(self.max);
    }

    fn steer(&mut self, round: &mut Round, reading: Reading) {
        let Reading { load, error, workers, .. } = reading;
        let gain = if self.climbs < 0 { 0.0 } else { BLEND * f64::from(self.climbs.max(1)) };
        let next = self.limit * (target(self.limit) / load).powf(gain).min(STEP);
        let proven = self.proven.unwrap_or(self.max).min(self.max);
        let is_due = self.climbs == 0 && (self.rounds >= PROBE_EVERY || self.limit > proven * STEP);
        if is_due || next < (proven / STEP).max(self.min) {
            return self.dip(workers * DIP, Probe { before: reading, began_with: self.limit, is_cut: false });
        }
        if load * (1.0 + error) < 1.0 {
            round.adopt(BLEND);
        }
        self.set_limit(next);
    }

    fn judge(&mut self, probe: Probe, round: &mut Round, reading: Reading) {
        let Reading { load, error, workers, .. } = reading;
        let is_baseline = load.ln().abs() < TOLERANCE + 1.5 * error;
        let has_risen = load > probe.before.load.max(1.0) * (OVERLOAD + 2.0 * error);
        if has_risen || probe.is_cut && load > 3.0 * target(self.limit) {
            // The dependency has changed meanwhile, so this round is nothing to compare the next with.
            return self.dip(
                self.limit / STEP,
                Probe { before: Reading { load: f64::INFINITY, ..reading }, is_cut: false, ..probe },
            );
        }
        if probe.has_helped(reading) && !is_baseline && self.limit.round() > self.min {
            // A load above 1 may still hold a queue, but one below shows that the baseline was too high.
            let factor = round.adopt(if load < 1.0 { 1.0 } else { 0.0 });
            let before = Reading { load: load / factor, workers: workers * factor, ..reading };
            return self.dip(self.limit / load.clamp(STEP, STEP * STEP), Probe { before, is_cut: false, ..probe });
        }
        // Other clients' calls keep a small queue that no dip of ours removes. If each took all of it for the baseline,
        // they would outbid each other.
        let is_slight =
            is_baseline || probe.began_with < self.max && (1.0..target(probe.began_with) * STEP).contains(&load);
        let workers = workers.max(probe.before.workers) * round.adopt(if is_slight { BLEND } else { 1.0 });
        self.settle(workers * target(workers));
    }

    fn dip(&mut self, limit: f64, probe: Probe) {
        self.probe = Some(probe);
        self.set_limit(limit.min(self.limit.round() - 1.0));
    }

    /// Sets a limit that needs no probe.
    pub(super) fn settle(&mut self, limit: f64) {
        self.set_limit(limit);
        (self.probe, self.proven, self.rounds, self.climbs) = (None, Some(self.limit), 0, 0);
    }
}
