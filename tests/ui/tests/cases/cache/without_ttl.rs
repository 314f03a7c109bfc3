#[resilience::cache]
async fn menu() -> Result<u32, resilience::Error> {
    Ok(1)
}

fn main() {}
