//! The plain type, a router and a recovery, each with a mistake and without.

use axum::body::{Body, Bytes, to_bytes};
use axum::extract::{Request, State};
use axum::{Router, http::StatusCode, routing::post};
use resilience::axum::IdempotencyLayer;
use resilience::store::MemoryStore;
use resilience::testing::{Effects, Sweep};
use resilience::{Idempotent, OnUnknown, Operation, Recovery, Registry, idempotent};
use tower::ServiceExt;

use super::finds;

#[tokio::test(start_paused = true)]
async fn the_plain_type() {
    async fn pay(bank: Effects, wrong: bool) -> anyhow::Result<u64> {
        let policy = Idempotent::new("pay", MemoryStore::new(), |options| options)?;
        let on_unknown = if wrong { OnUnknown::rerun() } else { OnUnknown::refuse() };
        policy.call(&(), &"key", &()).run(on_unknown, async |_| Ok(bank.apply("charge").await?)).await
    }
    finds(&["\"charge\" happened twice"], |wrong| Sweep::new(move |bank| pay(bank, wrong))).await;
    let report = Sweep::new(|bank| pay(bank, false)).pairs(0).run().await.unwrap();
    assert!((1..report.singles).contains(&report.left_unknown), "{report:?}");
}

/// With `reruns` and no `sends_key`, it charges twice.
async fn post_order(bank: Effects, reruns: bool, sends_key: bool) -> anyhow::Result<Bytes> {
    let handler = move |State(bank): State<Effects>, op: Operation<resilience::Error>| async move {
        let key = op.derived_key("charge");
        let charged = if sends_key { bank.apply_once("charge", key).await } else { bank.apply("charge").await };
        charged.map(|receipt| receipt.to_string()).map_err(|_| StatusCode::BAD_GATEWAY)
    };
    let (policy, scope) = (Idempotent::new("api", MemoryStore::new(), |options| options)?, |_: &_| Some(7_u64));
    let layer = if reruns { IdempotencyLayer::rerun(policy, scope) } else { IdempotencyLayer::refuse(policy, scope) };
    let app = Router::new().route("/orders", post(handler)).route_layer(layer).with_state(bank);
    let response = app.oneshot(Request::post("/orders").header("idempotency-key", "a").body(Body::empty())?).await?;
    anyhow::ensure!(response.status().is_success(), "{}", response.status());
    Ok(to_bytes(response.into_body(), usize::MAX).await?)
}

#[tokio::test(start_paused = true)]
async fn a_router_behind_the_layer() {
    finds(&["\"charge\" happened twice"], |wrong| Sweep::new(move |bank| post_order(bank, true, !wrong))).await;
    Sweep::new(|bank| post_order(bank, false, false)).pairs(40).run().await.unwrap();
}

#[idempotent(name = "recovered", key = order, scope = (), skip(bank, keeps_cents), operation = op, on_unknown = rerun,
             keep_input = (order, if keeps_cents { cents } else { 0 }))]
async fn recovered(bank: Effects, order: u64, cents: u64, keeps_cents: bool) -> anyhow::Result<u64> {
    Ok(bank.apply_once("charge", op.derived_key("charge")).await?)
}

#[tokio::test(start_paused = true)]
async fn a_recovery_whose_kept_input_lacks_an_argument() {
    let recovery = |bank: Effects| {
        let finish = move |(order, cents)| recovered(bank.clone(), order, cents, true);
        Recovery::new(Registry::current().idempotent("recovered").unwrap(), finish)
    };
    let sweep = |wrong: bool| Sweep::new(move |bank| recovered(bank, 1, 1250, !wrong)).recovery(recovery);
    finds(&["The recovery has not finished", "`keep_input`"], sweep).await;
}

#[tokio::test(start_paused = true)]
async fn a_recovery_leaves_what_refuse_leaves() {
    #[idempotent(name = "recovered steps", key = "key", scope = (), skip(shop), operation = op, effects = steps,
                 on_unknown = refuse, keep_input = ())]
    async fn pay(shop: Effects) -> anyhow::Result<u64> {
        op.step("charge", async { Ok(shop.apply("charge").await?) }).await?;
        op.step("mail", async { Ok(shop.apply("mail").await?) }).await
    }
    let recovery = |shop: Effects| {
        Recovery::new(Registry::current().idempotent("recovered steps").unwrap(), move |()| pay(shop.clone()))
    };
    let report = Sweep::new(pay).recovery(recovery).pairs(40).run().await.unwrap();
    assert!((1..report.singles).contains(&report.left_unknown), "{report:?}");
}
