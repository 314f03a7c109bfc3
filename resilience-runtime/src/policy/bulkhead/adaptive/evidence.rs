//! Two signs that concurrency is the cause of trouble: latency that grows with the calls in flight, and a cap on them.

use std::mem::take;
use std::time::Duration;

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
/// If a supposed cap falls below this share of its highest estimate, it is no cap.
const LEAST_CAP: f64 = 0.8;
/// Throttling is then accepted for this long.
const ACCEPT_FOR: Duration = Duration::from_secs(300);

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
/// A dependency that caps the calls in flight throttles those that come when most are in flight. But so it seems with a
/// throttled tenant that calls in bursts, since its own calls are then in flight. A lower limit tells the two apart: a cap
/// stays where it is, while the tenant is throttled at ever fewer calls in flight.
#[derive(Debug, Default)]
pub(super) struct Throttling {
    /// Each sums the calls in flight when such a call ended.
    pub(super) answered: Sums,
    pub(super) throttled: Sums,
    /// The highest estimate of the cap, and the limit before the first estimate.
    supposed: Option<(f64, f64)>,
    accepted_until: Timestamp,
}

pub(super) enum Finding {
    /// The dependency seems to allow so many calls in flight.
    Cap(f64),
    /// Lower limits have not relieved the throttling. This was the limit before them.
    NoCap(f64),
}

impl Throttling {
    /// Judges the calls since the last time, if there are enough. `limit` is the one in force.
    pub(super) fn judge(&mut self, limit: f64, now: Timestamp) -> Option<Finding> {
        let cap = self.take_cap().filter(|_| now >= self.accepted_until)?;
        let (highest, limit_before) = self.supposed.take().unwrap_or((cap, limit));
        if cap < highest * LEAST_CAP {
            self.accepted_until = now + ACCEPT_FOR;
            return Some(Finding::NoCap(limit_before.max(limit)));
        }
        self.supposed = Some((highest.max(cap), limit_before));
        Some(Finding::Cap(cap))
    }

    /// The calls in flight at which calls are throttled, if those are clearly more than the answers meet.
    fn take_cap(&mut self) -> Option<f64> {
        let calls = self.answered.count + self.throttled.count;
        if calls < ENOUGH_CALLS {
            return None;
        }
        let (answered, throttled) = (take(&mut self.answered), take(&mut self.throttled));
        // A count of calls is only exact to a half.
        let deviation = ((answered.spread() + throttled.spread()) / calls).sqrt().max(0.5);
        let error = deviation * (calls / (answered.count * throttled.count)).sqrt();
        let is_clear = throttled.mean() - answered.mean() > CLEAR_GAP * error;
        (is_clear && throttled.count > calls * LEAST_SHARE).then(|| throttled.mean() - 1.0)
    }
}
