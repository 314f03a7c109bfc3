#[resilience::cache(ttl = "1m")]
async fn menu(visits: &mut u32) -> Result<u32, resilience::Error> {
    *visits += 1;
    Ok(1)
}

fn main() {}
