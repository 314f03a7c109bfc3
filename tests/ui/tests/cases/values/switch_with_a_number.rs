#[resilience::retry(report_error = 1)]
async fn price() -> Result<u32, resilience::Error> {
    Ok(450)
}

fn main() {}
