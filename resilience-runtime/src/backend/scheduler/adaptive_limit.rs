//! How many requests a store can have in flight, learnt from how long it takes to answer.
//!
//! This is delay-based congestion control, as in FAST TCP: each answer moves the limit towards the one at
//! which requests take the target latency. So the queue inside the store stays short, and the rest of the
//! queue stays with us, where it can be ranked.

use std::time::Duration;

use crate::backend::key_store::STORE_WAIT;
use crate::util::clock::Timestamp;

const FIRST_LIMIT: f64 = 16.0;
const MIN_LIMIT: f64 = 8.0;
const MAX_LIMIT: f64 = 4096.0;

/// In seconds, as all times here are.
const MIN_TARGET: f64 = 0.1;
const MAX_TARGET: f64 = STORE_WAIT.as_secs_f64() / 2.0;

/// A ceiling that the store has not reached for this long counts as twice as high.
const CEILING_HALF_LIFE: f64 = 60.0;

const BETWEEN_TRIALS: Duration = Duration::from_secs(2);
const TRIAL_ANSWERS: u32 = 8;

/// The weight of one answer in an average.
const WEIGHT: f64 = 1.0 / 16.0;

#[derive(Debug)]
pub(super) struct AdaptiveLimit {
    limit: f64,
    /// `None` before the first answer.
    averages: Option<Averages>,
    /// Requests a second, and when the store last showed that it can do no more. `None` until it does.
    ceiling: Option<(f64, Timestamp)>,
    trial: Option<Trial>,
    next_trial: Timestamp,
}

/// The limit is doubled for a moment. If latency does not follow, it was the store's own and not a queue's.
#[derive(Debug)]
struct Trial {
    latency_before: f64,
    /// By then a queue has had time to form.
    counts_from: Timestamp,
    /// The answers to requests that used the new limit, and their time in all.
    answers: u32,
    latency: f64,
}

#[derive(Clone, Copy, Debug)]
struct Averages {
    latency: f64,
    /// The latency without a queue. Only the least load or a trial raises it, so it cannot drift up.
    baseline: f64,
}

#[expect(clippy::cast_precision_loss, reason = "counts of requests are small")]
impl AdaptiveLimit {
    pub(super) fn new() -> Self {
        Self { limit: FIRST_LIMIT, averages: None, ceiling: None, trial: None, next_trial: Timestamp::MIN }
    }

    pub(super) fn has_room(&self, in_flight: usize) -> bool {
        (in_flight as f64) < self.limit
    }

    /// How many of `in_flight` requests are over the limit.
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the limit is from 8 to 4,096")]
    pub(super) fn excess(&self, in_flight: usize) -> usize {
        in_flight.saturating_sub(self.limit as usize)
    }

    pub(super) fn target(&self) -> Duration {
        let baseline = self.averages.map_or(0.0, |averages| averages.baseline);
        Duration::from_secs_f64((2.0 * baseline).clamp(MIN_TARGET, MAX_TARGET))
    }

    /// The most requests a second, as far as is known.
    pub(super) fn throughput(&self, now: Timestamp) -> f64 {
        let aged = |(ceiling, at): (f64, Timestamp)| ceiling * (now.since(at).as_secs_f64() / CEILING_HALF_LIFE).exp2();
        self.ceiling.map_or(f64::INFINITY, aged)
    }

    /// `in_flight` is as of the request's start, and includes it.
    pub(super) fn answered(&mut self, sent: Timestamp, in_flight: usize, now: Timestamp) {
        let (latency, in_flight) =
            (now.since(sent).as_secs_f64().clamp(1e-5, STORE_WAIT.as_secs_f64()), in_flight as f64);
        let averages = self.averages.get_or_insert(Averages { latency, baseline: latency });
        averages.latency += WEIGHT * (latency - averages.latency);
        if in_flight <= MIN_LIMIT {
            averages.baseline += WEIGHT * (latency - averages.baseline);
        }
        averages.baseline = averages.baseline.min(averages.latency);
        let (usual, target) = (averages.latency, self.target().as_secs_f64());

        // By Little's law. Only a full limit with a queue behind it shows the ceiling, but any answer can raise it.
        let throughput = in_flight / latency;
        let is_saturated = in_flight >= self.limit && usual >= 0.75 * target;
        if is_saturated {
            let ceiling = self.ceiling.map_or(throughput, |(ceiling, _)| ceiling);
            self.ceiling = Some((ceiling + WEIGHT * (throughput - ceiling), now));
        } else if let Some((ceiling, _)) = &mut self.ceiling {
            *ceiling += WEIGHT * (throughput - *ceiling).max(0.0);
        }

        if self.trial.is_some() {
            return self.go_on_with_trial(sent, latency, in_flight, now);
        }
        if is_saturated && now >= self.next_trial && 2.0 * usual < MAX_TARGET && 2.0 * self.limit <= MAX_LIMIT {
            let counts_from = now + Duration::from_secs_f64(usual / 2.0);
            self.trial = Some(Trial { latency_before: usual, counts_from, answers: 0, latency: 0.0 });
            (self.limit, self.next_trial) = (2.0 * self.limit, now + BETWEEN_TRIALS);
            return;
        }

        // At half strength, because each change shows only a round trip later.
        let change = (target / latency - 1.0) / 2.0;
        // A limit that is not used says nothing about a higher one.
        let most = if 2.0 * in_flight >= self.limit { 1.0 } else { 0.0 };
        self.limit = (self.limit + change.min(most)).clamp(MIN_LIMIT, MAX_LIMIT);
    }

    fn go_on_with_trial(&mut self, sent: Timestamp, latency: f64, in_flight: f64, now: Timestamp) {
        let (Some(trial), Some(averages)) = (&mut self.trial, &mut self.averages) else { return };
        if sent >= trial.counts_from && in_flight >= 0.85 * self.limit {
            (trial.answers, trial.latency) = (trial.answers + 1, trial.latency + latency);
        }
        if trial.answers < TRIAL_ANSWERS && now < self.next_trial {
            return;
        }
        if trial.answers == TRIAL_ANSWERS && trial.latency < 1.3 * trial.latency_before * f64::from(TRIAL_ANSWERS) {
            (averages.baseline, self.ceiling) = (averages.latency, None);
        } else {
            self.limit = (self.limit / 2.0).max(MIN_LIMIT);
        }
        self.trial = None;
    }

    /// A request failed or was dropped after more than the target latency.
    pub(super) fn lower(&mut self) {
        self.limit = (self.limit - 1.0).max(MIN_LIMIT);
    }
}
