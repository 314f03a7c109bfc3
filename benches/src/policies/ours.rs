//! The attributes, with their defaults, in the process's own registry.

use resilience::{bulkhead, circuit_breaker, fallback, hedge, rate_limit, retry, timeout};

use crate::load::{DEGRADED, Fault, Job, body};

#[fallback(Ok(DEGRADED))]
#[retry]
#[circuit_breaker]
#[timeout("10s")]
#[bulkhead]
pub(crate) async fn stack(job: Job) -> Result<u64, Fault> {
    body(job).await
}

#[fallback(Ok(DEGRADED))]
#[retry]
#[circuit_breaker(per = tenant, window = "10s", slow_call = "1s")]
#[timeout("10s")]
#[bulkhead(per = tenant, queue = 100)]
pub(super) async fn stack_per_tenant(tenant: u64, job: Job) -> Result<u64, Fault> {
    body(job).await
}

#[timeout("10s")]
pub(super) async fn timed(job: Job) -> Result<u64, Fault> {
    body(job).await
}

#[retry]
pub(super) async fn retried(job: Job) -> Result<u64, Fault> {
    body(job).await
}

#[circuit_breaker]
pub(super) async fn broken(job: Job) -> Result<u64, Fault> {
    body(job).await
}

#[bulkhead]
pub(super) async fn bounded(job: Job) -> Result<u64, Fault> {
    body(job).await
}

#[bulkhead(adaptive, min_limit = 25)]
pub(super) async fn adapted(job: Job) -> Result<u64, Fault> {
    body(job).await
}

#[hedge(after = "1s")]
pub(super) async fn hedged(job: Job) -> Result<u64, Fault> {
    body(job).await
}

#[fallback(Ok(DEGRADED))]
pub(super) async fn degraded(job: Job) -> Result<u64, Fault> {
    body(job).await
}

#[rate_limit(rate = "1000000000/s")]
pub(super) async fn paced(job: Job) -> Result<u64, Fault> {
    body(job).await
}
