//! Tower's contract, against a service that panics when it is broken.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use resilience::options::Rate;
use resilience::tower::{ByType, PolicyLayer};
use resilience::{BreakerState, Bulkhead, CircuitBreaker, Error, ErrorKind, RateLimit, Retry, Timeout, Unclassified};
use resilience_tests::{ms, secs};
use tokio::time::sleep;
use tower::{BoxError, Layer, Service, ServiceExt};

/// How long the service takes, and how it ends.
type Request = (Duration, io::Result<()>);

const QUICK: Request = (Duration::ZERO, Ok(()));
const SLOW: Request = (ms(500), Ok(()));

#[derive(Default)]
struct Probe {
    calls: AtomicUsize,
    /// Instances that are ready, and have been neither called nor dropped.
    reserved: AtomicUsize,
    next_readiness: Mutex<Option<Poll<io::Result<()>>>>,
}

struct Strict {
    probe: Arc<Probe>,
    ready: bool,
}

impl Clone for Strict {
    fn clone(&self) -> Self {
        Self { probe: self.probe.clone(), ready: false }
    }
}

impl Drop for Strict {
    fn drop(&mut self) {
        self.probe.reserved.fetch_sub(self.ready.into(), Relaxed);
    }
}

impl Service<Request> for Strict {
    type Response = Option<Duration>;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<Option<Duration>>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.probe.next_readiness.lock().take().unwrap_or_else(|| {
            self.probe.reserved.fetch_add((!std::mem::replace(&mut self.ready, true)).into(), Relaxed);
            Poll::Ready(Ok(()))
        })
    }

    fn call(&mut self, (takes, ending): Request) -> Self::Future {
        assert!(std::mem::take(&mut self.ready), "an instance was called that had not been made ready");
        self.probe.reserved.fetch_sub(1, Relaxed);
        self.probe.calls.fetch_add(1, Relaxed);
        let remaining = resilience::remaining();
        sleep(takes).map(move |()| ending.map(|()| remaining)).boxed()
    }
}

fn strict<L: Layer<Strict>>(layer: &L) -> (L::Service, Arc<Probe>) {
    let probe = Arc::<Probe>::default();
    (layer.layer(Strict { probe: probe.clone(), ready: false }), probe)
}

fn layer() -> PolicyLayer<ByType, Unclassified> {
    PolicyLayer::new().when_ok(Unclassified)
}

fn one_at_a_time(queue: usize) -> PolicyLayer<ByType, Unclassified> {
    layer().bulkhead(Bulkhead::new("one", |b| b.limit(1).queue(queue)).unwrap())
}

fn kind_of<T>(result: Result<T, BoxError>) -> Option<ErrorKind> {
    Some(result.err()?.downcast::<Error>().unwrap().kind())
}

#[tokio::test(start_paused = true)]
async fn the_instance_that_was_made_ready_is_called_and_only_after_admission() {
    let (mut service, probe) = strict(&one_at_a_time(1));
    let mut running = service.ready().await.unwrap().call(SLOW);
    let mut queued = service.ready().await.unwrap().call(QUICK);
    assert_eq!(probe.calls.load(Relaxed), 0);
    assert!((&mut running).now_or_never().is_none() && (&mut queued).now_or_never().is_none());
    assert_eq!(kind_of(service.ready().await.unwrap().call(QUICK).await), Some(ErrorKind::Overloaded));
    assert_eq!((probe.calls.load(Relaxed), probe.reserved.load(Relaxed)), (1, 1));

    running.await.unwrap();
    queued.await.unwrap();
    assert_eq!((probe.calls.load(Relaxed), probe.reserved.load(Relaxed)), (2, 0));
}

#[tokio::test(start_paused = true)]
async fn readiness_is_the_inner_services() {
    let (mut service, probe) = strict(&one_at_a_time(0));
    *probe.next_readiness.lock() = Some(Poll::Pending);
    assert!(service.ready().now_or_never().is_none());
    *probe.next_readiness.lock() = Some(Poll::Ready(Err(io::ErrorKind::BrokenPipe.into())));
    let error = service.ready().await.err().unwrap();
    assert_eq!(error.downcast::<io::Error>().unwrap().kind(), io::ErrorKind::BrokenPipe);
}

