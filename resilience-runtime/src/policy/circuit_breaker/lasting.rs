//! Tells lasting failure from a blip or from chance, for a breaker whose `window` is not set.
//!
//! When the window reaches a rate, a trial of at least a second begins: the calls after its first half second must reach
//! the rate too. If nothing has succeeded for a second, no trial is needed. Only a bad result opens the breaker, and good
//! ones are handed in later, so `succeeded_by` is never before the latest success.

use std::time::Duration;

use super::options::{BreakerSettings, DEFAULT_MIN_CALLS, DEFAULT_WINDOW};
use super::window::Tally;
use crate::util::clock::Timestamp;

const SPAN: Duration = Duration::from_secs(1);
/// A trial ignores its start, or one blip could outnumber all the calls that follow it.
const BLIP: Duration = Duration::from_millis(500);
/// If 40% of calls fail, half of so many do in under one trial in 300.
const ENOUGH_CALLS: u64 = 200;

#[derive(Debug)]
pub(super) struct Lasting {
    pub(super) succeeded_by: Timestamp,
    /// The bad results since then.
    in_a_row: Tally,
    /// When the window reached a rate, and the results from `BLIP` after that.
    trial: Option<(Timestamp, Tally)>,
    /// The latest time that the window was at a rate.
    reached_at: Timestamp,
}

impl Lasting {
    pub(super) fn new(succeeded_by: Timestamp) -> Self {
        Self { succeeded_by, in_a_row: Tally::default(), trial: None, reached_at: succeeded_by }
    }

    /// Takes good results that came at `now` or earlier.
    pub(super) fn add_good(&mut self, calls: u32, now: Timestamp) {
        self.succeeded_by = self.succeeded_by.max(now);
        self.in_a_row = Tally::default();
        if calls >= DEFAULT_WINDOW {
            self.trial = None;
        } else if let Some((_, results)) = self.counting_trial(now) {
            results.calls += u64::from(calls);
        }
    }

    /// Takes a bad result, and tells whether to open. `reached` is whether the window, with it, has reached a rate.
    pub(super) fn add_bad(&mut self, result: Tally, reached: bool, now: Timestamp, settings: &BreakerSettings) -> bool {
        self.in_a_row.add(result);
        // Old successes in the window must not hide that the dependency has died.
        let dead = self.in_a_row.calls >= settings.min_calls.max(DEFAULT_MIN_CALLS).into()
            && self.in_a_row.reaches_a_rate(settings);
        if now.since(self.succeeded_by) >= SPAN && (reached || dead) {
            return true;
        }
        // A trial must not carry one blip over to the next, long after the window has recovered.
        if !reached && now.since(self.reached_at) >= SPAN {
            self.trial = None;
        }
        let confirmed = self.try_further(result, now, settings);
        if reached {
            self.reached_at = now;
            self.trial.get_or_insert((now, Tally::default()));
        }
        reached && confirmed
    }

    fn counting_trial(&mut self, now: Timestamp) -> Option<&mut (Timestamp, Tally)> {
        self.trial.as_mut().filter(|(since, _)| now.since(*since) >= BLIP)
    }

    fn try_further(&mut self, result: Tally, now: Timestamp, settings: &BreakerSettings) -> bool {
        let Some((since, results)) = self.counting_trial(now) else { return false };
        results.add(result);
        let results = *results;
        if now.since(*since) < SPAN {
            return false;
        }
        if results.calls >= ENOUGH_CALLS {
            self.trial = None;
            return results.reaches_a_rate(settings);
        }
        // Fewer calls must pass the rate by more than chance would: at 0.5, by three standard deviations.
        Tally { calls: results.calls + (9 * results.calls).isqrt(), ..results }.reaches_a_rate(settings)
    }
}
