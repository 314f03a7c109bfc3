#[resilience::idempotent(name = "pay", key = id, scope = (), on_unknown = refuse, operation = op, effects = none)]
async fn call(id: u32) -> Result<u32, resilience::Error> {
    Ok(id)
}

fn main() {}
