//! How many requests a store can have in flight, learnt from how long it takes to answer.
//!
//! This is delay-based congestion control, as in FAST TCP: each answer moves the limit towards the one at
//! which requests take the target latency. So the queue inside the store stays short, and the rest of the
//! queue stays with us, where it can be ranked.

use std::time::Duration;

use crate::clock::Moment;
use crate::key_store::STORE_WAIT;

const FIRST_LIMIT: f64 = 16.0;
const MIN_LIMIT: f64 = 8.0;
const MAX_LIMIT: f64 = 4096.0;

/// In seconds, as all times here are.
const MIN_TARGET: f64 = 0.1;
const MAX_TARGET: f64 = STORE_WAIT.as_secs_f64() / 2.0;

/// A ceiling that the store has not reached for this long counts as twice as high.
const CEILING_HALF_LIFE: f64 = 60.0;

/// The weight of one answer in an average.
const WEIGHT: f64 = 1.0 / 16.0;

#[derive(Debug)]
pub(super) struct Capacity {
    limit: f64,
    /// `None` before the first answer.
    averages: Option<Averages>,
    /// Requests a second, and when the store last showed that it can do no more. `None` until it does.
    ceiling: Option<(f64, Moment)>,
}

#[derive(Clone, Copy, Debug)]
struct Averages {
    latency: f64,
    /// The latency without a queue. Only an answer under the least load raises it, so it cannot drift up.
    baseline: f64,
}

#[expect(clippy::cast_precision_loss, reason = "counts of requests are small")]
impl Capacity {
    pub(super) fn new() -> Self {
        Self { limit: FIRST_LIMIT, averages: None, ceiling: None }
    }

    /// Whether `in_flight` requests leave room in this share of the limit.
    pub(super) fn has_room(&self, in_flight: usize, share: f64) -> bool {
        (in_flight as f64) < self.limit * share
    }

    pub(super) fn target(&self) -> Duration {
        let baseline = self.averages.map_or(0.0, |averages| averages.baseline);
        Duration::from_secs_f64((2.0 * baseline).clamp(MIN_TARGET, MAX_TARGET))
    }

    /// The most requests a second, as far as is known.
    pub(super) fn throughput(&self, now: Moment) -> f64 {
        let aged = |(ceiling, at): (f64, Moment)| ceiling * (now.since(at).as_secs_f64() / CEILING_HALF_LIFE).exp2();
        self.ceiling.map_or(f64::INFINITY, aged)
    }

    pub(super) fn time_to_serve(&self, requests: usize, now: Moment) -> Duration {
        Duration::from_secs_f64(requests as f64 / self.throughput(now))
    }

    /// `in_flight` is as of the request's start, and includes it.
    pub(super) fn answered(&mut self, sent: Moment, in_flight: usize, now: Moment) {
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
        if in_flight >= self.limit && usual >= 0.75 * target {
            let ceiling = self.ceiling.map_or(throughput, |(ceiling, _)| ceiling);
            self.ceiling = Some((ceiling + WEIGHT * (throughput - ceiling), now));
        } else if let Some((ceiling, _)) = &mut self.ceiling {
            *ceiling += WEIGHT * (throughput - *ceiling).max(0.0);
        }

        // At half strength, because each change shows only a round trip later.
        let change = (target / latency - 1.0) / 2.0;
        // A limit that is not used says nothing about a higher one.
        let most = if 2.0 * in_flight >= self.limit { 1.0 } else { 0.0 };
        self.limit = (self.limit + change.min(most)).clamp(MIN_LIMIT, MAX_LIMIT);
    }

    /// A request failed or was dropped, so the store's answer would have taken at least `waited`.
    pub(super) fn unanswered(&mut self, waited: Duration) {
        if waited > self.target() {
            self.limit = (self.limit - 1.0).max(MIN_LIMIT);
        }
    }
}
