//! A payment gateway that, like the real ones, makes one charge for each idempotency key, and refunds it once.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::{Body, Bytes};
use axum::extract::{Path, State};
use axum::http::header::RETRY_AFTER;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use tokio::time::sleep;

use super::{Fakes, Fault};
use crate::service::{Charge, CustomerId, Receipt};

const CHARGE_TIME: Duration = Duration::from_millis(100);
const CARD_LIMIT_CENTS: u32 = 50_000;
/// Beyond this, the gateway takes no new charge.
const MAX_CHARGES: usize = 10_000;

#[derive(Default)]
pub(super) struct Ledger(Vec<Line>);

struct Line {
    key: HeaderValue,
    charge: Charge,
    is_refunded: bool,
}

impl Ledger {
    pub(super) fn charges(&self) -> Vec<Charge> {
        self.0.iter().map(|line| line.charge.clone()).collect()
    }

    pub(super) fn refunds(&self) -> Vec<CustomerId> {
        self.0.iter().filter(|line| line.is_refunded).map(|line| line.charge.customer).collect()
    }

    /// Also tells whether the customer had never been charged before. `None` if the ledger is full.
    fn book(&mut self, key: &HeaderValue, charge: &Charge) -> Option<(Receipt, bool)> {
        let is_first = self.0.iter().all(|line| line.charge.customer != charge.customer);
        let line = self.0.iter().position(|line| line.key == key).or_else(|| {
            (self.0.len() < MAX_CHARGES).then(|| {
                self.0.push(Line { key: key.clone(), charge: charge.clone(), is_refunded: false });
                self.0.len() - 1
            })
        });
        Some((Receipt(line?), is_first))
    }
}

pub(super) async fn charge(
    State(fakes): State<Arc<Fakes>>,
    headers: HeaderMap,
    Json(charge): Json<Charge>,
) -> Response {
    if fakes.has(Fault::GatewayDown) {
        return unavailable(&fakes);
    }
    let Some(key) = headers.get("idempotency-key") else { return StatusCode::BAD_REQUEST.into_response() };
    if charge.cents > CARD_LIMIT_CENTS {
        return StatusCode::PAYMENT_REQUIRED.into_response();
    }

    let _worker = fakes.provider_worker().await;
    // Booked before the wait, so that a caller who leaves during it is charged all the same.
    let booked = fakes.ledger.lock().book(key, &charge);
    let Some((receipt, is_first)) = booked else { return StatusCode::INSUFFICIENT_STORAGE.into_response() };
    if fakes.has(Fault::GatewayStalls) {
        fakes.hold().await;
    }
    sleep(CHARGE_TIME).await;

    if fakes.has(Fault::GatewayHangsUp) && is_first && charge.customer.0.is_multiple_of(4) {
        fakes.seen.lock().dropped_connections += 1;
        // A body that fails makes the server close the connection.
        let failure = Err::<Bytes, _>(io::Error::from(io::ErrorKind::ConnectionAborted));
        return Body::from_stream(stream::iter([failure])).into_response();
    }
    Json(receipt).into_response()
}

pub(super) async fn refund(State(fakes): State<Arc<Fakes>>, Path(key): Path<String>) -> Response {
    if fakes.has(Fault::GatewayDown) {
        return unavailable(&fakes);
    }
    let _worker = fakes.provider_worker().await;
    if fakes.has(Fault::RefundsStall) {
        fakes.hold().await;
    }
    if let Some(line) = fakes.ledger.lock().0.iter_mut().find(|line| line.key == key) {
        line.is_refunded = true;
    }
    sleep(CHARGE_TIME).await;
    StatusCode::NO_CONTENT.into_response()
}

fn unavailable(fakes: &Fakes) -> Response {
    fakes.seen.lock().calls_to_dead_gateway += 1;
    (StatusCode::SERVICE_UNAVAILABLE, [(RETRY_AFTER, "1")]).into_response()
}
