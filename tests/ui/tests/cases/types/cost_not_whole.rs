#[resilience::rate_limit(rate = "10/s", cost = weight)]
async fn call(weight: f64) -> Result<u32, resilience::Error> {
    Ok(1)
}

fn main() {}
