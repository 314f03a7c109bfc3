//! One instance of a rate limit: its state behind a lock, and the way past that lock for plain calls.

use std::ops::DerefMut;
use std::sync::{Arc, OnceLock};
use std::task::Waker;

use super::allowance::Allowance;
use super::options::RateLimitSettings;
use super::queue::Request;
use super::shared::Stock;
use super::state::{State, Turn};
use crate::error::{Error, Shortage};
use crate::fleet::Membership;
use crate::policy::per::{Instance, PerValue};
use crate::policy::{Named, shared_value};
use crate::util::clock::Timestamp;
use crate::util::digest::Digest;
use crate::util::sync::Mutex;

/// What a limit and its `per` values have in common.
#[derive(Debug)]
pub(super) struct Common {
    pub(super) named: Named<RateLimitSettings>,
    /// If a fleet has the count.
    pub(super) membership: OnceLock<Arc<Membership>>,
}

#[derive(Debug)]
pub(super) struct Bucket {
    pub(super) common: Arc<Common>,
    pub(super) allowance: Allowance,
    state: Mutex<State>,
    pub(super) values: PerValue<Self>,
    /// Whether it is one of another bucket's `values`.
    pub(super) is_value: bool,
}

impl Bucket {
    pub(super) fn new(common: Arc<Common>, is_value: bool, stock: Option<Box<Stock>>) -> Self {
        let state = Mutex::new(State { stock, ..State::new(common.named.settings().quota()) });
        Self { common, allowance: Allowance::default(), state, values: PerValue::new(), is_value }
    }

    pub(super) fn instance_for(&self, value: Digest) -> Result<Arc<Self>, Error> {
        let Common { named, membership } = &*self.common;
        let membership = shared_value(membership.get(), value, &named.reporter)?;
        let create = || {
            let stock = membership.and_then(|_| Some(self.state.lock().stock.as_ref()?.for_value(value)));
            Self::new(Arc::clone(&self.common), true, stock)
        };
        self.values.get(value, || named.settings().per_limit, &named.reporter, create)
    }

    /// The state, for reading it. A change must go through [`with`](Self::with).
    #[inline]
    pub(super) fn lock(&self) -> impl DerefMut<Target = State> {
        let mut state = self.state.lock();
        if let Some((calls, by)) = self.allowance.revoke() {
            state.usage.spend(calls.into(), by.0, false);
        }
        if let Some(stock) = &mut state.stock {
            stock.follow_members();
        }
        state
    }

    /// Makes a `change`. The queue gets what time has freed before it, and what the change has freed after it.
    #[inline]
    pub(super) fn with<R>(self: &Arc<Self>, now: Timestamp, change: impl FnOnce(&mut State) -> R) -> R {
        let request_due_at = |state: &State| state.stock.as_ref().map_or(Timestamp::NEVER, |stock| stock.due_at());
        let (mut state, mut woken) = (self.lock(), Vec::new());
        let was_due_at = request_due_at(&state);
        state.serve(now, &mut woken);
        let result = change(&mut state);
        state.serve(now, &mut woken);
        let is_due_sooner = request_due_at(&state) < was_due_at;
        drop(state);
        woken.into_iter().for_each(Waker::wake);
        if is_due_sooner {
            self.wake_task();
        }
        result
    }

    pub(super) fn wake_task(self: &Arc<Self>) {
        self.common.membership.get().inspect(|membership| membership.wake(self));
    }

    /// Spends one unit if there is one, and no call waits for it.
    #[inline]
    pub(super) fn try_pass(self: &Arc<Self>, now: Timestamp) -> bool {
        self.allowance.take(now) || self.try_pass_locked(now)
    }

    fn try_pass_locked(self: &Arc<Self>, now: Timestamp) -> bool {
        self.with(now, |state| {
            let Turn::Granted(grant) = state.enter(&mut Request::at_once(1, false, now), false, now) else {
                return false;
            };
            let State { usage, stock, queue } = state;
            if let Some(stock) = stock {
                stock.note_demand(1, now);
                stock.spend(grant, now);
            } else if queue.is_none() && usage.quota.slice() > 1 {
                let unused = usage.unused(now.0).try_into().unwrap_or(u32::MAX);
                self.allowance.grant(unused, Timestamp(usage.quota.slice_end(now.0)));
            }
            true
        })
    }

    /// Follows the settings. A shared limit gets them from its fleet.
    pub(super) fn update(self: &Arc<Self>) {
        let now = Timestamp::now();
        self.with(now, |state| {
            if state.stock.is_none() {
                state.usage.adapt(self.common.named.settings().quota(), now.0);
            }
        });
    }

    /// Lets no call start before `until`. True if that begins a pause, and does not just prolong one.
    pub(super) fn pause(self: &Arc<Self>, now: Timestamp, until: Timestamp) -> bool {
        self.with(now, |state| {
            let before = state.paused_until();
            state.pause(until);
            if let Some(stock) = state.stock.as_mut().filter(|_| until > before) {
                stock.report_pause(until, now);
            }
            before <= now
        })
    }

    /// For a call whose turn would be at `next`, which is `NEVER` if its cost cannot fit.
    #[cold]
    pub(super) fn refusal(&self, now: Timestamp, next: Timestamp) -> Error {
        let (reporter, state) = (&self.common.named.reporter, self.lock());
        let (capacity, is_paused) = (state.capacity(), state.paused_until() > now);
        drop(state);
        if next == Timestamp::NEVER {
            let remedy = format!("a cost must be from 0 to {capacity}");
            return reporter.refused(Error::rate_limited(reporter.name(), Shortage::NeverFits)).with_text(remedy);
        }
        let shortage = if is_paused { Shortage::Paused } else { Shortage::UsedUp };
        reporter.refused(Error::rate_limited(reporter.name(), shortage)).with_retry_after(Some(next.since(now)))
    }
}

impl Instance for Bucket {
    fn is_idle(&self, now: Timestamp) -> bool {
        self.lock().is_idle(now)
    }
}
