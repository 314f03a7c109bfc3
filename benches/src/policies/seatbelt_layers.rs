//! seatbelt's middleware, in the order that its docs recommend, with its logs and metrics off.

use std::sync::Arc;

use layered::{Execute, Service, Stack};
use seatbelt::breaker::Breaker;
use seatbelt::fallback::Fallback;
use seatbelt::hedging::Hedging;
use seatbelt::retry::Retry;
use seatbelt::timeout::Timeout;
use seatbelt::{RecoveryInfo, ResilienceContext};
use tick::Clock;

use super::{ATTEMPTS, DELAY, HEDGE_AFTER, LIMIT, by_hand};
use crate::load::{Caller, DEGRADED, Fault, Job, body};

type Outcome = Result<u64, Fault>;

struct Shared<S>(Arc<S>);

impl<S> Clone for Shared<S> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<S: Service<Job, Out = Outcome> + 'static> Caller for Shared<S> {
    fn call(&mut self, job: Job) -> impl Future<Output = Outcome> + Send {
        S::execute(&self.0, job)
    }
}

fn recovery(outcome: &Outcome) -> RecoveryInfo {
    if outcome.is_ok() { RecoveryInfo::never() } else { RecoveryInfo::retry() }
}

/// seatbelt has no bulkhead, so a semaphore stands around its body.
pub(super) fn stack() -> impl Caller {
    let context = ResilienceContext::<Job, Outcome>::new(Clock::new_tokio());
    let layers = (
        Fallback::layer("fallback", &context).should_fallback(Outcome::is_err).fallback(|_, _| Ok(DEGRADED)),
        Retry::layer("retry", &context)
            .clone_input()
            .recovery_with(|outcome, _| recovery(outcome))
            .max_retry_attempts(u32::try_from(ATTEMPTS - 1).expect("they are few"))
            .base_delay(DELAY),
        Breaker::layer("breaker", &context)
            .recovery_with(|outcome, _| recovery(outcome))
            .rejected_input_error(|_, _| Fault::Peer),
        Timeout::layer("timeout", &context).timeout(LIMIT).timeout_error(|_| Fault::Peer),
        Execute::new(by_hand::semaphore),
    );
    Shared(Arc::new(layers.into_service()))
}

pub(super) fn hedge() -> impl Caller {
    let context = ResilienceContext::<Job, Outcome>::new(Clock::new_tokio());
    let hedging = Hedging::layer("hedging", &context).clone_input().recovery_with(|outcome, _| recovery(outcome));
    Shared(Arc::new((hedging.hedging_delay(HEDGE_AFTER), Execute::new(body)).into_service()))
}
