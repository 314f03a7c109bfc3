//! `IdempotencyLayer` beside axum-idempotent, each with its store in memory, through `Router::oneshot`.
//!
//! All get the same requests, from many customers: the peer keeps a customer's records in one map, which each write scans.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::routing::{get, post};
use axum_idempotent::{IdempotentLayer, IdempotentOptions};
use bytes::Bytes;
use http::header::{CONTENT_TYPE, COOKIE, SET_COOKIE};
use http::{HeaderValue, Request, StatusCode};
use resilience::Idempotent;
use resilience::axum::IdempotencyLayer;
use resilience::store::MemoryStore;
use ruts::store::Ttl;
use ruts::store::moka::MokaStore;
use ruts::{CookieOptions, Session, SessionLayer};
use tower::ServiceExt;
use tower_cookies::CookieManagerLayer;

use crate::Run;
use crate::load::{Caller, Fault, Job};
use crate::race::Role::{Plain, Weaker};
use crate::race::{Batch, race};
use crate::report::Bound::AtMost;
use crate::report::print_scores;

const CUSTOMERS: usize = 4096;
const REPLAYED_KEYS: usize = 256;
const HOUR: i64 = 3600;
const JSON: HeaderValue = HeaderValue::from_static("application/json");

/// Its handler answers with the request's body, so that both are of one size.
fn shop() -> Router {
    Router::new().route("/orders", post(async |order: Bytes| (StatusCode::CREATED, [(CONTENT_TYPE, JSON)], order)))
}

fn ours() -> anyhow::Result<Router> {
    let policy = Idempotent::new("layer", MemoryStore::with_capacity(100_000_000), |options| options)?;
    let customer = |request: &http::request::Parts| Some(request.headers.get(COOKIE)?.to_str().ok()?.to_owned());
    Ok(shop().layer(IdempotencyLayer::refuse(policy, customer)))
}

/// As its README has it. It records nothing for a caller with no session, so there is a route that makes one.
fn peer(options: IdempotentOptions) -> Router {
    let log_in = async |session: Session<MokaStore>| {
        session.set("customer", &1_u8, Ttl::new(HOUR).expect("it is positive"), None).await.expect("it is stored");
    };
    let cookie = CookieOptions::build().name("session").max_age(HOUR.unsigned_abs());
    shop()
        .layer(IdempotentLayer::<MokaStore>::new(options.expire_after(HOUR).replay_header_name("idempotent-replayed")))
        .route("/session", get(log_in))
        .layer(SessionLayer::new(Arc::new(MokaStore::builder().build())).with_cookie_options(cookie))
        .layer(CookieManagerLayer::new())
}

/// Members are out of order, as a struct's are.
fn order(lines: usize) -> Bytes {
    let line = |line| format!(r#"{{"sku":"item-{line:05}","quantity":2,"cents":1250,"note":"no onions"}}"#);
    let lines: Vec<_> = (0..lines).map(line).collect();
    Bytes::from_static(format!(r#"{{"currency":"EUR","basket":[{}]}}"#, lines.join(",")).leak().as_bytes())
}

#[derive(Clone)]
struct Customers {
    app: Router,
    cookies: Arc<[String]>,
    order: Bytes,
    sent: Arc<AtomicUsize>,
    replays: bool,
}

impl Customers {
    async fn of(app: Router, order: &Bytes, replays: bool) -> anyhow::Result<Self> {
        // Otherwise axum builds the route's service anew for each request.
        let (app, mut cookies) = (app.with_state(()), Vec::new());
        for customer in 0..CUSTOMERS {
            let response = app.clone().oneshot(Request::get("/session").body(Body::empty())?).await?;
            let cookie = response.headers().get(SET_COOKIE).and_then(|cookie| cookie.to_str().ok()?.split(';').next());
            cookies.push(cookie.map_or_else(|| format!("session={customer:022}"), str::to_owned));
        }
        let customers = Self { app, cookies: cookies.into(), order: order.clone(), sent: Arc::default(), replays };
        for key in (0..REPLAYED_KEYS).filter(|_| replays) {
            customers.send(key, false).await;
        }
        Ok(customers)
    }

    async fn send(&self, key: usize, is_replay: bool) {
        let request =
            Request::post("/orders").header(CONTENT_TYPE, JSON).header(COOKIE, &self.cookies[key % CUSTOMERS]);
        let request = request.header("idempotency-key", format!("0b9c6a52-3f1e-4d87-9a40-{key:012x}"));
        let request = request.body(Body::from(self.order.clone())).expect("its parts are valid");
        let Ok(response) = self.app.clone().oneshot(request).await;
        let replayed = response.headers().contains_key("idempotent-replayed");
        assert_eq!((response.status(), replayed), (StatusCode::CREATED, is_replay));
        assert_eq!(to_bytes(response.into_body(), usize::MAX).await.expect("it is in memory").len(), self.order.len());
    }
}

impl Caller for Customers {
    async fn call(&mut self, job: Job) -> Result<u64, Fault> {
        let sent = self.sent.fetch_add(1, Relaxed);
        self.send(if self.replays { sent % REPLAYED_KEYS } else { sent }, self.replays).await;
        Ok(job.answer())
    }
}

pub(crate) fn measure(run: &mut Run) -> anyhow::Result<()> {
    for load in run.options.loads().filter(|load| !load.yields) {
        for (order, calls) in [(order(2), 500), (order(250), 100)] {
            for (call, replays) in [("first call", false), ("replay", true)] {
                let mut apps = vec![("resilience", Plain, ours()?)];
                if !run.options.only_ours {
                    let by_key = IdempotentOptions::default().use_idempotency_key_header(Some("idempotency-key"), true);
                    let by_hash = IdempotentOptions::default();
                    apps.extend([
                        (
                            "axum-idempotent, by key",
                            Weaker("concurrent duplicates run; input is not read"),
                            peer(by_key),
                        ),
                        ("axum-idempotent, by hash", Weaker("concurrent duplicates run"), peer(by_hash)),
                    ]);
                }
                let mut contenders = Vec::new();
                for (name, role, app) in apps {
                    let customers = load.runtime.block_on(Customers::of(app, &order, replays))?;
                    contenders.push(load.contender(name, role, customers));
                }
                let scores = race(run.options.rounds(), Batch::Calls(calls), contenders);
                let title = format!("layer, {call}, {} bytes, {}", order.len(), load.label());
                print_scores(&title, &scores);
                for peer in &scores[1..] {
                    let what = format!("{title}: ours / {}", peer.name);
                    run.targets.check_ratio(&what, &scores[0].nanos, &peer.nanos, AtMost(1.0));
                }
            }
        }
    }
    Ok(())
}
