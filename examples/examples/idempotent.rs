//! `#[idempotent]` runs a body once for each key, and gives duplicates the recorded outcome.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use resilience::store::MemoryStore;
use resilience::{Registry, idempotent};
use tokio::time::sleep;

#[derive(Default)]
struct Till {
    receipts: AtomicU32,
}

impl Till {
    // `refuse`: a charge that is cut off midway is never sent again. `effects = steps`: other errors free the key.
    #[idempotent(name = "charge", key = key, scope = customer, skip(self), on_unknown = refuse,
                 operation = op, effects = steps)]
    async fn charge(&self, customer: u32, key: &str, cents: u32) -> anyhow::Result<u32> {
        anyhow::ensure!(cents > 0, "there is nothing to charge");
        let charge = async {
            println!("  charging customer {customer} {cents} cents");
            sleep(Duration::from_millis(50)).await;
            Ok(self.receipts.fetch_add(1, Ordering::Relaxed) + 1)
        };
        op.step("charge", charge).await
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    // Memory forgets the keys at a restart, so a real service takes a durable store.
    Registry::builder().key_store(MemoryStore::new()).install()?;
    let till = Till::default();

    println!("Two calls at once with one key make one charge:");
    let (first, second) = tokio::try_join!(till.charge(1, "lunch", 1150), till.charge(1, "lunch", 1150))?;
    println!("  receipts {first} and {second}");

    println!("A later duplicate gets the same receipt:");
    println!("  receipt {}", till.charge(1, "lunch", 1150).await?);

    println!("The same key with another amount is refused:");
    if let Err(error) = till.charge(1, "lunch", 9900).await {
        println!("  {error}");
    }

    println!("An invalid request leaves its key free:");
    if let Err(error) = till.charge(1, "coffee", 0).await {
        println!("  {error}");
    }
    println!("  receipt {}", till.charge(1, "coffee", 320).await?);

    println!("Another customer's keys are their own:");
    println!("  receipt {}", till.charge(2, "lunch", 1400).await?);
    Ok(())
}
