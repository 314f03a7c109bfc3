//! Which HTTP requests the layer repeats.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use http::{Request, Response};
use resilience::tower::PolicyLayer;
use resilience::{Bulkhead, CircuitBreaker, Retry, Timeout, Unclassified};
use resilience_tests::secs;
use tokio::time::Instant;
use tower::{Layer, ServiceExt};

/// How many times `request` is sent to a server whose first answer has `status`, and none if that is zero.
async fn sent(request: http::request::Builder, status: u16) -> u32 {
    let calls = Arc::new(AtomicU32::new(0));
    let counted = calls.clone();
    let server = tower::service_fn(move |request: Request<&'static str>| {
        assert_eq!(*request.body(), "soup");
        let status = if counted.fetch_add(1, Relaxed) == 0 { status } else { 200 };
        async move {
            if status == 0 {
                std::future::pending::<()>().await;
            }
            Response::builder().status(status).header("retry-after", "5").body("an answer".to_owned())
        }
    });
    let layer = PolicyLayer::new()
        .when(Unclassified)
        .retry(Retry::new("retry", |r| r.attempts(3)).unwrap())
        .timeout(Timeout::new("timeout", |t| t.limit(secs(1))).unwrap())
        .bulkhead(Bulkhead::new("one", |b| b.limit(1)).unwrap())
        .until_body_ends();
    drop(layer.layer(server).oneshot(request.body("soup").unwrap()).await);
    calls.load(Relaxed)
}

#[tokio::test(start_paused = true)]
async fn only_an_idempotent_method_or_a_key_is_repeated() {
    for failure in [503, 429, 0] {
        for (method, times) in [("GET", 2), ("PUT", 2), ("DELETE", 2), ("POST", 1), ("PATCH", 1), ("BREW", 1)] {
            assert_eq!(sent(Request::builder().method(method), failure).await, times, "{method} {failure}");
        }
        assert_eq!(sent(Request::post("/").header("Idempotency-Key", "k"), failure).await, 2);
        assert_eq!(sent(Request::post("/").header("Idempotency-Key", ""), failure).await, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn the_class_decides_and_its_hint_is_waited_for() {
    let began = Instant::now();
    assert_eq!((sent(Request::get("/"), 200).await, sent(Request::get("/"), 404).await), (1, 1));
    assert_eq!(began.elapsed(), secs(0));
    sent(Request::get("/"), 429).await;
    assert!(began.elapsed() >= secs(5));
}

#[tokio::test(start_paused = true)]
async fn per_and_retry_both_hold_in_either_order() {
    let retry = || Retry::new("retry", |r| r.attempts(3)).unwrap();
    let layer = || PolicyLayer::new().circuit_breaker(CircuitBreaker::new("paths", |b| b.window(2)).unwrap());
    let path = |request: &Request<()>| request.uri().path().to_owned();
    for layer in [layer().per(path).retry(retry()), layer().retry(retry()).per(path)] {
        let calls = Arc::new(AtomicU32::new(0));
        let counted = calls.clone();
        let service = layer.layer(tower::service_fn(move |_: Request<()>| {
            counted.fetch_add(1, Relaxed);
            std::future::ready(Err::<(), _>("down"))
        }));
        for path in ["/a", "/b"] {
            service.clone().oneshot(Request::get(path).body(()).unwrap()).await.unwrap_err();
        }
        // Each path's breaker opens after its second attempt.
        assert_eq!(calls.load(Relaxed), 4);
    }
}
