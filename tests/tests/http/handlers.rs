//! `#[idempotent]` directly on handlers.

use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use axum::extract::{Request, State};
use axum::http::header::{LOCATION, SET_COOKIE};
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::routing::post;
use axum::{Json, Router};
use futures_util::FutureExt;
use resilience::axum::{IdempotencyKey, mark_replays};
use resilience::{Error, ErrorKind, Failure, Registry, Uuid, fallback, idempotent};
use resilience_tests::{FaultyStore, isolated};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use crate::support::{Gate, Server, problem};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Order {
    id: u32,
    dish: String,
}

fn order(id: u32) -> Order {
    Order { id, dish: "soup".to_owned() }
}

struct Shop {
    orders: AtomicU32,
    gate: Gate,
    handler_dropped: Notify,
}

impl Shop {
    async fn place(&self, dish: String) -> Json<Order> {
        let id = self.orders.fetch_add(1, Relaxed) + 1;
        self.gate.pass().await;
        Json(Order { id, dish })
    }
}

#[idempotent(name = "http_attached", key = key, scope = (), skip(shop), on_unknown = refuse, max_wait = "0s")]
async fn attached(
    State(shop): State<Arc<Shop>>,
    key: IdempotencyKey,
    Json(dish): Json<String>,
) -> Result<Json<Order>, Error> {
    Ok(shop.place(dish).await)
}

type Created = Result<(StatusCode, Json<Order>), Error>;

#[idempotent(name = "http_detached", key = key, scope = (), skip(shop), on_unknown = refuse, detach)]
async fn detached(State(shop): State<Arc<Shop>>, key: IdempotencyKey, Json(dish): Json<String>) -> Created {
    Ok((StatusCode::CREATED, shop.place(dish).await))
}

#[idempotent(name = "http_lenient", key = key.clone().map_or_else(|| Uuid::new_v4().to_string(), |key| key.0),
             scope = (), skip(shop, key), on_unknown = refuse)]
async fn lenient(State(shop): State<Arc<Shop>>, key: Option<IdempotencyKey>, Json(dish): Json<String>) -> Created {
    Ok((StatusCode::CREATED, shop.place(dish).await))
}

async fn report_drops(State(shop): State<Arc<Shop>>, request: Request, next: Next) -> axum::response::Response {
    struct Report(Arc<Shop>);
    impl Drop for Report {
        fn drop(&mut self) {
            self.0.handler_dropped.notify_one();
        }
    }
    let _report = Report(shop);
    next.run(request).await
}

async fn shop() -> (Server, Arc<Shop>) {
    let shop = Arc::new(Shop { orders: AtomicU32::new(0), gate: Gate::shut(), handler_dropped: Notify::new() });
    let router = Router::new()
        .route("/attached", post(attached))
        .route("/detached", post(detached))
        .route("/lenient", post(lenient))
        .layer(from_fn(mark_replays))
        .layer(from_fn_with_state(shop.clone(), report_drops));
    (Server::start(router.with_state(shop.clone())).await, shop)
}

fn request(server: &Server, path: &str, key: &str, dish: &str) -> impl Future<Output = reqwest::Response> + use<> {
    let sending = server.post(path).header("Idempotency-Key", key).json(dish).send();
    async { sending.await.unwrap() }
}

async fn status_and_order(response: reqwest::Response) -> (u16, Order) {
    (response.status().as_u16(), response.json().await.unwrap())
}

#[tokio::test]
async fn a_duplicate_gets_the_original_status_and_body() {
    for (path, status) in [("/attached", 200), ("/detached", 201), ("/lenient", 201)] {
        let (_entered, (server, shop)) = (isolated(), shop().await);
        shop.gate.open();
        for (key, id, is_replay) in [("a", 1, false), ("\"a\"", 1, true), ("b", 2, false), ("a", 1, true)] {
            let response = request(&server, path, key, "soup").await;
            assert_eq!(response.headers().contains_key("idempotent-replayed"), is_replay, "{path}");
            assert_eq!(status_and_order(response).await, (status, order(id)));
        }
        problem(request(&server, path, "a", "stew").await, 422, "key_reused").await;
        assert_eq!(shop.orders.load(Relaxed), 2);
    }
}

#[tokio::test]
async fn without_an_optional_key_a_handler_refuses_or_makes_one_up() {
    let (_entered, (server, shop)) = (isolated(), shop().await);
    shop.gate.open();
    let keyless = async |path| server.post(path).json("soup").send().await.unwrap();
    problem(keyless("/detached").await, 400, "invalid_key").await;
    for id in [1, 2] {
        assert_eq!(status_and_order(keyless("/lenient").await).await, (201, order(id)));
    }
}

#[tokio::test]
async fn a_duplicate_of_a_running_request_is_a_409() {
    let (_entered, (server, shop)) = (isolated(), shop().await);
    let first = tokio::spawn(request(&server, "/attached", "a", "soup"));
    shop.gate.reached.notified().await;
    problem(request(&server, "/attached", "a", "soup").await, 409, "in_progress").await;
    shop.gate.open();
    assert_eq!(status_and_order(first.await.unwrap()).await, (200, order(1)));
}

