//! One instance of a rate limit: its algorithm, its waiters' slots and its pause.
//!
//! With a `burst` the algorithm is [`Gcra`], and `State::window` is `None`. Without one it is [`Window`], and `Gcra` is
//! stopped. A call first tries to pass without the lock, and everything else happens under it.
//!
//! A slot is a plan, which its waiter must claim when it wakes. The claim fails if a pause has covered the slot, or if
//! the window is still full because earlier waiters woke late or the rate has changed. So none of these can let a call
//! through that should wait.

mod weighted;

use std::ops::DerefMut;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::allowance::Allowance;
use super::gcra::{Gcra, LONG_AGO, Pace};
use super::options::RateLimitSettings;
use super::reservations::Reservations;
use super::shared::SharedLimit;
use super::window::Window;
use crate::policy::Named;
use crate::policy::per::{Instance, PerValue};
use crate::settings::Rate;
use crate::util::clock::{Timestamp, nanos};
use crate::util::low_water::LowWater;
use crate::util::sync::Ordering::{Acquire, Release};
use crate::util::sync::{AtomicU64, Mutex};

/// A timer rings up to this late, which slows a queue down with every period.
const TIMER_RESOLUTION: Duration = Duration::from_millis(2);

/// Below this period that would cost over 5% of the rate, so the timer's lateness is not counted.
const SHORT_PERIOD: Duration = Duration::from_millis(40);

/// When a call may start.
#[derive(Clone, Copy, Debug)]
pub(super) enum Turn {
    Now,
    /// It holds this slot, and must claim it or give it back.
    At(Timestamp),
    /// It is refused, and a call could pass at this time.
    NotBefore(Timestamp),
}

#[derive(Debug)]
pub(super) struct Bucket {
    pub(super) named: Arc<Named<RateLimitSettings>>,
    gcra: Gcra,
    pub(super) allowance: Allowance,
    /// Written under the lock.
    paused_until: AtomicU64,
    state: Mutex<State>,
    pub(super) values: PerValue<Self>,
    /// Whether a call with a cost, or with several limits, has come. With a `burst`, all calls then queue as those do.
    is_weighted: AtomicBool,
    /// Whether it is one of another bucket's `values`.
    pub(super) is_value: bool,
    /// If a fleet has the count. The algorithm here is then unused.
    pub(super) shared: OnceLock<Arc<SharedLimit>>,
}

#[derive(Debug)]
struct State {
    window: Option<Window>,
    /// The size of the allowance that is out.
    granted: u64,
    reserved: Reservations,
    /// The units of the weighted calls that wait.
    queued: u64,
    low_water: LowWater,
}

impl Bucket {
    pub(super) fn new(named: Arc<Named<RateLimitSettings>>, is_value: bool) -> Self {
        let (gcra, (rate, pace)) = (Gcra::stopped(), limit_of(&named.settings()));
        if let Some(pace) = pace {
            gcra.start(pace, LONG_AGO);
        }
        let window = pace.is_none().then(|| Window::new(rate, 0, LONG_AGO));
        Self {
            named,
            gcra,
            allowance: Allowance::default(),
            paused_until: AtomicU64::new(0),
            state: Mutex::new(State {
                window,
                granted: 0,
                reserved: Reservations::default(),
                queued: 0,
                low_water: LowWater::default(),
            }),
            values: PerValue::new(),
            is_weighted: false.into(),
            is_value,
            shared: OnceLock::new(),
        }
    }

    #[inline]
    pub(super) fn paused_until(&self) -> Timestamp {
        Timestamp(self.paused_until.load(Acquire))
    }

    /// Takes no lock. If it fails, `reserve` may still let the call pass.
    #[inline]
    pub(super) fn try_pass(&self, now: Timestamp) -> bool {
        self.paused_until() <= now
            && (self.allowance.take(now) || !self.is_weighted() && self.gcra.take(1, now, now).is_ok())
    }

    #[inline]
    pub(super) fn is_weighted(&self) -> bool {
        self.is_weighted.load(Relaxed)
    }

    /// The state, brought up to `now`.
    fn lock(&self, now: Timestamp) -> impl DerefMut<Target = State> {
        let mut state = self.state.lock();
        let State { window, granted, reserved, .. } = &mut *state;
        reserved.expire_abandoned(now);
        if let Some(window) = window {
            if *granted > 0 {
                let taken = std::mem::take(granted) - self.allowance.revoke();
                if taken > 0 {
                    // Some may have come since `now` was read.
                    window.add(Timestamp::now().min(window.slice_end()), taken);
                }
            }
            window.expire(now);
            if reserved.len() > 0 && !reserved.has_waiters() {
                *reserved = Reservations::default();
            }
        }
        state
    }

    /// Lets a call pass, or gives it a slot that is no later than `latest`, which is asked only then.
    pub(super) fn reserve(&self, now: Timestamp, latest: impl FnOnce() -> Timestamp) -> Turn {
        self.next_turn(&mut self.lock(now), now, latest)
    }

