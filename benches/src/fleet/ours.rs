//! The attributes, shared and local.

use resilience::{circuit_breaker, rate_limit};

use crate::load::{Fault, Job, body};

#[rate_limit(name = "fleet", rate = "1000000000/s", shared)]
pub(super) async fn limit(job: Job) -> Result<u64, Fault> {
    body(job).await
}

#[rate_limit(rate = "1000000000/s")]
pub(super) async fn local_limit(job: Job) -> Result<u64, Fault> {
    body(job).await
}

#[rate_limit(name = "fleet-tenants", rate = "1000000000/s", per = job.tenant(), shared)]
pub(super) async fn per_tenant(job: Job) -> Result<u64, Fault> {
    body(job).await
}

#[rate_limit(rate = "1000000000/s", per = job.tenant())]
pub(super) async fn local_per_tenant(job: Job) -> Result<u64, Fault> {
    body(job).await
}

#[resilience::bulkhead(name = "fleet", limit = 1000, shared)]
pub(super) async fn bulkhead(job: Job) -> Result<u64, Fault> {
    body(job).await
}

#[resilience::bulkhead(limit = 1000)]
pub(super) async fn local_bulkhead(job: Job) -> Result<u64, Fault> {
    body(job).await
}

#[circuit_breaker(name = "fleet", shared)]
pub(super) async fn breaker(job: Job) -> Result<u64, Fault> {
    body(job).await
}

#[circuit_breaker]
pub(super) async fn local_breaker(job: Job) -> Result<u64, Fault> {
    body(job).await
}
