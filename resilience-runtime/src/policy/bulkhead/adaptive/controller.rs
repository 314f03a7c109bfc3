//! The state machine of an adaptive limit. It is handed the time, and does no locking or I/O.
//!
//! It works in rounds, each at one limit. A round is the calls that *began* in a span after the limit was set, so no call
//! from before a change misleads it. The span closes once the calls are enough to tell the load from chance, and the round
//! ends when the slow ones among them have had time to finish too. Then `law` sets the next limit.

#![allow(
    clippy::cast_precision_loss,
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "a limit is from 1 to a million"
)]

use std::time::Duration;

use super::law::{Law, Phase, is_collapse, target};
use super::round::{Ending, Reading, Round};
use crate::util::clock::{Timestamp, scale};

/// Low enough for a few workers to survive, and a few doublings from hundreds.
pub(super) const FIRST_LIMIT: usize = 20;

const FEWEST_CALLS: f64 = 10.0;
const MOST_CALLS: f64 = 2000.0;

/// Between rounds, so that most quick bodies skip the controller's lock. The second is for a limit that was not reached.
const PAUSE: Duration = Duration::from_millis(1);
const CALM_PAUSE: Duration = Duration::from_millis(10);

/// With no sample for this long, and for 20 mean latencies, streams that open raise the limit.
const SILENCE: Duration = Duration::from_secs(1);

/// A body that has ended.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sample {
    pub(super) function: &'static str,
    pub(super) began_at: Timestamp,
    pub(super) latency: Duration,
    pub(super) ending: Ending,
    /// The calls in flight, with this one.
    pub(super) running: usize,
}

#[derive(Debug)]
#[expect(clippy::struct_excessive_bools, reason = "they are separate facts")]
pub(super) struct Controller {
    law: Law,
    max: f64,
    round: Round,
    counts_from: Timestamp,
    /// When the first and the last of the round's calls began.
    first: Timestamp,
    last: Timestamp,
    /// No call that began after `last` joins the round.
    is_closed: bool,
    was_full: bool,
    was_full_before: bool,
    /// As of the latest reading.
    is_losing: bool,
    heard_at: Timestamp,
    silence: Duration,
}

impl Controller {
    pub(super) fn new(limit: usize) -> Self {
        Self {
            law: Law::new(limit as f64),
            max: f64::INFINITY,
            round: Round::default(),
            counts_from: Timestamp::MIN,
            first: Timestamp::NEVER,
            last: Timestamp::MIN,
            is_closed: false,
            was_full: false,
            was_full_before: false,
            is_losing: false,
            heard_at: Timestamp::MIN,
            silence: SILENCE,
        }
    }

    pub(super) fn limit(&self) -> usize {
        self.law.limit.round() as usize
    }

    /// A call that began before this is of no use.
    pub(super) fn counts_from(&self) -> Timestamp {
        self.counts_from
    }

    pub(super) fn set_bounds(&mut self, min: usize, max: usize) {
        (self.law.min, self.max) = (min as f64, max as f64);
        self.set_limit(self.law.limit);
    }

    fn set_limit(&mut self, limit: f64) {
        self.law.limit = limit.max(self.law.min).min(self.max);
    }

    /// Whether the limit can still fall, and no probe has shown that many calls time out at any limit.
    pub(super) fn can_cure_timeouts(&self) -> bool {
        self.law.limit.round() > self.law.min && self.round.baseline_lost < 0.25
    }

    /// Whether timeouts are driving the limit down.
    pub(super) fn is_falling(&self) -> bool {
        self.is_losing || matches!(self.law.phase, Phase::Draining { .. })
    }

    /// Whether a call has found no permit, in this round or the one before.
    pub(super) fn is_reached(&self) -> bool {
        self.was_full || self.was_full_before
    }

    /// A call has found no permit.
    pub(super) fn note_full(&mut self) {
        self.was_full = true;
    }

    /// A stream has opened. It gives a sample only when it ends, and streams that never do must not stay at the first limit.
    pub(super) fn note_stream(&mut self, running: usize, now: Timestamp) {
        if now.since(self.heard_at) >= self.silence && running * 2 > self.limit() {
            self.set_limit(self.law.limit + 2.0);
        }
    }

    /// Streams have all the permits. If none ends, only a call that is let in can give a sample.
    pub(super) fn note_only_streams(&mut self, running: usize, now: Timestamp) {
        if now.since(self.heard_at) >= self.silence && running >= self.limit() {
            self.heard_at = now;
            self.set_limit(running as f64 + 1.0);
        }
    }

    pub(super) fn add(&mut self, Sample { function, began_at, latency, ending, running }: Sample, now: Timestamp) {
        if began_at < self.counts_from {
            return;
        }
        if (!self.is_closed || began_at <= self.last) && self.round.add(function, latency, ending, running as f64) {
            (self.first, self.last, self.heard_at) = (self.first.min(began_at), self.last.max(began_at), now);
        }
        if self.round.calls < 3.0 {
            return;
        }
        let reading = self.round.read();
        self.is_losing = reading.is_losing;
        self.is_closed = self.is_closed || self.has_enough(reading);
        if self.is_over(reading, now) {
            let limit = self.law.decide(&mut self.round, reading, self.was_full);
            self.set_limit(limit);
            self.round.clear();
            (self.heard_at, self.silence) = (now, SILENCE.max(scale(reading.mean, 20.0)));
            self.counts_from = now + if self.was_full { PAUSE } else { CALM_PAUSE };
            self.was_full_before = std::mem::take(&mut self.was_full);
            (self.first, self.is_closed) = (Timestamp::NEVER, false);
        }
    }

    fn has_enough(&self, Reading { load, error, is_losing, mean, .. }: Reading) -> bool {
        let (calls, phase, goal) = (self.round.calls, self.law.phase, target(self.law.limit));
        if calls >= MOST_CALLS || matches!(phase, Phase::Draining { .. }) && self.round.has_baseline() {
            return true;
        }
        if calls < FEWEST_CALLS || self.last.since(self.first) < scale(mean, 0.7) {
            return false;
        }
        let error = error + 0.5 / calls;
        match phase {
            Phase::Starting | Phase::Draining { .. } => error < 0.25,
            _ if is_losing => true,
            // A probe may follow, and be compared with this round.
            Phase::Steady if self.law.cuts > 0 && load > goal && error > 0.09 => false,
            Phase::Steady => error < 0.14 * (goal - 1.0) || (load / goal).ln().abs() > 3.0 * error,
            Phase::Measuring { .. } | Phase::Probing { .. } => {
                error < 0.18 * (goal - 1.0) || load.ln() < -0.3 - 3.0 * error
            }
        }
    }

    fn is_over(&self, reading: Reading, now: Timestamp) -> bool {
        if is_collapse(reading) && self.round.calls >= (self.law.limit / 8.0).clamp(5.0, 20.0) {
            return true;
        }
        // The calls that are still out could only make a high load higher. But a probe needs a whole round before it.
        let can_cut_early = matches!(self.law.phase, Phase::Starting | Phase::Steady) && self.law.cuts == 0;
        let is_high = reading.load > target(self.law.limit) * (1.3 + 2.0 * reading.error);
        let deviations = if matches!(self.law.phase, Phase::Starting) { 2.0 } else { 2.5 };
        self.is_closed
            && (can_cut_early && is_high || now >= self.last + reading.mean + scale(reading.deviation, deviations))
    }
}
