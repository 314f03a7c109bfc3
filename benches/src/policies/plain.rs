//! The plain types, `Pipeline` and the tower layer, with the settings of the attributes in `ours`.

use std::future::ready;

use resilience::options::Rate;
use resilience::{Bulkhead, CircuitBreaker, Fallback, Hedge, Pipeline, RateLimit, Retry, Timeout};

use super::{HEDGE_AFTER, LIMIT, PERMITS, RATE};
use crate::load::{Caller, DEGRADED, Fault, Job, body};

const NAME: &str = "plain";
const VALID: &str = "the settings are valid";

/// Lends `shared` to every call, as a static would.
fn sharing<S: Sync, Call>(shared: S, call: fn(&'static S, Job) -> Call) -> impl Caller
where
    Call: Future<Output = Result<u64, Fault>> + Send + 'static,
{
    let shared = &*Box::leak(Box::new(shared));
    move |job| call(shared, job)
}

struct Five {
    fallback: Fallback,
    retry: Retry,
    breaker: CircuitBreaker,
    timeout: Timeout,
    bulkhead: Bulkhead,
}

impl Five {
    fn new() -> Self {
        Self {
            fallback: Fallback::new(NAME, |options| options).expect(VALID),
            retry: Retry::new(NAME, |options| options).expect(VALID),
            breaker: CircuitBreaker::new(NAME, |options| options).expect(VALID),
            timeout: Timeout::new(NAME, |options| options.limit(LIMIT)).expect(VALID),
            bulkhead: Bulkhead::new(NAME, |options| options).expect(VALID),
        }
    }
}

pub(super) fn pipeline() -> impl Caller {
    let Five { fallback, retry, breaker, timeout, bulkhead } = Five::new();
    let pipeline = Pipeline::new().retry(retry).circuit_breaker(breaker).timeout(timeout).bulkhead(bulkhead);
    sharing((pipeline, fallback), |(pipeline, fallback), job| async move {
        Ok(pipeline.call_or(fallback, &(), || body(job), |_| ready(DEGRADED)).await)
    })
}

pub(super) fn nested() -> impl Caller {
    sharing(Five::new(), |five, job| async move {
        let attempt = || five.breaker.call(async move { five.timeout.call(five.bulkhead.call(body(job))).await?? });
        Ok(five.fallback.call(&(), five.retry.call(attempt), |_| ready(DEGRADED)).await)
    })
}

/// The layer has no fallback, so that is tower's `map_result`.
#[cfg(feature = "http")]
pub(super) fn layer() -> impl Caller {
    use tower::{BoxError, ServiceBuilder};

    let Five { retry, breaker, timeout, bulkhead, .. } = Five::new();
    let layer = resilience::tower::PolicyLayer::new().retry_with(retry, |job: &Job| Some(*job));
    let layers = ServiceBuilder::new()
        .map_result(|outcome: Result<u64, BoxError>| Ok::<_, BoxError>(outcome.unwrap_or(DEGRADED)))
        .layer(layer.circuit_breaker(breaker).timeout(timeout).bulkhead(bulkhead));
    super::tower::Kept(layers.service_fn(body))
}

pub(super) fn timeout() -> impl Caller {
    sharing(Five::new().timeout, |timeout, job| async move { timeout.call(body(job)).await? })
}

pub(super) fn retry() -> impl Caller {
    sharing(Five::new().retry, |retry, job| async move { retry.call(|| body(job)).await.map_err(|_| Fault::Peer) })
}

pub(super) fn breaker() -> impl Caller {
    sharing(Five::new().breaker, |breaker, job| async move { breaker.call(body(job)).await.map_err(|_| Fault::Peer) })
}

pub(super) fn bulkhead() -> impl Caller {
    bounded_by(Five::new().bulkhead)
}

pub(super) fn adaptive() -> impl Caller {
    bounded_by(Bulkhead::new(NAME, |options| options.adaptive(true).min_limit(PERMITS)).expect(VALID))
}

fn bounded_by(bulkhead: Bulkhead) -> impl Caller {
    sharing(bulkhead, |bulkhead, job| async move { bulkhead.call(body(job)).await? })
}

pub(super) fn hedge() -> impl Caller {
    let hedge = Hedge::new(NAME, |options| options.after(HEDGE_AFTER)).expect(VALID);
    sharing(hedge, |hedge, job| async move { hedge.call(|| body(job)).await.map_err(|_| Fault::Peer) })
}

pub(super) fn fallback() -> impl Caller {
    sharing(Five::new().fallback, |fallback, job| async move {
        Ok(fallback.call(&(), body(job), |_| ready(DEGRADED)).await)
    })
}

pub(super) fn rate_limit() -> impl Caller {
    let limit = RateLimit::new(NAME, |options| options.rate(Rate::per_second(RATE))).expect(VALID);
    sharing(limit, |limit, job| async move { limit.call(body(job)).await? })
}
