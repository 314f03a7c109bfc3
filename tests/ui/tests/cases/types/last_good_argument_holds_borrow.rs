#[resilience::fallback(last_good = "1m")]
async fn call(tags: &[&str]) -> Result<usize, resilience::Error> {
    Ok(tags.len())
}

fn main() {}
