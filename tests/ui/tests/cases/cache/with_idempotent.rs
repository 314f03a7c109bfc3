#[resilience::cache(ttl = "1m")]
#[resilience::idempotent(name = "charge", key = id, scope = (), on_unknown = refuse)]
async fn charge(id: u32) -> Result<u32, resilience::Error> {
    Ok(id)
}

fn main() {}
