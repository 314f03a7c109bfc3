//! The rate limit: admits calls at a rate, can make a call wait for its slot, and pauses when the dependency asks.

mod allowance;
mod bucket;
mod gcra;
#[cfg(all(test, resilience_model))]
mod models;
mod options;
mod reservations;
mod status;
mod waiter;
mod window;

use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use self::bucket::{Bucket, Turn};
pub use self::options::RateLimitOptions;
pub use self::status::RateLimitStatus;
use self::waiter::Waiter;
use crate::error::{Error, ErrorKind, Reason};
use crate::policy::{Admission, Completion, Demand, Limiter, Named, Policy, SettingsOf, constructor};
use crate::telemetry::{Event, Reporter};
use crate::util::clock::{LazyNow, Timestamp};
use crate::util::digest::Digest;

/// A wrong or hostile hint must not shut a function for longer.
const MAX_PAUSE: Duration = Duration::from_secs(60);

pub(crate) const PAUSED: Reason = &"the dependency asked for a pause";

/// Bounds how often calls start: `#[rate_limit]` as a plain type. Clones share one limit.
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// use resilience::{ErrorKind, RateLimit, options::Rate};
///
/// let search = RateLimit::new("search", |r| r.rate(Rate::per_second(1)))?;
/// search.call(async {}).await?;
/// assert_eq!(search.call(async {}).await.unwrap_err().kind(), ErrorKind::RateLimited);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct RateLimit(Arc<Bucket>);

impl RateLimit {
    constructor!(RateLimitOptions, "If `rate` is not set, or an option is out of range.");

    /// The separate limit for `value`, with the same settings.
    ///
    /// # Errors
    /// `Overloaded`, if `per_limit` other values are in use.
    pub fn per(&self, value: &(impl Hash + ?Sized)) -> Result<Self, Error> {
        self.per_key(Digest::of(value))
    }

    pub(crate) fn status(&self) -> RateLimitStatus {
        let now = Timestamp::now();
        let (mut available, mut paused_until) = (self.0.available(now), self.0.paused_until());
        let values = self.0.values.visit(|bucket| {
            available = available.min(bucket.available(now));
            paused_until = paused_until.max(bucket.paused_until());
        });
        let paused_for = (paused_until > now).then(|| paused_until.since(now));
        RateLimitStatus { available, paused_for, values }
    }

    fn reserve(&self, now: Timestamp, deadline: Timestamp) -> Result<Admission<()>, Error> {
        let mut latest = now;
        let turn = self.0.reserve(now, || {
            // The body keeps at least half of the time that is left, or a backlog would doom every one.
            latest = now + self.0.named.settings().max_wait.min(deadline.since(now) / 2);
            latest
        });
        match turn {
            Turn::Now => Ok(Admission::Granted(())),
            Turn::At(slot) => Ok(Admission::Waiting(Box::new(Waiter::new(self.clone(), slot, now, latest)))),
            Turn::NotBefore(next) => Err(self.refusal(now, next)),
        }
    }

    #[cold]
    fn refusal(&self, now: Timestamp, next: Timestamp) -> Error {
        let paused = self.0.paused_until() > now;
        let reason: Reason = if paused { PAUSED } else { &"the rate limit is used up" };
        self.reporter().refuse(ErrorKind::RateLimited, reason).with_retry_after(Some(next.since(now)))
    }

    #[cold]
    fn pause(&self, hint: Duration, now: Timestamp) {
        let pause = hint.min(MAX_PAUSE);
        if !pause.is_zero() && self.0.pause(now, now + pause) {
            self.reporter().emit(Event::Paused { pause });
        }
    }
}

impl Limiter for RateLimit {
    type Permit = ();

    fn per_key(&self, key: Digest) -> Result<Self, Error> {
        let named = &self.0.named;
        let create = || Bucket::new(Arc::clone(named));
        self.0.values.get(key, || named.settings().per_limit, &named.reporter, create).map(Self)
    }

    #[inline]
    fn acquire(&self, demand: &mut Demand<'_>) -> Result<Admission<()>, Error> {
        let now = demand.now.get();
        if self.0.try_pass(now) {
            Ok(Admission::Granted(()))
        } else {
            self.reserve(now, if demand.may_wait { demand.deadline } else { now })
        }
    }

    fn has_lapsed(&self, now: &mut LazyNow) -> bool {
        self.0.paused_until() > now.get()
    }

    #[inline]
    fn release(&self, (): (), completion: &mut Completion<'_>) {
        if let Some(hint) = completion.class.throttled_for() {
            self.pause(hint, completion.now.get());
        }
    }
}

impl Policy for RateLimit {
    type Options = RateLimitOptions;

    fn with_settings(reporter: Reporter, settings: SettingsOf<Self>) -> Self {
        Self(Arc::new(Bucket::new(Arc::new(Named::new(reporter, settings)))))
    }

    fn reporter(&self) -> &Reporter {
        &self.0.named.reporter
    }

    fn apply(&self, settings: SettingsOf<Self>) {
        self.0.named.set(settings);
        for bucket in self.0.values.instances().iter().chain([&self.0]) {
            bucket.update();
        }
    }
}
