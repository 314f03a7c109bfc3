#[resilience::rate_limit(name = "api", rate = "10/s")]
#[resilience::rate_limit(name = "api", rate = "100/m")]
async fn call() -> Result<u32, resilience::Error> {
    Ok(1)
}

fn main() {}
