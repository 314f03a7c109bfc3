//! `transaction` on the drivers other than sqlx, beside the same statements sent one by one by hand. Both sides share one
//! pool, and use prepared statements.

use anyhow::ensure;
use diesel::{ExpressionMethods, QueryDsl};
use diesel_async::pooled_connection::{AsyncDieselConnectionManager, deadpool};
use diesel_async::{AsyncConnection, AsyncPgConnection, RunQueryDsl};
use resilience::idempotent;
use sea_orm::{ConnectionTrait, DatabaseConnection, DatabaseTransaction, DbBackend, Statement, TransactionTrait};
use sqlx::query_scalar;

use super::by_hand::{CLAIM, FINISH, Record, TABLE};
use super::database::Distance::OneMillisecond;
use super::database::{Database, Server};
use super::transaction::{CLIENTS, INSERT_ORDER, ORDERS};
use super::{clients, compare};
use crate::Run;
use crate::keys::{CENTS, Expect, Keys, Receipt};

const POOL_SIZE: usize = 10;

/// Every key is new, so a claim that finds one taken is an error.
const TAKEN: &str = "the key is taken";

fn race<P: Clone + Send + 'static, Ours, ByHand>(
    run: &mut Run,
    server: &Server,
    (driver, least): (&str, f64),
    open: impl FnOnce(&Database<'_>) -> anyhow::Result<P>,
    ours: fn(P, u64) -> Ours,
    by_hand: fn(P, u64) -> ByHand,
) -> anyhow::Result<()>
where
    Ours: Future<Output = anyhow::Result<Receipt>> + Send + 'static,
    ByHand: Future<Output = anyhow::Result<Receipt>> + Send + 'static,
{
    server.with_database(OneMillisecond, &[TABLE, ORDERS], |database| {
        let (keys, runtime, our_pool) = (Keys::default(), database.runtime, open(database)?);
        let their_pool = our_pool.clone();
        let contenders = [
            clients("resilience", runtime, &keys, CLIENTS, move |order| ours(our_pool.clone(), order)),
            clients("by hand", runtime, &keys, CLIENTS, move |order| by_hand(their_pool.clone(), order)),
        ];
        compare(
            run,
            &format!("{driver} transaction, 8 clients{}", OneMillisecond.label()),
            640,
            contenders,
            Some(least),
        );
        let orders: i64 = runtime.block_on(query_scalar("SELECT count(*) FROM orders").fetch_one(&database.pool))?;
        ensure!(
            keys.take(1, Expect::FirstCall).next() == Some(orders.cast_unsigned()),
            "not every call committed one order"
        );
        Ok(())
    })
}

/// Without sqlx's own parameters, which tokio-postgres refuses.
fn plain_url<'a>(database: &'a Database<'_>) -> &'a str {
    database.url.split('?').next().unwrap_or_default()
}

fn receipt(order: u64) -> Receipt {
    Receipt::issue(order, CENTS, Expect::FirstCall)
}

pub(super) fn tokio_postgres(run: &mut Run, server: &Server) -> anyhow::Result<()> {
    use deadpool_postgres::{GenericClient, Manager, Pool};

    async fn insert_order(on: &impl GenericClient, order: u64) -> anyhow::Result<Receipt> {
        on.execute(&on.prepare_cached(INSERT_ORDER).await?, &[&order.cast_signed(), &CENTS.cast_signed()]).await?;
        Ok(receipt(order))
    }

    #[idempotent(name = "place on tokio-postgres", key = order, scope = (), transaction(tx = pool))]
    async fn place(pool: Pool, order: u64) -> anyhow::Result<Receipt> {
        insert_order(tx.client(), order).await
    }

    async fn place_by_hand(pool: Pool, order: u64) -> anyhow::Result<Receipt> {
        let (Record { id, fingerprint }, mut client) = (Record::of("place", order, CENTS)?, pool.get().await?);
        let tx = client.transaction().await?;
        ensure!(tx.execute(&tx.prepare_cached(CLAIM).await?, &[&&id[..], &&fingerprint[..]]).await? == 1, TAKEN);
        let receipt = insert_order(&tx, order).await?;
        tx.execute(&tx.prepare_cached(FINISH).await?, &[&&id[..], &rmp_serde::to_vec_named(&receipt)?]).await?;
        tx.commit().await?;
        Ok(receipt)
    }

    let open = |database: &Database<'_>| {
        let manager = Manager::new(plain_url(database).parse()?, deadpool_postgres::tokio_postgres::NoTls);
        Ok(Pool::builder(manager).max_size(POOL_SIZE).build()?)
    };
    race(run, server, ("tokio-postgres", 1.3), open, place, place_by_hand)
}

