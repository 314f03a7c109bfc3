#[resilience::timeout(idle = "1s")]
async fn price() -> Result<u32, resilience::Error> {
    Ok(450)
}

fn main() {}
