#[resilience::idempotent(name = "charge", key = order, scope = (), on_unknown = refuse)]
fn charge(order: u64) -> impl Future<Output = Result<u64, resilience::Error>> {
    println!("charging");
    async move { Ok(order) }
}

fn main() {}
