//! Two signs that concurrency is the cause of trouble. Neither needs a call to be refused to find out.

use super::round::{RESOLUTION, Sums};
use crate::util::clock::Timestamp;

/// The factor by which latency and the calls in flight must both grow to count as a rise.
const RISE: f64 = 1.4;
/// This many rises are a queue. A dependency that has only become slower shows one.
const RISES: u32 = 3;
/// A rise is forgotten unless the next follows within this many latencies.
const PATIENCE: f64 = 8.0;

/// Throttling is judged once for so many calls.
const ENOUGH_CALLS: f64 = 100.0;
/// A smaller share of throttled calls is accepted, whatever its cause.
const LEAST_SHARE: f64 = 0.2;
/// In standard errors. It is high because a busy bulkhead compares many times a second.
const CLEAR_GAP: f64 = 4.5;

/// Tells a growing queue from a dependency that has become slower, or has a long tail.
///
/// It looks only at answers that no newer call has overtaken. Behind a growing queue, each of those has waited longer than
/// the one before. After a change of latency they jump to the new level at once, whatever older calls still take.
#[derive(Debug, Default)]
pub(super) struct Trend {
    /// When the newest call began that has been answered.
    newest: Option<Timestamp>,
    /// Of the last few such answers, in seconds.
    latencies: [f64; 4],
    /// At the latest rise or reset: the highest of `latencies`, and the calls in flight. And the seconds since then.
    level: f64,
    running: f64,
    age: f64,
    pub(super) rises: u32,
}

impl Trend {
    pub(super) fn add(&mut self, began_at: Timestamp, latency: f64, running: f64) {
        match self.newest {
            Some(newest) if began_at < newest => return,
            Some(newest) => self.age += began_at.since(newest).as_secs_f64(),
            None => self.latencies.fill(latency),
        }
        self.newest = Some(began_at);
        self.latencies.rotate_right(1);
        self.latencies[0] = latency;
        let most = self.latencies.into_iter().fold(latency, f64::max);
        if self.quickest() > self.level * RISE + RESOLUTION && running > self.running * RISE + 1.0 {
            self.rises += 1;
        } else if most < self.level / RISE || self.age > self.level * PATIENCE {
            self.rises = 0;
        } else {
            return;
        }
        (self.level, self.running, self.age) = (most, running, 0.0);
    }

    pub(super) fn quickest(&self) -> f64 {
        self.latencies.into_iter().fold(f64::INFINITY, f64::min)
    }

    pub(super) fn shows_queue(&self) -> bool {
        self.rises >= RISES
    }

    /// Whether even the newest answers took half as long as a call that has timed out. If not, that call has hung.
    pub(super) fn was_nearly_late(&self, timeout: f64) -> bool {
        self.latencies.iter().sum::<f64>() / self.latencies.len() as f64 > timeout / 2.0
    }
}

/// Tells throttling that concurrency causes from any other, such as one tenant's quota.
///
/// A dependency that caps the calls in flight throttles those that come when most are in flight. Any other throttling
/// meets as many calls in flight as the answers do. Each field sums the calls in flight when such a call ended.
#[derive(Debug, Default)]
pub(super) struct Throttling {
    pub(super) answered: Sums,
    pub(super) throttled: Sums,
}

impl Throttling {
    /// The calls in flight that the dependency allows, if it clearly has such a cap.
    pub(super) fn take_cap(&mut self) -> Option<f64> {
        let calls = self.answered.count + self.throttled.count;
        let Self { answered, throttled } = (calls >= ENOUGH_CALLS).then(|| std::mem::take(self))?;
        // A count of calls is only exact to a half.
        let deviation = ((answered.spread() + throttled.spread()) / calls).sqrt().max(0.5);
        let error = deviation * (calls / (answered.count * throttled.count)).sqrt();
        let is_clear = throttled.mean() - answered.mean() > CLEAR_GAP * error;
        (is_clear && throttled.count > calls * LEAST_SHARE).then(|| throttled.mean() - 1.0)
    }
}
