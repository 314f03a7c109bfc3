//! The span that a handler finds behind each layer of a server.

use axum::body::Body;
use axum::extract::Request;
use axum::routing::post;
use resilience::axum::IdempotencyLayer;
use resilience::store::MemoryStore;
use resilience::tonic::ServerLayer;
use resilience::tower::PolicyLayer;
use resilience::{Bulkhead, Idempotent};
use tower::ServiceExt;
use tracing::{Instrument, Span};

#[tokio::test]
async fn the_request_s_span_stays_current() {
    let _subscriber = tracing::subscriber::set_default(tracing_subscriber::registry());
    let current = || Span::current().metadata().unwrap().name();
    let handler = post(async move || {
        let before = current();
        tokio::task::yield_now().await;
        format!("{before} {}", current())
    });
    let bulkhead = Bulkhead::new("spans", |b| b).unwrap();
    let keys = Idempotent::new("spans", MemoryStore::new(), |options| options).unwrap();
    for route in [
        handler.clone().layer(PolicyLayer::for_axum().bulkhead(bulkhead.clone())),
        handler.clone().layer(ServerLayer::new().bulkhead(bulkhead)),
        handler.layer(IdempotencyLayer::refuse(keys, |_| Some(()))),
    ] {
        let request = Request::post("/").header("idempotency-key", "k").body(Body::empty()).unwrap();
        let answering = axum::Router::new().route("/", route).oneshot(request);
        let response = answering.instrument(tracing::info_span!("request")).await.unwrap();
        assert_eq!(axum::body::to_bytes(response.into_body(), 100).await.unwrap(), "request request");
    }
}
