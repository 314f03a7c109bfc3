#[resilience::rate_limit(rate = "10/s", shared)]
async fn call() -> Result<u32, resilience::Error> {
    Ok(1)
}

fn main() {}
