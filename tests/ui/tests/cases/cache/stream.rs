use std::pin::Pin;

use futures_core::Stream;

#[resilience::cache(ttl = "1m")]
async fn dishes() -> Result<Pin<Box<dyn Stream<Item = u32>>>, resilience::Error> {
    todo!()
}

fn main() {}