#[tokio::test(start_paused = true)]
async fn readiness_reserves_no_permit_slot_or_probe() {
    let breaker = CircuitBreaker::new("b", |b| b.window(1).probes(1).cooldown(secs(1))).unwrap();
    breaker.call(async { Err::<(), _>(()) }).await.unwrap_err();
    sleep(secs(2)).await;
    let limit = RateLimit::new("r", |r| r.rate(Rate::per_second(1))).unwrap();
    let (service, _) = strict(&one_at_a_time(0).rate_limit(limit).circuit_breaker(breaker.clone()));
    let mut idle = [service.clone(), service.clone()];
    for service in &mut idle {
        service.ready().await.unwrap();
    }
    service.oneshot(QUICK).await.unwrap();
    assert_eq!(breaker.state(), BreakerState::Closed);
}

#[tokio::test(start_paused = true)]
async fn a_dropped_request_gives_back_its_permit_or_its_place() {
    let (service, probe) = strict(&one_at_a_time(1));
    for _ in 0..2 {
        let mut requests = [SLOW, SLOW].map(|request| Box::pin(service.clone().oneshot(request)));
        for request in &mut requests {
            assert!(request.now_or_never().is_none());
        }
    }
    assert_eq!((probe.calls.load(Relaxed), probe.reserved.load(Relaxed)), (2, 0));
}

#[tokio::test(start_paused = true)]
async fn the_timeout_covers_the_queue_and_the_service_inherits_it() {
    let (service, _) = strict(&one_at_a_time(2).timeout(Timeout::new("t", |t| t.limit(ms(800))).unwrap()));
    let [first, second, third] = [SLOW, QUICK, SLOW].map(|request| service.clone().oneshot(request));
    let (first, second, third) = tokio::join!(biased; first, second, third);
    assert_eq!((first.unwrap(), second.unwrap()), (Some(ms(800)), Some(ms(300))));
    assert_eq!(kind_of(third), Some(ErrorKind::Timeout));
}

#[tokio::test(start_paused = true)]
async fn errors_reach_the_caller_and_count_if_when_says_so() {
    let breaker = CircuitBreaker::new("b", |b| b.window(1)).unwrap();
    let layer = layer().circuit_breaker(breaker.clone());
    let (picky, _) = strict(&layer.clone().when(|error: &io::Error| error.kind() != io::ErrorKind::NotFound));
    let not_found = || (Duration::ZERO, Err(io::ErrorKind::NotFound.into()));

    assert!(picky.oneshot(not_found()).await.unwrap_err().is::<io::Error>());
    assert_eq!(breaker.state(), BreakerState::Closed);
    assert!(strict(&layer).0.oneshot(not_found()).await.unwrap_err().is::<io::Error>());
    assert_eq!(breaker.state(), BreakerState::Open);
}

fn three_attempts() -> Retry {
    Retry::new("three", |r| r.attempts(3).delay(ms(10))).unwrap()
}

fn broken() -> Request {
    (Duration::ZERO, Err(io::ErrorKind::ConnectionReset.into()))
}

#[tokio::test(start_paused = true)]
async fn each_attempt_waits_for_readiness_within_its_timeout() {
    let layer = layer().timeout(Timeout::new("t", |t| t.limit(secs(1))).unwrap());
    let (mut service, probe) = strict(&layer.retry_with(three_attempts(), |_: &Request| Some(broken())));
    service.ready().await.unwrap().call(broken()).await.unwrap_err();
    assert_eq!((probe.calls.load(Relaxed), probe.reserved.load(Relaxed)), (3, 0));

    let request = service.ready().await.unwrap().call(broken());
    *probe.next_readiness.lock() = Some(Poll::Pending);
    // The second attempt's timer wakes it, and finds the service ready.
    let began = tokio::time::Instant::now();
    request.await.unwrap_err();
    assert!(began.elapsed() >= secs(1));
    assert_eq!(probe.reserved.load(Relaxed), 0);
}

#[tokio::test(start_paused = true)]
async fn a_service_whose_readiness_failed_is_not_used_again() {
    let (mut service, probe) = strict(&layer().retry_with(three_attempts(), |_: &Request| Some(QUICK)));
    let request = service.ready().await.unwrap().call(broken());
    *probe.next_readiness.lock() = Some(Poll::Ready(Err(io::ErrorKind::BrokenPipe.into())));
    assert_eq!(request.await.unwrap_err().downcast::<io::Error>().unwrap().kind(), io::ErrorKind::BrokenPipe);
    assert_eq!(probe.calls.load(Relaxed), 1);
}
