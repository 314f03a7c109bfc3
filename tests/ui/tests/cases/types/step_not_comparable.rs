#[derive(serde::Serialize, serde::Deserialize)]
struct Receipt;

#[resilience::idempotent(name = "pay", key = 1, scope = (), on_unknown = rerun, operation = op)]
async fn call() -> Result<(), resilience::Error> {
    op.step("charge", async { Ok(Receipt) }).await?;
    Ok(())
}

fn main() {}
