//! The rate limit: admits calls at a lasting rate with a burst, and can make a call wait for its slot.

mod bucket;
#[cfg(all(test, resilience_model))]
mod models;
mod options;
mod status;

use std::hash::Hash;
use std::sync::Arc;
use std::task::{Context, Poll};

use self::bucket::Bucket;
pub use self::options::RateLimitOptions;
pub use self::status::RateLimitStatus;
use crate::error::{Error, ErrorKind};
use crate::policy::{Admission, Demand, Limiter, Named, Policy, SettingsOf, Wait, constructor};
use crate::telemetry::Reporter;
use crate::util::clock::Timestamp;
use crate::util::digest::Digest;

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
        let mut available = self.0.available(now);
        let values = self.0.values.visit(|bucket| available = available.min(bucket.available(now)));
        RateLimitStatus { available, values }
    }

    #[cold]
    fn wait_for_slot(&self, now: Timestamp, deadline: Timestamp) -> Result<Admission<()>, Error> {
        let named = &self.0.named;
        // The body keeps at least half of the time that is left, or a backlog would doom every one.
        match self.0.reserve(now, now + named.settings().max_wait.min(deadline.since(now) / 2)) {
            Ok(slot) if slot <= now => Ok(Admission::Granted(())),
            Ok(slot) => Ok(Admission::Waiting(Box::new(Throttled { bucket: Some(Arc::clone(&self.0)), slot }))),
            Err(next) => {
                let error = named.reporter.refuse(ErrorKind::RateLimited, &"the rate limit is used up");
                Err(error.with_retry_after(Some(next.since(now))))
            }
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
        if self.0.reserve(now, now).is_ok() {
            Ok(Admission::Granted(()))
        } else {
            self.wait_for_slot(now, demand.deadline)
        }
    }
}

/// A reserved slot. If it is dropped before its time, the next call gets it.
struct Throttled {
    bucket: Option<Arc<Bucket>>,
    slot: Timestamp,
}

impl Wait for Throttled {
    type Permit = ();

    fn poll_permit(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Pending
    }

    fn until(&self) -> Timestamp {
        self.slot
    }

    fn expire(&mut self) -> Result<(), Error> {
        self.bucket = None;
        Ok(())
    }
}

impl Drop for Throttled {
    fn drop(&mut self) {
        self.bucket.iter().for_each(|bucket| bucket.give_back(self.slot));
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
            bucket.update_pace();
        }
    }
}
