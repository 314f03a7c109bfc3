//! What a [`Joint`](crate::policy::rate_limit::joint::Joint) call needs of a local limit.
//!
//! Its place in the queue only tells later calls how long they would wait. Nothing is spent until `take`, which looks at
//! what has really been spent, because the call may have been held up by another limit.

use std::sync::atomic::Ordering::Relaxed;

use super::{Bucket, SHORT_PERIOD, State, TIMER_RESOLUTION};
use crate::policy::rate_limit::reservations::Reservations;
use crate::util::clock::Timestamp;

impl Bucket {
    /// When `cost` fits, behind the waiters or `is_ahead` of them. `NEVER` if it cannot.
    pub(in crate::policy::rate_limit) fn turn(&self, cost: u64, now: Timestamp, is_ahead: bool) -> Timestamp {
        let state = self.lock(now);
        self.is_weighted.store(state.window.is_none(), Relaxed);
        self.turn_in(&state, cost, now, is_ahead)
    }

    fn turn_in(&self, state: &State, cost: u64, now: Timestamp, is_ahead: bool) -> Timestamp {
        let earliest = now.max(self.paused_until());
        match &state.window {
            Some(window) if cost > window.rate().calls.into() => Timestamp::NEVER,
            Some(window) if is_ahead => window.next_slot(&Reservations::default(), cost).max(earliest),
            Some(window) => window.next_slot(&state.reserved, cost).max(earliest),
            None if cost > self.gcra.pace().burst.into() => Timestamp::NEVER,
            None => self.gcra.slot_for(if is_ahead { cost } else { cost + state.queued }, earliest),
        }
    }

    /// Spends `cost` for a call whose turn was at `turn`, and tells when it counts from. Or else tells when it would fit.
    pub(in crate::policy::rate_limit) fn take(
        &self,
        cost: u64,
        turn: Timestamp,
        now: Timestamp,
    ) -> Result<Timestamp, Timestamp> {
        let mut state = self.lock(now);
        let (next, on_time) = (self.turn_in(&state, cost, now, true), turn.clamp(now - TIMER_RESOLUTION, now));
        match &mut state.window {
            _ if next > now => Err(next),
            Some(window) => {
                let at = if window.rate().period < SHORT_PERIOD { on_time } else { now };
                window.add(at, cost);
                Ok(at)
            }
            None => {
                state.low_water.note(now.0, self.gcra.whole_units_owed(now));
                self.gcra.take(cost, on_time, now).and(Ok(now))
            }
        }
    }

    pub(in crate::policy::rate_limit) fn enqueue(&self, turn: Timestamp, cost: u64) {
        let mut state = self.state.lock();
        state.queued += cost;
        if state.window.is_some() {
            state.reserved.insert(turn, cost);
        }
    }

    pub(in crate::policy::rate_limit) fn dequeue(&self, turn: Timestamp, cost: u64) {
        let mut state = self.state.lock();
        state.queued -= cost;
        if state.window.is_some() {
            state.reserved.remove(turn, cost);
        }
    }

    pub(in crate::policy::rate_limit) fn charge(&self, units: u64, now: Timestamp) {
        let State { window, low_water, .. } = &mut *self.lock(now);
        if let Some(window) = window {
            return window.add(now, units);
        }
        low_water.note(now.0, self.gcra.whole_units_owed(now));
        self.gcra.shift(units.cast_signed(), now);
    }

    pub(in crate::policy::rate_limit) fn refund(&self, at: Timestamp, units: u64, now: Timestamp) {
        match &mut *self.lock(now) {
            State { window: Some(window), .. } => window.remove(at, units, now),
            State { low_water, .. } => self.gcra.shift(-low_water.refund(at.0, units, u64::MAX).cast_signed(), now),
        }
    }
}
