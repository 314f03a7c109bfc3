struct Client;

#[resilience::cache(ttl = "1m")]
async fn menu(client: &Client, id: u32) -> Result<u32, resilience::Error> {
    let _ = client;
    Ok(id)
}

fn main() {}
