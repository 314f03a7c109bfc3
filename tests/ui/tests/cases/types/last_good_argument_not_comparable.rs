#[derive(Hash)]
struct Session(u32);

#[resilience::fallback(last_good = "1m")]
async fn call(session: &Session) -> Result<u32, resilience::Error> {
    Ok(session.0)
}

fn main() {}
