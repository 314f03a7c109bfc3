//! Which refusals behind the layer free the key, and what a client is told when one does not.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::http::{Extensions, StatusCode};
use axum::middleware::from_fn;
use axum::routing::post;
use reqwest_middleware::{ClientBuilder, Middleware, Next};
use resilience::axum::IdempotencyLayer;
use resilience::options::Rate;
use resilience::reqwest::PolicyMiddleware;
use resilience::store::MemoryStore;
use resilience::testing::TestError;
use resilience::tower::PolicyLayer;
use resilience::{Bulkhead, CircuitBreaker, Classify, Error, ErrorKind, Idempotent, Operation, RateLimit};
use resilience_tests::{isolated, secs};
use tower::{Layer, ServiceExt};

use crate::router::support::{Server, answer, client, problem, refusing, rerunning, send, tenant};

fn open_breaker() -> CircuitBreaker {
    let breaker = CircuitBreaker::new("api", |options| options).unwrap();
    breaker.force_open();
    breaker
}

fn ok() -> Router {
    Router::new().route("/", post(async || "ok"))
}

#[tokio::test]
async fn a_policy_layer_leaves_the_key_free_from_outside_and_from_inside() {
    let breaker = open_breaker();
    let guarded = PolicyLayer::for_axum().circuit_breaker(breaker.clone());
    let admitting = PolicyLayer::for_axum().bulkhead(Bulkhead::new("api", |b| b.limit(8)).unwrap());
    let servers = [
        Server::around(ok(), |router| router.layer(refusing()).layer(guarded.clone())).await,
        Server::around(ok(), |router| router.layer(guarded.clone()).layer(refusing())).await,
        Server::around(ok(), |router| router.layer(guarded.clone()).layer(admitting).route_layer(refusing())).await,
    ];
    for server in &servers {
        assert!(problem(server.post("k"), 503, "circuit_open").await.get("may_have_run").is_none());
    }
    breaker.reset();
    for server in &servers {
        assert_eq!((answer(server.post("k")).await, server.runs()), ((200, false, "ok".into()), 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_a_rate_limit_inside_refused_runs_after_its_retry_after() {
    let limit = RateLimit::new("api", |r| r.rate(Rate::new(1, secs(60)))).unwrap();
    let app = ok().layer(PolicyLayer::for_axum().rate_limit(limit)).layer(refusing());
    let post = async |key| {
        let request = Request::post("/").header("tenant", "alice").header("idempotency-key", key);
        app.clone().oneshot(request.body(Body::empty()).unwrap()).await.unwrap()
    };
    assert_eq!(post("a").await.status(), 200);
    let refused = post("b").await;
    assert_eq!(refused.status(), 429);
    tokio::time::sleep(resilience::http::retry_after(refused.headers()).unwrap()).await;
    assert_eq!(post("b").await.status(), 200);
}

#[tokio::test]
async fn a_handler_that_passes_on_a_policy_layers_refusal_leaves_the_key_unknown() {
    let guarded = PolicyLayer::for_axum().circuit_breaker(open_breaker());
    let (router, service) = (ok().layer(guarded.clone()), guarded.layer(post(async || "ok").with_state::<()>(())));
    let (for_new, for_copy, for_steps) = (service.clone(), service.clone(), service);
    let proxy = tower::service_fn(async |_: Request| std::io::Result::Ok(axum::response::Response::default()));
    let proxy = guarded.layer(proxy);
    let handlers = [
        post(async move |request: Request| router.oneshot(request).await),
        post(async move |request: Request| proxy.oneshot(request).await.unwrap()),
        post(async move || for_new.oneshot(Request::new(Body::empty())).await),
        post(async move |head| for_copy.oneshot(Request::from_parts(head, Body::empty())).await),
        post(async move |_: Operation<Error>, request: Request| for_steps.oneshot(request).await),
    ];
    for handler in handlers {
        let server = Server::of(refusing(), handler).await;
        assert_eq!(problem(server.post("k"), 503, "circuit_open").await["may_have_run"], true);
        problem(server.post("k"), 500, "outcome_unknown").await;
        assert_eq!(server.runs(), 1);
    }
}

#[tokio::test]
async fn a_refusal_after_other_code_has_waited_frees_the_key_only_by_promise() {
    let guarded = PolicyLayer::for_axum().circuit_breaker(open_breaker());
    let debit = from_fn(async |request: Request, next: axum::middleware::Next| {
        tokio::task::yield_now().await;
        next.run(request).await
    });
    let service = guarded.layer(post(async || "ok").with_state::<()>(()));
    let forwarding = post(async move |request: Request| {
        tokio::task::yield_now().await;
        service.oneshot(request).await
    });
    for router in [ok().layer(guarded).layer(debit), Router::new().route("/", forwarding)] {
        for (layer, runs) in [(refusing(), 1), (refusing().release_on_refusal(), 2)] {
            let server = Server::around(router.clone(), |router| router.layer(layer)).await;
            problem(server.post("k"), 503, "circuit_open").await;
            send(server.post("k")).await;
            assert_eq!(server.runs(), runs);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_in_one_policy_layer_leaves_the_key_free_when_the_next_refuses() {
    let limit = RateLimit::new("api", |r| r.rate(Rate::new(1, secs(1))).max_wait(secs(5))).unwrap();
    let app = ok().layer(PolicyLayer::for_axum().circuit_breaker(open_breaker()));
    let app = app.layer(PolicyLayer::for_axum().rate_limit(limit)).layer(refusing());
    let began = tokio::time::Instant::now();
    for _ in 0..3 {
        let request = Request::post("/").header("tenant", "alice").header("idempotency-key", "k");
        assert_eq!(app.clone().oneshot(request.body(Body::empty()).unwrap()).await.unwrap().status(), 503);
    }
    assert!(began.elapsed() >= secs(1));
}

/// Answers with the error that the request's body names.
async fn failing(layer: IdempotencyLayer) -> Server {
    let handler = async |body: String| {
        let limited = TestError::new(ErrorKind::RateLimited).retry_after(secs(7));
        Error::from(match body.as_str() {
            "refused" => limited,
            "ran" => limited.may_have_run(),
            _ => TestError::new(ErrorKind::InProgress),
        })
    };
    Server::of(layer, post(handler)).await
}

#[tokio::test]
async fn release_on_refusal_frees_the_key_unless_the_error_may_have_run() {
    let server = failing(refusing().release_on_refusal()).await;
    for (body, statuses) in [("refused", [429, 429]), ("ran", [429, 500]), ("running", [409, 500])] {
        for status in statuses {
            assert_eq!(send(server.post(body).body(body)).await.status(), status, "{body}");
        }
    }
}

#[tokio::test]
async fn only_a_response_that_leaves_the_key_unknown_under_refuse_invites_no_retry() {
    let layers = [refusing().release_on_refusal(), refusing().effects_in_steps(), rerunning(), refusing()];
    let expected = [(false, false), (false, false), (true, false), (true, true)];
    for (layer, (may_have_run, is_stuck)) in layers.into_iter().zip(expected) {
        let server = failing(layer).await;
        let response = send(server.post("k").body("refused")).await;
        assert_eq!(response.headers().contains_key("retry-after"), !is_stuck);
        assert_eq!(response.headers().contains_key("resilience-may-have-run"), may_have_run);
        assert_eq!(response.json::<serde_json::Value>().await.unwrap()["may_have_run"] == true, may_have_run);
    }
    let own = post(async || (StatusCode::SERVICE_UNAVAILABLE, [("retry-after", "7")], "mine"));
    let server = Server::of(refusing(), own).await;
    let response = send(server.post("k")).await;
    assert!(!response.headers().contains_key("retry-after") && response.headers()["resilience-may-have-run"] == "true");
    assert_eq!(response.text().await.unwrap(), "mine");
}

#[tokio::test]
async fn a_released_refusal_says_may_have_run_while_an_earlier_attempt_is_in_doubt() {
    let tries = Arc::new(AtomicU32::new(0));
    let handler = post(async move || {
        let limited = TestError::new(ErrorKind::RateLimited);
        Error::from(if tries.fetch_add(1, Relaxed) == 0 { limited.may_have_run() } else { limited })
    });
    let server = Server::of(rerunning().release_on_refusal(), handler).await;
    for (key, may_have_run) in [("in doubt", true), ("in doubt", true), ("new", false)] {
        let response = send(server.post(key)).await;
        assert_eq!(response.status(), 429);
        assert_eq!(response.headers().contains_key("resilience-may-have-run"), may_have_run, "{key}");
    }
}

#[tokio::test]
async fn our_client_takes_no_proof_from_a_429_that_follows_a_finished_step() {
    let _registry = isolated();
    let handler = post(async |op: Operation<Error>, body: String| {
        if body == "charge" {
            op.step("charge", async { Ok(()) }).await?;
        }
        Err::<(), _>(Error::from(TestError::new(ErrorKind::RateLimited)))
    });
    let ours = PolicyMiddleware::standard().client(reqwest::Client::builder().no_proxy()).unwrap();
    for layer in [refusing(), rerunning()] {
        let server = Server::of(layer.effects_in_steps(), handler.clone()).await;
        for (body, no_effect) in [("charge", false), ("nothing", true)] {
            let response = ours.execute(server.post(body).body(body).build().unwrap()).await.unwrap();
            assert_eq!((response.status().as_u16(), response.classify().no_effect()), (429, no_effect), "{body}");
        }
    }
}

#[tokio::test]
async fn a_handlers_own_409_is_replayed() {
    let server = Server::of(refusing(), post(async || (StatusCode::CONFLICT, "that name is taken"))).await;
    for is_replay in [false, true] {
        assert_eq!(answer(server.post("k")).await, (409, is_replay, "that name is taken".into()));
    }
}

/// A transport with no socket, so that the clock can be paused.
struct InProcess(Router);

#[async_trait::async_trait]
impl Middleware for InProcess {
    async fn handle(
        &self,
        request: reqwest::Request,
        _: &mut Extensions,
        _: Next<'_>,
    ) -> reqwest_middleware::Result<reqwest::Response> {
        let response = self.0.clone().oneshot(Request::<reqwest::Body>::try_from(request)?).await.unwrap();
        Ok(response.map(|_| "").into())
    }
}

#[tokio::test(start_paused = true)]
async fn our_middleware_gets_the_answer_of_a_handler_that_takes_16_seconds() {
    let (_registry, runs) = (isolated(), Arc::new(AtomicU32::new(0)));
    let counted = Arc::clone(&runs);
    let handler = post(async move || {
        counted.fetch_add(1, Relaxed);
        tokio::time::sleep(secs(16)).await;
        StatusCode::CREATED
    });
    let policy = Idempotent::new("api", MemoryStore::new(), |options| options).unwrap();
    let app = Router::new().route("/", handler).layer(IdempotencyLayer::refuse(policy, tenant));
    let client = ClientBuilder::new(client()).with(PolicyMiddleware::standard()).with(InProcess(app)).build();
    let request = client.post("http://127.0.0.1/").header("tenant", "alice").header("idempotency-key", "k");
    assert_eq!((request.send().await.unwrap().status().as_u16(), runs.load(Relaxed)), (201, 1));
}
