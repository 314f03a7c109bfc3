#[resilience::hedge]
#[resilience::idempotent(name = "charge", key = order, scope = (), on_unknown = refuse)]
async fn charge(order: u64) -> Result<(), resilience::Error> {
    Ok(())
}

fn main() {}
