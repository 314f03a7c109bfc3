struct Menu;

#[resilience::cache(ttl = "1m")]
async fn menu() -> Result<Menu, resilience::Error> {
    Ok(Menu)
}

fn main() {}
