//! The checkout's dependencies, as HTTP servers that can be told to misbehave.

mod gateway;
mod provider;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;
use std::{future, io, mem};

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post, put};
use axum::{Json, Router};
use parking_lot::Mutex;
use resilience::Uuid;
use serde::Deserialize;
use tokio::time::{Instant, sleep};

use self::gateway::Ledger;
use self::provider::Provider;
pub(crate) use self::provider::WORKERS_LEFT;
use crate::loopback::serve;
use crate::service::{Basket, Charge, CustomerId, Dish, Endpoints};

/// Beyond this, no courier is free.
const MAX_BOOKINGS: usize = 10_000;
const ETA_TIME: Duration = Duration::from_millis(10);
const ETA_STALLS_EVERY: usize = 33;
pub(crate) const ETA_STALL_TIME: Duration = Duration::from_secs(1);
const MENU_TIME: Duration = Duration::from_millis(200);
const RECOMMENDATIONS_TIME: Duration = Duration::from_millis(400);
pub(crate) const SLOW_RECOMMENDATIONS_TIME: Duration = Duration::from_millis(1500);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Fault {
    EtaHangs,
    /// 3% of the ETA's calls take a second.
    EtaStalls,
    SlowRecommendations,
    /// Three of the provider's ten workers are left.
    FewWorkers,
    NoCouriers,
    /// The gateway answers 503, and asks for a second's wait.
    GatewayDown,
    /// The gateway takes every fourth customer's first charge, and drops the connection.
    GatewayHangsUp,
    /// The gateway takes each charge, and never answers.
    GatewayStalls,
    /// The gateway neither makes a refund nor answers.
    RefundsStall,
}

/// What the dependencies saw.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Seen {
    pub(crate) eta_calls: usize,
    pub(crate) recommendation_calls: usize,
    pub(crate) menu_calls: usize,
    pub(crate) provider_calls: usize,
    /// Those that found at least as many calls waiting as the provider has workers.
    pub(crate) calls_in_long_queue: usize,
    /// At the provider, waiting or served.
    pub(crate) most_calls_at_once: usize,
    /// Charges and refunds that a stalled gateway left without an answer.
    pub(crate) held_calls: usize,
    pub(crate) calls_to_dead_gateway: usize,
    pub(crate) dropped_connections: usize,
}

pub(crate) struct Fakes {
    /// When each began, and how long it lasts.
    faults: Mutex<HashMap<Fault, (Instant, Duration)>>,
    seen: Mutex<Seen>,
    provider: Provider,
    ledger: Mutex<Ledger>,
    bookings: Mutex<HashSet<Uuid>>,
}

impl Fakes {
    pub(crate) async fn start() -> io::Result<(Arc<Self>, Endpoints)> {
        let fakes = Arc::new(Self {
            faults: Mutex::default(),
            seen: Mutex::default(),
            provider: Provider::new(),
            ledger: Mutex::default(),
            bookings: Mutex::default(),
        });
        let server = |router: Router<_>| serve(router.with_state(Arc::clone(&fakes)));
        let route = |path, handler| Router::new().route(path, handler);
        let gateway = route("/charges", post(gateway::charge)).route("/charges/{key}/refund", post(gateway::refund));
        let endpoints = Endpoints {
            eta: server(route("/eta", post(eta))).await?,
            recommendations: server(route("/recommendations", post(recommendations))).await?,
            menus: server(route("/menus/{restaurant}", get(menu))).await?,
            gateway: server(gateway).await?,
            couriers: server(route("/bookings/{key}", put(book_courier))).await?,
        };
        Ok((fakes, endpoints))
    }

    pub(crate) fn switch_on(&self, fault: Fault, lasts: Duration) {
        self.faults.lock().insert(fault, (Instant::now(), lasts));
    }

    pub(crate) fn switch_off(&self, fault: Fault) {
        self.faults.lock().remove(&fault);
    }

    /// What was seen since the last call.
    pub(crate) fn take_seen(&self) -> Seen {
        mem::take(&mut self.seen.lock())
    }

    /// Every charge that the gateway has made.
    pub(crate) fn ledger(&self) -> Vec<Charge> {
        self.ledger.lock().charges()
    }

    /// The customer of each charge that it has refunded.
    pub(crate) fn refunds(&self) -> Vec<CustomerId> {
        self.ledger.lock().refunds()
    }

    /// Since the last `take_seen`.
    pub(crate) fn has_held_a_call(&self) -> bool {
        self.seen.lock().held_calls > 0
    }

    async fn hold(&self) {
        self.seen.lock().held_calls += 1;
        future::pending::<()>().await;
    }

    fn has(&self, fault: Fault) -> bool {
        self.faults.lock().get(&fault).is_some_and(|(since, lasts)| since.elapsed() < *lasts)
    }
}

async fn eta(State(fakes): State<Arc<Fakes>>, Json(basket): Json<Basket>) -> Json<u32> {
    let number = {
        let mut seen = fakes.seen.lock();
        seen.eta_calls += 1;
        seen.eta_calls
    };
    if fakes.has(Fault::EtaHangs) {
        future::pending::<()>().await;
    }
    let stalls = fakes.has(Fault::EtaStalls) && number.is_multiple_of(ETA_STALLS_EVERY);
    sleep(if stalls { ETA_STALL_TIME } else { ETA_TIME }).await;
    Json(20 + u32::from(basket.portions.get()))
}

async fn recommendations(State(fakes): State<Arc<Fakes>>, _: Json<Basket>) -> Json<[&'static str; 2]> {
    fakes.seen.lock().recommendation_calls += 1;
    let _worker = fakes.provider_worker().await;
    let slow = fakes.has(Fault::SlowRecommendations);
    sleep(if slow { SLOW_RECOMMENDATIONS_TIME } else { RECOMMENDATIONS_TIME }).await;
    Json(["lemonade", "tiramisu"])
}

async fn menu(State(fakes): State<Arc<Fakes>>, _: Path<u32>) -> Json<[Dish; 2]> {
    fakes.seen.lock().menu_calls += 1;
    let _worker = fakes.provider_worker().await;
    sleep(MENU_TIME).await;
    Json([Dish::Pizza, Dish::Ramen])
}

async fn book_courier(State(fakes): State<Arc<Fakes>>, Path(key): Path<Uuid>) -> StatusCode {
    let mut bookings = fakes.bookings.lock();
    if !fakes.has(Fault::NoCouriers) && bookings.len() < MAX_BOOKINGS {
        bookings.insert(key);
    }
    if bookings.contains(&key) { StatusCode::NO_CONTENT } else { StatusCode::CONFLICT }
}
