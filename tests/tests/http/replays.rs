//! Which responses `mark_replays` marks.

use axum::body::Body;
use axum::extract::Request;
use axum::http::HeaderMap;
use axum::middleware::from_fn;
use axum::routing::post;
use axum::{Json, Router};
use resilience::axum::{IdempotencyKey, mark_replays};
use resilience::{Error, Failure, idempotent};
use resilience_tests::isolated;
use tower::ServiceExt;

#[idempotent(name = "marks_inner", key = key, scope = (), on_unknown = refuse)]
async fn inner(key: &str) -> Result<Json<u8>, Error> {
    Ok(Json(1))
}

#[idempotent(name = "marks_headers", key = 1, scope = (), on_unknown = refuse)]
async fn headers() -> Result<HeaderMap, Error> {
    Ok(HeaderMap::new())
}

#[idempotent(name = "marks_unit", key = ("unit", &key), scope = (), on_unknown = refuse, detach)]
async fn unit(key: IdempotencyKey) -> Result<(), Error> {
    Ok(())
}

#[idempotent(name = "marks_text", key = key, scope = (), on_unknown = refuse)]
async fn text(key: IdempotencyKey) -> Result<String, Error> {
    Ok((inner(&key.0).await?.0 + inner("other").await?.0).to_string())
}

#[idempotent(name = "marks_fails", key = key, scope = (), on_unknown = rerun)]
async fn fails(key: IdempotencyKey) -> Result<(), Failure<()>> {
    let _ = inner(&key.0).await?;
    Err(Failure::Body(()))
}

#[idempotent(name = "marks_passes_on", key = key, scope = (), on_unknown = refuse)]
async fn passes_on(key: IdempotencyKey) -> Result<HeaderMap, Error> {
    headers().await
}

#[tokio::test(start_paused = true)]
async fn a_response_is_marked_if_every_call_with_the_request_s_key_replayed() {
    let _entered = isolated();
    let _recorded = (inner("k").await.unwrap(), inner("other").await.unwrap(), headers().await.unwrap());
    for (name, handler, marks) in [
        ("unit", post(unit), [false, true]),
        ("text", post(text), [false, true]),
        ("fails", post(fails), [false, false]),
        ("passes on", post(passes_on), [false, true]),
        ("not idempotent", post(async || inner("other").await), [false, false]),
        ("hands the key on", post(async |key: IdempotencyKey| inner(&key.0).await), [true, true]),
    ] {
        let app = Router::new().route("/", handler).layer(from_fn(mark_replays));
        for is_marked in marks {
            let request = Request::post("/").header("idempotency-key", "k").body(Body::empty()).unwrap();
            let response = app.clone().oneshot(request).await.unwrap();
            assert_eq!(response.headers().contains_key("idempotent-replayed"), is_marked, "{name}");
        }
    }
}
