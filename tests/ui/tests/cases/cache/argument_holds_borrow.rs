#[resilience::cache(ttl = "1m")]
async fn search(words: &[&str]) -> Result<u32, resilience::Error> {
    Ok(words.len() as u32)
}

fn main() {}
