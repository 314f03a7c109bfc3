//! `until_body_ends`, on an axum router.

use std::io;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::routing::get;
use futures_util::stream::{self, StreamExt};
use resilience::status::Status;
use resilience::tower::PolicyLayer;
use resilience::{PolicyKind, Registry};
use resilience_tests::{ms, secs};
use tokio::time::{sleep, timeout};
use tower::ServiceExt;

use crate::support::{Server, declaring, problem};

fn soup_then(rest: impl futures_util::Stream<Item = io::Result<&'static str>> + Send + 'static) -> Body {
    Body::from_stream(stream::iter([Ok("soup")]).chain(rest))
}

fn app() -> (Router, Registry) {
    let builder = declaring(&[PolicyKind::Bulkhead, PolicyKind::CircuitBreaker], "held");
    let registry = builder.bulkhead("held", |b| b.limit(1)).circuit_breaker("held", |b| b.window(100)).build().unwrap();
    let layer = PolicyLayer::for_axum()
        .bulkhead(registry.bulkhead("held").unwrap())
        .circuit_breaker(registry.circuit_breaker("held").unwrap())
        .until_body_ends();
    let router = Router::new()
        .route("/empty", get(async || StatusCode::NO_CONTENT))
        .route("/whole", get("soup"))
        .route("/streamed", get(async || soup_then(stream::empty())))
        .route("/endless", get(async || soup_then(stream::pending())))
        .route("/breaks", get(async || soup_then(stream::iter([Err(io::Error::other("spilt"))]))))
        .route("/fails", get(async || (StatusCode::BAD_GATEWAY, soup_then(stream::pending()))));
    (router.layer(layer), registry)
}

/// The breaker's calls and failures.
fn counted(registry: &Registry) -> (u64, u64) {
    match &registry.snapshot().get(PolicyKind::CircuitBreaker, "held").unwrap().status {
        Some(Status::CircuitBreaker(status)) => (status.calls, status.failed),
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn a_body_keeps_its_permit_until_its_client_leaves() {
    let server = Server::start(app().0).await;
    let mut open = server.get("/endless").await;
    assert_eq!(open.chunk().await.unwrap().unwrap(), "soup");
    problem(server.get("/whole").await, 503, "overloaded").await;

    drop(open);
    let admitted = async {
        while server.get("/whole").await.status() != 200 {
            sleep(ms(5)).await;
        }
    };
    timeout(secs(20), admitted).await.unwrap();
}

#[tokio::test]
async fn a_body_that_ends_gives_its_permit_back_and_keeps_its_length() {
    let (router, registry) = app();
    let server = Server::start(router).await;
    for (path, length, text) in [("/empty", Some(0), ""), ("/whole", Some(4), "soup"), ("/streamed", None, "soup")] {
        let response = server.get(path).await;
        assert_eq!(response.content_length(), length, "{path}");
        assert_eq!(response.text().await.unwrap(), text);
    }
    assert_eq!(counted(&registry), (3, 0));
}

#[tokio::test]
async fn the_breaker_counts_a_response_once() {
    let (router, registry) = app();
    let get = async |path| router.clone().oneshot(Request::get(path).body(Body::empty()).unwrap()).await.unwrap();

    let breaks = get("/breaks").await;
    assert_eq!(counted(&registry), (0, 0));
    axum::body::to_bytes(breaks.into_body(), 100).await.unwrap_err();
    assert_eq!(counted(&registry), (1, 1));

    let failed_and_open = get("/fails").await;
    assert_eq!(counted(&registry), (2, 2));
    // It is admitted beside the failed one, and never read.
    assert_eq!(get("/endless").await.status(), 200);
    drop(failed_and_open);
    assert_eq!(counted(&registry), (3, 2));
}
