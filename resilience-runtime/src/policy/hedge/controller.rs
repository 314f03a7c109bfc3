//! When an extra copy starts, and whether it may. It reads no clock and takes no lock.
//!
//! A token bucket pays for copies: each call adds `budget` to it. It starts with some, on credit, so that the first slow calls
//! are hedged too. So all extra copies so far never exceed `RESERVE`, or else `budget` of all calls.
//!
//! Copies that only queue behind their first ones add load and seldom win. The budget is then cut, until they win again.

use std::time::Duration;

use super::latencies::Latencies;
use super::options::HedgeSettings;
use super::status::HedgeStatus;

/// The tokens that it starts with.
const RESERVE: f64 = 10.0;
/// It saves up what so many calls add, or `RESERVE` if that is more.
const SAVED_CALLS: f64 = 200.0;
/// With a smaller share of recent races won by an extra copy, calls add only `BACKED_OFF` of the budget.
const USEFUL: f64 = 0.15;
const BACKED_OFF: f64 = 0.1;
/// The weight of the latest race in that share.
const SMOOTHING: f64 = 1.0 / 16.0;
/// Reading the quantile walks the histogram, so it is done once for so many calls.
const REFRESH_CALLS: u8 = 16;

#[derive(Debug)]
pub(super) struct Controller {
    settings: HedgeSettings,
    latencies: Latencies,
    learnt: Option<Duration>,
    calls_since_learnt: u8,
    tokens: f64,
    /// What is left to repay of the first tokens.
    credit: f64,
    win_rate: f64,
}

impl Controller {
    pub(super) fn new(settings: HedgeSettings) -> Self {
        let (latencies, tokens, credit) = (Latencies::new(), RESERVE, RESERVE);
        Self { settings, latencies, learnt: None, calls_since_learnt: 0, tokens, credit, win_rate: 0.5 }
    }

    pub(super) fn apply(&mut self, settings: HedgeSettings) {
        self.settings = settings;
        self.learnt = self.latencies.quantile(settings.budget);
    }

    /// How long a copy runs before the next one starts. `None` if none does.
    pub(super) fn delay(&self) -> Option<Duration> {
        let HedgeSettings { after, budget, copies } = self.settings;
        after.or(self.learnt).filter(|_| budget > 0.0 && copies > 1)
    }

    /// Takes the age at which a first copy ended. One that was `cancelled` would have taken longer, by an unknown time.
    pub(super) fn add_latency(&mut self, age: Duration, cancelled: bool) {
        // Past the quantile it is in the tail either way, and leaving it out would pull the quantile down.
        if cancelled && self.delay().is_none_or(|delay| age < delay) {
            return;
        }
        self.latencies.add(age, self.settings.budget);
        self.calls_since_learnt += 1;
        if self.learnt.is_none() || self.calls_since_learnt >= REFRESH_CALLS {
            (self.learnt, self.calls_since_learnt) = (self.latencies.quantile(self.settings.budget), 0);
        }
    }

    pub(super) fn count_calls(&mut self, calls: u32) {
        let earned = f64::from(calls) * self.settings.budget * if self.is_backed_off() { BACKED_OFF } else { 1.0 };
        let kept = (earned - self.credit).max(0.0);
        self.credit -= earned - kept;
        self.tokens = (self.tokens + kept).min(RESERVE.max(SAVED_CALLS * self.settings.budget));
    }

    /// Pays for copy number `copy`, if there may be one.
    pub(super) fn spend(&mut self, copy: u32) -> bool {
        let may = copy <= self.settings.copies && self.tokens >= 1.0;
        self.tokens -= f64::from(u8::from(may));
        may
    }

    /// A call found no room, or was told to slow down. Extra copies would take room from first ones.
    pub(super) fn note_overload(&mut self) {
        self.tokens = 0.0;
    }

    /// Takes a race that had an extra copy, and whether one of those won.
    pub(super) fn add_race(&mut self, won: bool) {
        self.win_rate += SMOOTHING * (f64::from(u8::from(won)) - self.win_rate);
    }

    fn is_backed_off(&self) -> bool {
        self.win_rate < USEFUL
    }

    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "tokens are from zero to `SAVED_CALLS`"
    )]
    pub(super) fn status(&self) -> HedgeStatus {
        let after_seconds = self.delay().map(|delay| delay.as_secs_f64());
        HedgeStatus { after_seconds, available: self.tokens as u32, backed_off: self.is_backed_off() }
    }
}
