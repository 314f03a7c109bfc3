//! Start-up: databases, settings, background work and routes.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use resilience::axum::status_router;
use resilience::outbox::Outbox;
use resilience::store::SqliteStore;
use resilience::{Recovery, Registry};
use tokio::time::sleep;

use super::{Backends, Basket, Checkout, CustomerId, Kitchen, Protected, orders, router};

pub(crate) const KEYS_FILE: &str = "keys.db";

/// Keeps its databases in `folder`. Call it once in a process.
pub(crate) async fn start(folder: &Path, settings: &Path, backends: Backends) -> anyhow::Result<Router> {
    // Before the registry, so that each breaker has its gauge from the start.
    let prometheus = start_metrics()?;

    let keys = SqliteStore::open(folder.join(KEYS_FILE)).await?;
    let pool = orders::open(folder).await?;
    let outbox = Outbox::from_pool(pool.clone()).await?;
    let registry = Registry::builder().key_store(keys).config_file(settings).env().install()?;

    // With a broker, the relay would publish to that, and the kitchen would read from it.
    let kitchen = Kitchen::open(folder).await?;
    let relay = outbox.relay(move |message| {
        let kitchen = kitchen.clone();
        async move { kitchen.consume(message.id, &serde_json::from_slice(&message.payload)?).await }
    });
    tokio::spawn(relay.timeout(Duration::from_secs(2)).run());

    // Finishes the order of a customer who may have been charged, and never tries again.
    let service = Arc::new(Protected { backends, pool, outbox });
    let finisher = Arc::clone(&service);
    let finish = move |(customer, key, basket): (CustomerId, String, Basket)| {
        let service = Arc::clone(&finisher);
        async move { service.place_order(customer, &key, &basket).await }
    };
    tokio::spawn(Recovery::new(registry.idempotent("place_order")?, finish).run());

    // These two check no login: keep them from the public.
    let metrics = get(async move || prometheus.render());
    Ok(router(service).route("/metrics", metrics).nest("/status", status_router(registry)))
}

fn start_metrics() -> anyhow::Result<PrometheusHandle> {
    let prometheus = PrometheusBuilder::new().set_buckets(&[0.05, 0.1, 0.25, 0.5, 1.0])?.install_recorder()?;
    let upkeep = prometheus.clone();
    // Without this, samples pile up between scrapes.
    tokio::spawn(async move {
        loop {
            sleep(Duration::from_secs(5)).await;
            upkeep.run_upkeep();
        }
    });
    Ok(prometheus)
}
