//! The ways to call the dependency that the scenarios compare.

use std::time::Duration;

use resilience::{Error, ErrorKind, Priority, bulkhead, circuit_breaker, timeout};
use tokio::sync::Semaphore;

use crate::dependency::{Bodies, Dependency, HangUps, WORKERS};

/// What stands between the callers and the dependency.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Guard {
    /// Nothing: every call is sent, and waits for its answer.
    Unprotected,
    /// tokio's semaphore, with a permit for each worker, inside tokio's timeout.
    Semaphore,
    /// The same, but a call that finds no permit is refused.
    FailFast,
    /// `#[timeout]`, `#[circuit_breaker]` and `#[bulkhead]`.
    Resilience,
}

/// The conditions of one run.
#[derive(Clone, Copy, Debug)]
pub struct Setup {
    /// What protects the dependency.
    pub guard: Guard,
    /// How long its work takes.
    pub bodies: Bodies,
    /// Whether it stops work that nobody waits for.
    pub hang_ups: HangUps,
    /// The guards' timeout. Under any guard, a later answer is no success.
    pub timeout: Duration,
    /// Fixes arrivals, body times and jitter. Every guard meets the same calls.
    pub seed: u64,
}

impl Setup {
    /// A timeout of one second, and the harder kind of dependency, which ignores hang-ups.
    pub fn new(guard: Guard, bodies: Bodies) -> Self {
        Self { guard, bodies, hang_ups: HangUps::Ignored, timeout: Duration::from_secs(1), seed: 1 }
    }
}

/// Who calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Caller {
    Ranked(Priority),
    Tenant(u8),
}

/// What became of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The dependency answered.
    Answered,
    /// Its timeout came first.
    TimedOut,
    /// A limit refused it.
    Shed,
    /// A breaker did.
    BreakerOpen,
}

impl Ending {
    pub(crate) fn of(result: Result<(), Error>) -> Self {
        match result.map_err(|error| error.kind()) {
            Ok(()) => Self::Answered,
            Err(ErrorKind::Timeout) => Self::TimedOut,
            Err(ErrorKind::Overloaded) => Self::Shed,
            Err(ErrorKind::CircuitOpen) => Self::BreakerOpen,
            Err(other) => unreachable!("no policy here answers with `{other}`"),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Client {
    setup: Setup,
    dependency: Dependency,
    permits: Semaphore,
}

impl Client {
    pub(crate) fn new(setup: Setup) -> Self {
        Self { setup, dependency: Dependency::new(WORKERS, setup.hang_ups), permits: Semaphore::new(WORKERS) }
    }

    pub(crate) async fn call(&self, caller: Caller, work: Duration) -> Ending {
        let result = match (self.setup.guard, caller) {
            (Guard::Unprotected, _) => {
                self.dependency.serve(work).await;
                Ok(())
            }
            (Guard::Semaphore | Guard::FailFast, _) => return self.with_semaphore(work).await,
            (Guard::Resilience, Caller::Ranked(priority)) => self.with_attributes(priority, work).await,
            (Guard::Resilience, Caller::Tenant(tenant)) => self.with_attributes_per(tenant, work).await,
        };
        Ending::of(result)
    }

    async fn with_semaphore(&self, work: Duration) -> Ending {
        let limited = async {
            let _permit = match self.permits.try_acquire() {
                Ok(permit) => permit,
                Err(_) if self.setup.guard == Guard::FailFast => return Ending::Shed,
                Err(_) => self.permits.acquire().await.expect("the semaphore stays open"),
            };
            self.dependency.serve(work).await;
            Ending::Answered
        };
        tokio::time::timeout(self.setup.timeout, limited).await.unwrap_or(Ending::TimedOut)
    }

    #[timeout("1s", name = "dependency")]
    #[circuit_breaker]
    #[bulkhead(limit = WORKERS, queue = 100, priority = rank)]
    async fn with_attributes(&self, rank: Priority, work: Duration) -> Result<(), Error> {
        self.dependency.serve(work).await;
        Ok(())
    }

    /// Five tenants share the workers.
    #[timeout("1s", name = "dependency")]
    #[circuit_breaker]
    #[bulkhead(limit = WORKERS / 5, queue = 20, per = tenant)]
    async fn with_attributes_per(&self, tenant: u8, work: Duration) -> Result<(), Error> {
        self.dependency.serve(work).await;
        Ok(())
    }
}