async fn retry_after_disconnecting(server: &Server, shop: &Shop, path: &str) -> reqwest::Response {
    let first = tokio::spawn(request(server, path, "a", "soup"));
    shop.gate.reached.notified().await;
    first.abort();
    shop.handler_dropped.notified().await;
    shop.gate.open();
    Registry::current().flush().await;
    let retry = request(server, path, "a", "soup").await;
    assert_eq!(shop.orders.load(Relaxed), 1);
    retry
}

#[tokio::test]
async fn with_detach_a_client_that_disconnects_and_retries_gets_its_original_order() {
    let (_entered, (server, shop)) = (isolated(), shop().await);
    let retry = retry_after_disconnecting(&server, &shop, "/detached").await;
    assert_eq!(status_and_order(retry).await, (201, order(1)));
}

#[tokio::test]
async fn without_detach_a_disconnect_leaves_the_outcome_unknown_until_it_is_resolved() {
    let (_entered, (server, shop)) = (isolated(), shop().await);
    let retry = retry_after_disconnecting(&server, &shop, "/attached").await;
    assert_eq!(problem(retry, 500, "outcome_unknown").await["may_have_run"], true);

    let policy = Registry::current().idempotent("http_attached").unwrap();
    policy.unknown_record(&(), "a").await.unwrap().unwrap().complete(&order(9)).await.unwrap();
    assert_eq!(status_and_order(request(&server, "/attached", "a", "soup").await).await, (200, order(9)));
}

#[idempotent(name = "http_stored_bare", key = 1, scope = (), skip(value), on_unknown = refuse)]
async fn bare(value: Order) -> Result<impl Serialize + DeserializeOwned + Debug, Error> {
    Ok(value)
}

#[idempotent(name = "http_stored_json", key = 1, scope = (), skip(value), on_unknown = refuse)]
#[fallback(Json(order(0)), on = [error, timeout, circuit_open, overloaded, rate_limited, key_reused, in_progress,
                                 outcome_unknown, invalid_key, store, config])]
async fn json(value: Order) -> Json<Order> {
    Json(value)
}

#[idempotent(name = "http_stored_status", key = 1, scope = (), skip(value), on_unknown = refuse)]
async fn with_status<T: Serialize + DeserializeOwned>(value: T) -> Result<(StatusCode, Json<T>), Error> {
    Ok((StatusCode::CREATED, Json(value)))
}

async fn record_of(call: impl Future) -> String {
    let store = FaultyStore::new();
    Registry::builder().key_store(store.clone()).build().unwrap().scope(call).await;
    hex::encode(store.latest_record().await.1)
}

const GOLDEN: &str = include_str!("../../golden/format-2/http_records.txt");

/// If this fails, existing records would be misread.
#[tokio::test(start_paused = true)]
async fn responses_are_recorded_as_before() {
    let (json, with_status) = (record_of(json(order(7))).await, record_of(with_status(order(7))).await);
    assert_eq!(GOLDEN.lines().collect::<Vec<_>>(), [format!("{json} json"), format!("{with_status} status and json")]);
    assert_eq!(json, record_of(bare(order(7))).await);
}

#[tokio::test(start_paused = true)]
async fn a_record_from_before_is_replayed_unless_its_status_is_no_status() {
    let store = FaultyStore::new();
    let _entered = Registry::builder().key_store(store.clone()).build().unwrap().enter();
    let _ = with_status(order(1)).await.unwrap();
    let format_1 = include_str!("../../golden/format-1/http_records.txt");
    let record = format_1.lines().find_map(|line| line.strip_suffix(" status and json")).unwrap();

    store.overwrite_latest(&hex::decode(record).unwrap()).await;
    let (status, Json(replayed)) = with_status(order(1)).await.unwrap();
    assert_eq!((status, replayed), (StatusCode::CREATED, order(7)));

    store.overwrite_latest(&hex::decode(record.replace("92ccc9", "92cc00")).unwrap()).await;
    assert_eq!(with_status(order(1)).await.unwrap_err().kind(), ErrorKind::Store);
}

#[tokio::test(start_paused = true)]
async fn a_body_that_the_encoding_would_alter_is_not_replayed() {
    let _entered = isolated();
    assert_eq!(with_status(Some(None::<u8>)).await.unwrap().1.0, Some(None));
    assert_eq!(with_status(Some(None::<u8>)).await.unwrap_err().kind(), ErrorKind::Store);
}

