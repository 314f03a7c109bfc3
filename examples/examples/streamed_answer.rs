//! An answer that comes word by word keeps its permit, and a stall ends it with an error.

use std::pin::pin;
use std::time::Duration;

use futures_util::{Stream, StreamExt, stream};
use resilience::{Error, bulkhead, circuit_breaker, timeout};

#[timeout("2s", idle = "300ms")]
#[circuit_breaker]
#[bulkhead(limit = 1)]
async fn answer() -> Result<impl Stream<Item = Result<&'static str, Error>>, Error> {
    let words = stream::iter(["Your", "order", "is", "on"]).then(|word| async move {
        tokio::time::sleep(Duration::from_millis(100)).await;
        Ok(word)
    });
    Ok(words.chain(stream::pending())) // and then the server stalls
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let mut words = pin!(answer().await?);
    if let Err(refusal) = answer().await {
        println!("a second stream: {refusal}");
    }
    while let Some(word) = words.next().await {
        match word {
            Ok(word) => println!("{word}"),
            Err(error) => println!("cut short: {error}"),
        }
    }
    println!("the permit is back: {}", answer().await.is_ok());
    Ok(())
}
