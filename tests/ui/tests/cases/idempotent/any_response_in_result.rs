trait IntoResponse {}

impl IntoResponse for u64 {}

#[resilience::idempotent(name = "place", key = order, scope = (), on_unknown = refuse)]
async fn place(order: u64) -> Result<impl IntoResponse, resilience::Error> {
    Ok(order)
}

fn main() {}