diesel::table! {
    orders { id -> BigInt, cents -> BigInt }
}

diesel::table! {
    own_records { id -> Binary, fingerprint -> Binary, outcome -> Nullable<Binary> }
}

pub(super) fn diesel(run: &mut Run, server: &Server) -> anyhow::Result<()> {
    type Pool = deadpool::Pool<AsyncPgConnection>;

    async fn insert_order(on: &mut AsyncPgConnection, order: u64) -> anyhow::Result<Receipt> {
        let row = (orders::id.eq(order.cast_signed()), orders::cents.eq(CENTS.cast_signed()));
        diesel::insert_into(orders::table).values(row).execute(on).await?;
        Ok(receipt(order))
    }

    #[idempotent(name = "place on diesel", key = order, scope = (), transaction(tx = pool))]
    async fn place(pool: Pool, order: u64) -> anyhow::Result<Receipt> {
        insert_order(tx, order).await
    }

    async fn place_by_hand(pool: Pool, order: u64) -> anyhow::Result<Receipt> {
        let (Record { id, fingerprint }, mut connection) = (Record::of("place", order, CENTS)?, pool.get().await?);
        let placed = connection.transaction(async move |tx| {
            let row = (own_records::id.eq(&id[..]), own_records::fingerprint.eq(&fingerprint[..]));
            let claim = diesel::insert_into(own_records::table).values(row).on_conflict_do_nothing();
            ensure!(claim.execute(tx).await? == 1, TAKEN);
            let receipt = insert_order(tx, order).await?;
            let outcome = own_records::outcome.eq(rmp_serde::to_vec_named(&receipt)?);
            diesel::update(own_records::table.find(&id[..])).set(outcome).execute(tx).await?;
            Ok(receipt)
        });
        placed.await
    }

    let open = |database: &Database<'_>| {
        Ok(Pool::builder(AsyncDieselConnectionManager::new(plain_url(database))).max_size(POOL_SIZE).build()?)
    };
    race(run, server, ("diesel-async", 0.9), open, place, place_by_hand)
}

pub(super) fn sea_orm(run: &mut Run, server: &Server) -> anyhow::Result<()> {
    async fn execute(on: &DatabaseTransaction, sql: &str, values: [sea_orm::Value; 2]) -> anyhow::Result<u64> {
        Ok(on.execute_raw(Statement::from_sql_and_values(DbBackend::Postgres, sql, values)).await?.rows_affected())
    }

    async fn insert_order(on: &DatabaseTransaction, order: u64) -> anyhow::Result<Receipt> {
        execute(on, INSERT_ORDER, [order.cast_signed().into(), CENTS.cast_signed().into()]).await?;
        Ok(receipt(order))
    }

    #[idempotent(name = "place on sea-orm", key = order, scope = (), transaction(tx = db))]
    async fn place(db: DatabaseConnection, order: u64) -> anyhow::Result<Receipt> {
        insert_order(tx, order).await
    }

    async fn place_by_hand(db: DatabaseConnection, order: u64) -> anyhow::Result<Receipt> {
        let (Record { id, fingerprint }, tx) = (Record::of("place", order, CENTS)?, db.begin().await?);
        ensure!(execute(&tx, CLAIM, [id.to_vec().into(), fingerprint.to_vec().into()]).await? == 1, TAKEN);
        let receipt = insert_order(&tx, order).await?;
        execute(&tx, FINISH, [id.to_vec().into(), rmp_serde::to_vec_named(&receipt)?.into()]).await?;
        tx.commit().await?;
        Ok(receipt)
    }

    race(run, server, ("sea-orm", 0.9), |database| Ok(database.pool.clone().into()), place, place_by_hand)
}
