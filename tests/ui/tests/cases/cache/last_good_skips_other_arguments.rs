#[resilience::cache(ttl = "1m", skip(trace))]
#[resilience::fallback(last_good = "1h")]
async fn menu(id: u32, trace: u32) -> Result<u32, resilience::Error> {
    Ok(id + trace)
}

fn main() {}
