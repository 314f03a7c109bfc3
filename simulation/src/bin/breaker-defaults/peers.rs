//! The breakers of other crates, each with no more set than it needs to compile. Every error is a failure.

use failsafe::futures::CircuitBreaker as _;
use layered::{Execute, Stack};
use resilience_simulation::scenario::{Breaker, answer};
use seatbelt::{RecoveryInfo, ResilienceContext};
use tower::{Layer, ServiceExt};
use tower_resilience::circuitbreaker::CircuitBreakerLayer;

struct Peer<F>(F);

impl<F, Refused> Breaker for Peer<F>
where
    F: Fn(bool) -> Refused + Send + Sync + 'static,
    Refused: Future<Output = bool> + Send,
{
    fn refuses(&self, fails: bool) -> impl Future<Output = bool> + Send {
        self.0(fails)
    }
}

pub(crate) fn recloser() -> impl Breaker {
    let breaker = recloser::AsyncRecloser::from(recloser::Recloser::default());
    Peer(move |fails| {
        let call = breaker.call(answer(fails));
        async { matches!(call.await, Err(recloser::Error::Rejected)) }
    })
}

pub(crate) fn failsafe() -> impl Breaker {
    let breaker = failsafe::Config::new().build();
    Peer(move |fails| {
        let call = breaker.call(answer(fails));
        async { matches!(call.await, Err(failsafe::Error::Rejected)) }
    })
}

pub(crate) fn tower_resilience() -> impl Breaker {
    let layer = CircuitBreakerLayer::builder().build().expect("its defaults are valid");
    let service = layer.layer(tower::service_fn(answer));
    Peer(move |fails| {
        let call = service.clone().oneshot(fails);
        async { call.await.is_err_and(|error| error.is_circuit_open()) }
    })
}

/// `None` is a refusal.
type Answer = Option<Result<(), ()>>;

struct Seatbelt<S>(S);

impl<S: layered::Service<bool, Out = Answer> + 'static> Breaker for Seatbelt<S> {
    async fn refuses(&self, fails: bool) -> bool {
        self.0.execute(fails).await.is_none()
    }
}

pub(crate) fn seatbelt() -> impl Breaker {
    let context = ResilienceContext::new(tick::Clock::new_tokio());
    let layer = seatbelt::breaker::Breaker::layer("peer", &context)
        .recovery_with(
            |answer: &Answer, _| if *answer == Some(Ok(())) { RecoveryInfo::never() } else { RecoveryInfo::retry() },
        )
        .rejected_input(|_, _| None);
    Seatbelt((layer, Execute::new(|fails| async move { Some(answer(fails).await) })).into_service())
}
