use resilience::{Error, idempotent};

struct MySqlPool;

#[idempotent(name = "debit", key = key, scope = (), transaction(tx = pool))]
async fn debit(pool: &MySqlPool, key: &str) -> Result<(), Error> {
    let _ = tx;
    Ok(())
}

fn main() {}