/// Serves `$value` twice under one key, and gives both responses.
macro_rules! twice {
    ($name:literal, $Type:ty, $value:expr) => {
        async {
            #[idempotent(name = $name, key = key, scope = (), on_unknown = refuse)]
            async fn handler(key: IdempotencyKey) -> Result<$Type, Error> {
                Ok($value)
            }
            let server = Server::start(Router::new().route("/", post(handler)).layer(from_fn(mark_replays))).await;
            [request(&server, "/", "a", "").await, request(&server, "/", "a", "").await]
        }
        .boxed_local()
    };
}

fn located() -> HeaderMap {
    HeaderMap::from_iter([(LOCATION, HeaderValue::from_static("/7")), (SET_COOKIE, HeaderValue::from_static("a=1"))])
}

#[tokio::test]
async fn statuses_and_headers_are_replayed_and_marked() {
    type Pairs<K, V> = [(K, V); 1];
    const CREATED: StatusCode = StatusCode::CREATED;
    let _entered = isolated();
    let value = || HeaderValue::from_static("/7");
    for (responses, status, location, body) in [
        (twice!("http_1", StatusCode, StatusCode::NO_CONTENT), 204, None, ""),
        (twice!("http_2", Json<u8>, Json(7)), 200, None, "7"),
        (twice!("http_3", (StatusCode, String), (CREATED, "made".to_owned())), 201, None, "made"),
        (twice!("http_4", HeaderMap, located()), 200, Some(value()), ""),
        (twice!("http_5", (StatusCode, HeaderMap), (CREATED, located())), 201, Some(value()), ""),
        (twice!("http_6", (HeaderMap, Json<u8>), (located(), Json(7))), 200, Some(value()), "7"),
        (twice!("http_7", Pairs<&'static str, &'static str>, [("Location", "/7")]), 200, Some(value()), ""),
        (
            twice!("http_8", (StatusCode, Pairs<HeaderName, String>), (CREATED, [(LOCATION, "/7".to_owned())])),
            201,
            Some(value()),
            "",
        ),
        (
            twice!(
                "http_9",
                (Pairs<HeaderName, HeaderValue>, Vec<u8>),
                ([(LOCATION, HeaderValue::from_static("/7"))], b"raw".to_vec())
            ),
            200,
            Some(value()),
            "raw",
        ),
        (
            twice!(
                "http_10",
                (StatusCode, [(HeaderName, &'static str); 2], Json<u8>),
                (CREATED, [(SET_COOKIE, "a=1"), (LOCATION, "/7")], Json(7))
            ),
            201,
            Some(value()),
            "7",
        ),
    ] {
        for (response, is_replay) in responses.await.into_iter().zip([false, true]) {
            let headers = response.headers();
            assert_eq!((response.status().as_u16(), headers.get(LOCATION)), (status, location.as_ref()));
            assert_eq!(headers.contains_key("idempotent-replayed"), is_replay, "{response:?}");
            assert!(!is_replay || !headers.contains_key(SET_COOKIE));
            assert_eq!(response.text().await.unwrap(), body);
        }
    }
}

#[idempotent(name = "http_headers", key = key, scope = (), on_unknown = refuse)]
async fn with_headers(key: u8) -> Result<(StatusCode, HeaderMap, Json<u8>), Failure<()>> {
    if key == 0 { Err(Failure::Body(())) } else { Ok((StatusCode::CREATED, located(), Json(key))) }
}

#[tokio::test(start_paused = true)]
async fn a_header_map_marks_its_own_replay_and_is_resolved_with_plain_types() {
    let _entered = isolated();
    assert_eq!(with_headers(1).await.unwrap().1, located());
    assert_eq!(with_headers(1).await.unwrap().1["idempotent-replayed"], "true");

    assert!(with_headers(0).await.is_err());
    let record = Registry::current().idempotent("http_headers").unwrap().unknown_record(&(), &0).await.unwrap();
    record.unwrap().complete(&(202_u16, vec![("location".to_owned(), "/9".to_owned())], 9_u8)).await.unwrap();
    let (status, headers, Json(body)) = with_headers(0).await.unwrap();
    assert_eq!((status.as_u16(), headers[LOCATION].as_bytes(), body), (202, &b"/9"[..], 9));
}

#[idempotent(name = "http_strings", key = 1, scope = (), on_unknown = refuse)]
async fn strings() -> Result<[(String, String); 1], Error> {
    Ok([("No Header".to_owned(), "\n".to_owned())])
}

#[tokio::test(start_paused = true)]
async fn an_array_of_strings_is_not_taken_for_headers() {
    let _entered = isolated();
    assert_eq!(strings().await.unwrap(), strings().await.unwrap());
}

#[tokio::test(start_paused = true)]
async fn an_alias_that_is_called_response_is_not_taken_for_a_bare_one() {
    type Response = Result<Json<u8>, Error>;
    #[idempotent(name = "http_alias", key = 1, scope = (), skip(value), on_unknown = refuse)]
    async fn aliased(value: u8) -> Response {
        Ok(Json(value))
    }
    let _entered = isolated();
    assert_eq!([aliased(1).await.unwrap().0, aliased(2).await.unwrap().0], [1, 1]);
}
