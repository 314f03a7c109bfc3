mod control;
mod instance;
mod machine;
#[cfg(all(test, resilience_model))]
mod models;
mod options;
mod probing;
mod status;
mod window;

use std::hash::Hash;
use std::sync::Arc;

use self::instance::Breaker;
use self::machine::Role;
use self::machine::{Pass, Verdict};
pub use self::options::BreakerOptions;
pub(crate) use self::probing::Probing;
pub use self::status::BreakerStatus;
use crate::error::ConfigError;
use crate::error::{Error, ErrorKind};
use crate::policy::{Admission, Completion, Demand, Limiter, Named, Policy, SettingsOf};
use crate::telemetry::{BreakerState, Reporter};
use crate::util::clock::Timestamp;
use crate::util::digest::Digest;

/// Stops calling a dependency that keeps failing: `#[circuit_breaker]` as a plain type. Clones
/// share one state.
#[derive(Clone, Debug)]
pub struct CircuitBreaker(Arc<Breaker>);

impl CircuitBreaker {
    /// A breaker that belongs to no registry.
    ///
    /// # Errors
    /// If an option is out of range.
    pub fn new(
        name: &'static str,
        configure: impl FnOnce(BreakerOptions) -> BreakerOptions,
    ) -> Result<Self, ConfigError> {
        Self::standalone(name, configure)
    }

    /// The state right now.
    #[must_use]
    pub fn state(&self) -> BreakerState {
        self.0.update(Timestamp::now(), |machine| machine.state())
    }

    /// The separate breaker for `value`, with the same settings.
    ///
    /// # Errors
    /// `Overloaded`, if `per_limit` other values are in use.
    pub fn per(&self, value: &(impl Hash + ?Sized)) -> Result<Self, Error> {
        self.per_key(Digest::of(value))
    }

    #[cold]
    fn admit(&self, now: Timestamp) -> Result<Pass, Error> {
        let named = &self.0.named;
        let admitted = self.0.update(now, |machine| {
            let inside_probe = Probing::is_inside((self.address(), machine.epoch()));
            machine.admit(now, &named.settings(), inside_probe)
        });
        admitted.map_err(|wait| {
            named.reporter.refuse(ErrorKind::CircuitOpen, &"the circuit breaker is open").with_retry_after(wait)
        })
    }

    /// Marks one poll of a probe's body, so that the calls inside it pass too.
    #[inline]
    pub(crate) fn probing(&self, pass: Pass) -> Option<Probing> {
        (pass.role != Role::Ordinary).then(|| Probing::enter((self.address(), pass.epoch)))
    }

    fn address(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }
}

impl Limiter for CircuitBreaker {
    type Permit = Pass;

    fn per_key(&self, key: Digest) -> Result<Self, Error> {
        let named = &self.0.named;
        let create = || Breaker::new(Arc::clone(named), *self.0.order.lock());
        self.0.values.get(key, || named.settings().per_limit, &named.reporter, create).map(Self)
    }

    #[inline]
    fn acquire(&self, demand: &mut Demand<'_>) -> Result<Admission<Pass>, Error> {
        self.0.pass_if_closed().map_or_else(|| self.admit(demand.now.get()), Ok).map(Admission::Granted)
    }

    #[inline]
    fn wants_latency(&self) -> bool {
        self.0.slow_call().is_some()
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn release(&self, pass: Pass, completion: &mut Completion<'_>) {
        let Completion { failed, began_at, now, .. } = completion;
        let slow = self.0.slow_call().is_some_and(|limit| now.get().since(*began_at) >= limit);
        let verdict = failed.or(slow.then_some(false)).map(|failed| Verdict { failed, slow });
        let settled = pass.role == Role::Ordinary
            && verdict.is_none_or(|verdict| verdict.is_good() && self.0.tally_good(pass.epoch, now));
        if !settled {
            self.0.record(pass, verdict, now);
        }
    }
}

impl Policy for CircuitBreaker {
    type Options = BreakerOptions;

    fn with_settings(reporter: Reporter, settings: SettingsOf<Self>) -> Self {
        Self(Arc::new(Breaker::new(Arc::new(Named::new(reporter, settings)), None)))
    }

    fn reporter(&self) -> &Reporter {
        &self.0.named.reporter
    }

    fn apply(&self, settings: SettingsOf<Self>) {
        self.0.named.set(settings);
        let now = Timestamp::now();
        for breaker in self.0.values.instances().iter().chain([&self.0]) {
            breaker.update(now, |_| ());
        }
    }
}
