//! `transaction` on PostgreSQL, beside the same claim, insert and record written by hand.

use anyhow::ensure;
use resilience::idempotent;
use sqlx::{PgConnection, PgPool, query, query_scalar};

use super::by_hand::{Record, TABLE};
use super::database::Distance::{Loopback, OneMillisecond};
use super::database::Server;
use super::{clients, compare};
use crate::Run;
use crate::keys::{CENTS, Expect, Keys, Receipt};

pub(super) const CLIENTS: u32 = 8;
pub(super) const INSERT_ORDER: &str = "INSERT INTO orders VALUES ($1, $2)";
pub(super) const ORDERS: &str = "CREATE TABLE orders (id bigint PRIMARY KEY, cents bigint NOT NULL)";

async fn insert_order(connection: &mut PgConnection, order: u64, cents: u64) -> anyhow::Result<Receipt> {
    let insert = query(INSERT_ORDER).bind(order.cast_signed()).bind(cents.cast_signed());
    insert.execute(connection).await?;
    Ok(Receipt::issue(order, cents, Expect::FirstCall))
}

#[idempotent(name = "place", key = order, scope = (), transaction(tx = pool))]
async fn place(pool: &PgPool, order: u64, cents: u64) -> anyhow::Result<Receipt> {
    insert_order(tx, order, cents).await
}

async fn place_by_hand(pool: PgPool, order: u64, cents: u64) -> anyhow::Result<Receipt> {
    let record = Record::of("place", order, cents)?;
    let mut tx = pool.begin().await?;
    if !record.claim(&mut *tx).await? {
        return record.replay(&mut *tx).await;
    }
    let receipt = insert_order(&mut tx, order, cents).await?;
    record.finish(&mut *tx, &receipt).await?;
    tx.commit().await?;
    Ok(receipt)
}

pub(super) fn measure(run: &mut Run, server: &Server) -> anyhow::Result<()> {
    for (distance, calls, least) in [(Loopback, 2000, 1.0), (OneMillisecond, 640, 1.3)] {
        server.with_database(distance, &[TABLE, ORDERS], |database| {
            let (keys, runtime) = (Keys::default(), database.runtime);
            let (our_pool, their_pool) = (database.pool.clone(), database.pool.clone());
            let ours = move |order| {
                let pool = our_pool.clone();
                async move { place(&pool, order, CENTS).await }
            };
            let by_hand = move |order| place_by_hand(their_pool.clone(), order, CENTS);
            let contenders = [
                clients("resilience", runtime, &keys, CLIENTS, ours),
                clients("by hand", runtime, &keys, CLIENTS, by_hand),
            ];
            compare(
                run,
                &format!("PostgreSQL transaction, 8 clients{}", distance.label()),
                calls,
                contenders,
                Some(least),
            );

            let orders: i64 =
                runtime.block_on(query_scalar("SELECT count(*) FROM orders").fetch_one(&database.pool))?;
            let next_key = keys.take(1, Expect::FirstCall).next();
            ensure!(next_key == Some(orders.cast_unsigned()), "not every call committed one order");
            Ok(())
        })?;
    }
    Ok(())
}
