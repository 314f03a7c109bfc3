#[resilience::idempotent(name = "pay", key = id, scope = (), transaction(tx = POOL), effects = steps)]
async fn call(id: u32) -> Result<u32, resilience::Error> {
    Ok(id)
}

fn main() {}
