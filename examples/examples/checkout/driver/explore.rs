//! `--serve`: keeps the protected service running, with switches for the faults.

use std::convert::Infallible;
use std::future;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::routing::{get, put};
use axum::{Json, Router, http::StatusCode};

use super::books::Books;
use super::process::{SETTINGS, Version};
use super::stage::Stage;
use crate::fakes::{Fakes, Fault};
use crate::loopback::serve;

/// Serves until it is dropped.
pub(crate) async fn explore() -> anyhow::Result<Infallible> {
    let stage = Stage::start(Version::Protected).await?;
    let folder = stage.folder().to_owned();
    let books = async move |State(fakes): State<Arc<Fakes>>| {
        let books = Books::read(&folder, &fakes).await;
        books.map(Json).map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
    };
    let controls =
        Router::new().route("/faults/{fault}", put(switch_on).delete(switch_off)).route("/books", get(books));
    let controls = serve(controls.with_state(Arc::clone(&stage.fakes))).await?;
    let shop = stage.url.read().await.clone();

    let order =
        format!(r#"curl {shop}/checkout -H 'Content-Type: application/json' -d '{{"dish":"Pizza","portions":1}}'"#);
    println!(
        r#"The protected checkout is serving. Ctrl-C ends it.

  Status page  {shop}/status
  As JSON      {shop}/status/json
  Metrics      {shop}/metrics
  Books        {controls}/books
  Settings     {SETTINGS}

Order. Send it again for a replay, or with "Ramen" for a 422:
  {order} -H 'X-Customer: 4' -H 'Idempotency-Key: first'

Switch a fault on, and off:
  curl -X PUT {controls}/faults/eta-hangs
  curl -X DELETE {controls}/faults/eta-hangs
The others are eta-stalls, slow-recommendations, few-workers, no-couriers, gateway-down, gateway-hangs-up,
gateway-stalls and refunds-stall.

Send 30 customers at once, and watch the status page:
  for n in $(seq 30); do {order} -s -w '\n' -H "X-Customer: $n" -H "Idempotency-Key: $(date +%s)" & done; wait"#
    );
    future::pending().await
}

async fn switch_on(State(fakes): State<Arc<Fakes>>, Path(fault): Path<Fault>) -> &'static str {
    fakes.switch_on(fault, Duration::MAX);
    "on\n"
}

async fn switch_off(State(fakes): State<Arc<Fakes>>, Path(fault): Path<Fault>) -> &'static str {
    fakes.switch_off(fault);
    "off\n"
}
