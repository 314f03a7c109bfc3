//! A client's bad upload says nothing of the service's health.

use std::io;

use axum::Router;
use axum::body::{Body, Bytes, to_bytes};
use axum::extract::Request;
use axum::http::StatusCode;
use axum::routing::post;
use futures_util::stream::{self, StreamExt};
use resilience::tower::PolicyLayer;
use resilience::{BreakerState, CircuitBreaker, Timeout};
use resilience_tests::secs;
use tower::ServiceExt;

fn upload(kind: &str) -> Body {
    let start = stream::iter([Ok("soup")]);
    match kind {
        "whole" => Body::from_stream(start),
        "broken" => Body::from_stream(start.chain(stream::iter([Err(io::Error::other("spilt"))]))),
        "stalled" => Body::from_stream(start.chain(stream::pending())),
        _ => Body::new(http_body_util::Limited::new(Body::from("soup"), 1)),
    }
}

#[tokio::test(start_paused = true)]
async fn only_the_service_s_own_failures_open_the_breaker() {
    let fails = async |body: Body| (StatusCode::INTERNAL_SERVER_ERROR, drop(to_bytes(body, 100).await));
    let router = Router::new()
        .route("/fails", post(fails))
        .route("/hangs", post(async |_: Bytes| std::future::pending::<()>().await))
        .route("/never_reads", post(std::future::pending::<()>))
        .route("/echoes", post(async |body: Body| body));
    for (path, kind, status, state) in [
        ("/fails", "whole", 500, BreakerState::Open),
        ("/fails", "broken", 500, BreakerState::Closed),
        ("/echoes", "broken", 200, BreakerState::Closed),
        ("/hangs", "whole", 504, BreakerState::Open),
        ("/hangs", "stalled", 504, BreakerState::Closed),
        ("/hangs", "over its limit", 413, BreakerState::Closed),
        ("/never_reads", "stalled", 504, BreakerState::Open),
    ] {
        let breaker = CircuitBreaker::new("uploads", |b| b.window(2).failure_rate(1.0).cooldown(secs(3600))).unwrap();
        let timeout = Timeout::new("uploads", |t| t.limit(secs(1))).unwrap();
        let layer = PolicyLayer::for_axum().timeout(timeout).circuit_breaker(breaker.clone()).until_body_ends();
        let app = router.clone().layer(layer);
        for _ in 0..2 {
            let response = app.clone().oneshot(Request::post(path).body(upload(kind)).unwrap()).await.unwrap();
            assert_eq!(response.status(), status, "{path} {kind}");
            drop(to_bytes(response.into_body(), 1000).await);
        }
        assert_eq!(breaker.state(), state, "{path} {kind}");
    }
}
