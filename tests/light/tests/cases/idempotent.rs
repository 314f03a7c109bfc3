#[resilience::idempotent(name = "pay", key = 1, scope = (), on_unknown = rerun)]
async fn pay() -> Result<u32, resilience::Error> {
    Ok(1)
}

fn main() {}
