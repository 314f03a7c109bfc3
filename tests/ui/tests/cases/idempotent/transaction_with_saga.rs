#[resilience::idempotent(name = "pay", key = id, scope = (), transaction(tx = POOL), operation = op)]
async fn call(id: u32) -> Result<u32, resilience::Error> {
    op.saga(|_| async move { Ok(id) }).await
}

fn main() {}
