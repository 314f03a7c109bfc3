//! What people write with backon, recloser, failsafe, governor and tokio.

use std::pin::pin;
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use failsafe::backoff::EqualJittered;
use failsafe::failure_policy::{ConsecutiveFailures, OrElse, SuccessRateOverTimeWindow};
use failsafe::futures::CircuitBreaker;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use recloser::{AsyncRecloser, Recloser};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout, timeout_at};

use super::{ATTEMPTS, DELAY, HEDGE_AFTER, LIMIT, PERMITS, RATE, WINDOW};
use crate::load::{DEGRADED, Fault, Job, body};

type Failsafe =
    failsafe::StateMachine<OrElse<SuccessRateOverTimeWindow<EqualJittered>, ConsecutiveFailures<EqualJittered>>, ()>;

static RECLOSER: LazyLock<AsyncRecloser> = LazyLock::new(|| Recloser::custom().closed_len(WINDOW).build().into());
static FAILSAFE: LazyLock<Failsafe> = LazyLock::new(|| failsafe::Config::new().build());
static SEMAPHORE: Semaphore = Semaphore::const_new(PERMITS);
static GOVERNOR: LazyLock<DefaultDirectRateLimiter> =
    LazyLock::new(|| RateLimiter::direct(Quota::per_second(RATE.try_into().expect("the rate is not zero"))));

tokio::task_local! {
    static DEADLINE: Instant;
}

fn backoff() -> ExponentialBuilder {
    ExponentialBuilder::new().with_min_delay(DELAY).with_max_times(ATTEMPTS - 1).with_jitter()
}

async fn timed_and_bounded(job: Job) -> Result<u64, Fault> {
    timeout(LIMIT, semaphore(job)).await.map_err(|_| Fault::Peer)?
}

pub(super) async fn stack(job: Job) -> Result<u64, Fault> {
    let attempt = || RECLOSER.call(timed_and_bounded(job));
    Ok(attempt.retry(backoff()).await.unwrap_or(DEGRADED))
}

pub(super) async fn stack_on_failsafe(job: Job) -> Result<u64, Fault> {
    let attempt = || FAILSAFE.call(timed_and_bounded(job));
    Ok(attempt.retry(backoff()).await.unwrap_or(DEGRADED))
}

pub(super) async fn tokio_timeout(job: Job) -> Result<u64, Fault> {
    timeout(LIMIT, body(job)).await.map_err(|_| Fault::Peer)?
}

pub(super) async fn inherited_timeout(job: Job) -> Result<u64, Fault> {
    let own = Instant::now() + LIMIT;
    let deadline = DEADLINE.try_with(|outer| own.min(*outer)).unwrap_or(own);
    timeout_at(deadline, DEADLINE.scope(deadline, body(job))).await.map_err(|_| Fault::Peer)?
}

pub(super) async fn backon(job: Job) -> Result<u64, Fault> {
    (|| body(job)).retry(backoff()).await
}

pub(super) async fn recloser(job: Job) -> Result<u64, Fault> {
    RECLOSER.call(body(job)).await.map_err(|_| Fault::Peer)
}

pub(super) async fn failsafe(job: Job) -> Result<u64, Fault> {
    FAILSAFE.call(body(job)).await.map_err(|_| Fault::Peer)
}

pub(super) async fn semaphore(job: Job) -> Result<u64, Fault> {
    let _permit = SEMAPHORE.try_acquire().map_err(|_| Fault::Peer)?;
    body(job).await
}

/// The least that any adaptive limit does: it times each body, and adds that to a shared average.
pub(super) async fn timed_semaphore(job: Job) -> Result<u64, Fault> {
    static AVERAGE: Mutex<Duration> = Mutex::new(Duration::ZERO);
    let _permit = SEMAPHORE.try_acquire().map_err(|_| Fault::Peer)?;
    let start = Instant::now();
    let outcome = body(job).await;
    let (took, mut average) = (start.elapsed(), AVERAGE.lock().expect("nothing panics"));
    *average = (*average * 15 + took) / 16;
    outcome
}

pub(super) async fn hedge(job: Job) -> Result<u64, Fault> {
    let mut first = pin!(body(job));
    if let Ok(outcome) = timeout(HEDGE_AFTER, &mut first).await {
        return outcome;
    }
    tokio::select! {
        outcome = first => outcome,
        outcome = body(job) => outcome,
    }
}

pub(super) async fn unwrap_or(job: Job) -> Result<u64, Fault> {
    Ok(body(job).await.unwrap_or(DEGRADED))
}

pub(super) async fn governor(job: Job) -> Result<u64, Fault> {
    GOVERNOR.check().map_err(|_| Fault::Peer)?;
    body(job).await
}
