#[resilience::rate_limit(name = "api", rate = "10/s", per = is_paying, shared)]
async fn call(is_paying: bool) -> Result<u32, resilience::Error> {
    Ok(1)
}

fn main() {}