    fn next_turn(&self, state: &mut State, now: Timestamp, latest: impl FnOnce() -> Timestamp) -> Turn {
        let State { window, granted, reserved, .. } = state;
        let earliest = now.max(self.paused_until());
        let next = match window {
            Some(window) => window.next_slot(reserved, 1).max(earliest),
            None => self.gcra.take(1, earliest, now).unwrap_or_else(|next| next),
        };
        if next <= now {
            if let Some(window) = window {
                window.add(now, 1);
                if window.is_sliced() && reserved.len() == 0 {
                    *granted = window.unused();
                    self.allowance.grant(*granted, window.slice_end());
                }
            }
            return Turn::Now;
        }
        let latest = latest();
        if let Some(slot) = reserved.take_abandoned(latest.min(next)) {
            return Turn::At(slot);
        }
        let slot = match window {
            Some(_) if next <= latest => Ok(next),
            Some(_) => Err(next),
            None => self.gcra.take(1, earliest, latest),
        };
        slot.inspect(|&slot| reserved.insert(slot, 1)).map_or_else(Turn::NotBefore, Turn::At)
    }

    /// For a waiter whose `slot` has come. A pause may move it up to `latest`, and late waiters `grace` further.
    pub(super) fn claim(&self, slot: Timestamp, now: Timestamp, latest: Timestamp, grace: Duration) -> Turn {
        let now = now.max(slot);
        let mut state = self.lock(now);
        // `Gcra` has not counted a slot that was forgotten at a change of rate.
        if slot < self.paused_until() || (state.window.is_none() && !state.reserved.contains(slot)) {
            return self.next_turn(&mut state, now, || latest);
        }
        let State { window, reserved, .. } = &mut *state;
        reserved.remove(slot, 1);
        let Some(window) = window else { return Turn::Now };
        // It stays ahead of the other waiters.
        let next = window.next_slot(&Reservations::default(), 1);
        if next <= now {
            window.add(if window.rate().period < SHORT_PERIOD { slot.max(now - TIMER_RESOLUTION) } else { now }, 1);
            Turn::Now
        } else if next <= latest + grace {
            reserved.insert(next, 1);
            Turn::At(next)
        } else {
            Turn::NotBefore(window.next_slot(reserved, 1))
        }
    }

    pub(super) fn give_back(&self, slot: Timestamp) {
        self.state.lock().reserved.abandon(slot);
    }

    /// Lets no call start before `until`. True if that begins a pause, and does not just prolong one.
    pub(super) fn pause(&self, now: Timestamp, until: Timestamp) -> bool {
        let before = self.pause_end();
        self.shared.get().inspect(|shared| shared.pause(until, now));
        let mut state = self.lock(now);
        let before = before.max(self.paused_until());
        self.paused_until.store(before.max(until).0, Release);
        state.reserved.cancel_before(until);
        before <= now
    }

    pub(super) fn available(&self, now: Timestamp) -> u32 {
        let state = self.lock(now);
        let available = match (self.shared.get(), &state.window) {
            _ if self.pause_end() > now => 0,
            (Some(shared), _) => shared.available(now),
            (None, Some(window)) => window.unused().saturating_sub(state.reserved.len()),
            (None, None) => {
                u64::from(self.gcra.pace().burst).saturating_sub(self.gcra.pace().owed(self.gcra.tat(), now))
            }
        };
        available.try_into().unwrap_or(u32::MAX)
    }

    /// Follows the settings. The calls that are used stay used, whichever algorithm counts them from now on.
    pub(super) fn update(&self) {
        let mut state = self.lock(Timestamp::now());
        let State { window, reserved, .. } = &mut *state;
        let ((rate, pace), old_pace) = (limit_of(&self.named.settings()), self.gcra.pace());
        if window.is_none() && pace == Some(old_pace) {
            return;
        }
        let tat = self.gcra.stop();
        // Only now, or calls that came since the reading would seem to be owed for longer.
        let now = Timestamp::now();
        let old_rate = window.as_ref().map(Window::rate);
        *window = match (window.take(), pace) {
            (None, Some(pace)) => {
                self.gcra.start(pace, old_pace.rescale(tat, pace, now));
                None
            }
            (Some(window), Some(pace)) => {
                let owed = window.used().min(pace.burst.into()) + reserved.len();
                self.gcra.start(pace, now.after_nanos(pace.interval.saturating_mul(owed)));
                None
            }
            (None, None) => {
                // Slots that were reserved during a pause are owed from its end.
                let owed = old_pace.owed(tat, now.max(self.paused_until()));
                Some(Window::new(rate, owed.saturating_sub(reserved.len()), now))
            }
            (Some(mut window), None) => {
                window.set_rate(rate, now);
                Some(window)
            }
        };
        if window.is_some() && old_rate != Some(rate) {
            // New calls would wait behind slots that were planned at the old pace. `claim` keeps those within the count.
            *reserved = Reservations::default();
        }
    }
}

/// The rate, and the pace if there is a `burst`.
fn limit_of(settings: &RateLimitSettings) -> (Rate, Option<Pace>) {
    let rate = settings.valid_rate();
    let interval = nanos(rate.period).div_ceil(rate.calls.into());
    (rate, settings.burst.map(|burst| Pace { interval, burst: burst.max(1) }))
}

impl Instance for Bucket {
    fn is_idle(&self, now: Timestamp) -> bool {
        if let Some(shared) = self.shared.get() {
            return shared.is_idle(now);
        }
        let state = self.lock(now);
        self.paused_until() <= now && state.window.as_ref().map_or(self.gcra.tat() <= now, |window| window.used() == 0)
    }
}
