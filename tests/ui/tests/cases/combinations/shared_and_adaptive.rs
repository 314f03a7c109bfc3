#[resilience::bulkhead(name = "db", adaptive, shared)]
async fn call() -> Result<u32, resilience::Error> {
    Ok(1)
}

fn main() {}
