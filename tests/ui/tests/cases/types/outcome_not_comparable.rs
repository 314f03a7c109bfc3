#[derive(serde::Serialize, serde::Deserialize)]
struct Receipt;

#[resilience::idempotent(name = "pay", key = 1, scope = (), on_unknown = rerun)]
async fn call() -> Result<Receipt, resilience::Error> {
    Ok(Receipt)
}

fn main() {}
