//! `IdempotencyLayer` runs each handler of a router once for each key, and gives duplicates the recorded response.

use axum::http::StatusCode;
use axum::http::header::LOCATION;
use axum::http::request::Parts;
use axum::response::IntoResponse;
use axum::routing::post;
use axum::{Json, Router};
use resilience::axum::IdempotencyLayer;
use resilience::store::MemoryStore;
use resilience::{Error, Failure, Idempotent, Operation, Registry, Uuid, circuit_breaker};
use tokio::net::TcpListener;

#[circuit_breaker(name = "payments")]
async fn charge(key: Uuid, cents: u64) -> Result<Uuid, Error> {
    println!("  charging {cents} cents");
    Ok(key)
}

async fn pay(op: Operation<Error>, Json(cents): Json<u64>) -> Result<impl IntoResponse, Failure<StatusCode>> {
    if cents == 0 {
        return Err(Failure::Body(StatusCode::UNPROCESSABLE_ENTITY));
    }
    let receipt = op.step("charge", charge(op.derived_key("charge"), cents)).await?;
    Ok((StatusCode::CREATED, [(LOCATION, format!("/payments/{receipt}"))]))
}

/// A real service reads what its authentication has put in `request.extensions`.
fn customer(request: &Parts) -> Option<String> {
    Some(request.headers.get("customer")?.to_str().ok()?.to_owned())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    // Memory forgets the keys at a restart, so a real service takes a durable store.
    let policy = Idempotent::new("api", MemoryStore::new(), |options| options)?;
    let layer = IdempotencyLayer::refuse(policy.clone(), customer).effects_in_steps();
    let router = Router::new().route("/payments", post(pay)).route_layer(layer);
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/payments", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, router).into_future());

    let client = reqwest::Client::builder().no_proxy().build()?;
    let send = async |key: &str, cents: u64| {
        let response = client.post(&url).header("customer", "alice").header("idempotency-key", key).json(&cents).send();
        let response = response.await?;
        let replayed = if response.headers().contains_key("idempotent-replayed") { ", replayed" } else { "" };
        println!("  {}{replayed}", response.status());
        anyhow::Ok(())
    };

    println!("A duplicate gets the first response:");
    send("lunch", 1150).await?;
    send("lunch", 1150).await?;

    println!("The same key with another amount is refused:");
    send("lunch", 9900).await?;

    println!("An open breaker leaves the key free for a retry:");
    let payments = Registry::current().circuit_breaker("payments")?;
    payments.force_open();
    send("dinner", 2400).await?;
    payments.reset();
    send("dinner", 2400).await?;

    // Handlers whose clients have left may still be running.
    policy.flush().await;
    Ok(())
}
