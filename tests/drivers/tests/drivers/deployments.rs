//! PostgreSQL behind `PgBouncer` and at another isolation level, and pools that we must refuse.

use diesel_async::AsyncConnection;
use futures_util::future::join_all;
use resilience::outbox::Outbox;
use resilience::store::PostgresStore;
use sqlx::{Connection, Executor, PgConnection};

use crate::app::{self, Act, USUAL};
use crate::database::{Database, SERVER, on_each_driver, until, variable};
use crate::libraries::{AppPool, DieselDeadpool};

/// Two applications, each with a pool of its own, call the same keys at once.
async fn race_duplicates(db: &Database, url: &str) {
    let apps = [app::open(db.driver, url, 3).await, app::open(db.driver, url, 3).await];
    join_all(apps.iter().cycle().zip(0..6).map(async |(app, caller)| {
        for number in 0..10 {
            let key = format!("{} {number}", caller / 2);
            db.assert_once(&key, app.debit(&key, USUAL).await.unwrap()).await;
        }
    }))
    .await;
    apps[0].debit("failed", &[Act::Debit, Act::Fail]).await.unwrap_err();
    db.assert_once("step", apps[0].debit_in_step("step", false).await.unwrap()).await;
    assert_eq!(apps[1].drain().await.unwrap().len(), 31);
    db.assert_nothing("failed").await;
    db.assert_no_transaction().await;
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn the_store_transactions_and_the_outbox_work_through_pgbouncer() {
    on_each_driver(async |db| {
        race_duplicates(db, &format!("{}/{}", variable("RESILIENCE_TEST_PGBOUNCER"), db.name)).await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn a_duplicate_whose_snapshot_is_stale_begins_again_and_replays() {
    on_each_driver(async |db| {
        db.set_default("default_transaction_isolation = 'repeatable read'").await;
        race_duplicates(db, &db.url).await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn tokio_postgres_sends_its_commit_before_the_outcome_is_answered() {
    let _server = SERVER.read().await;
    let db = Database::new("tokio-postgres").await;
    let (app, proxy) = db.app_behind_proxy(1).await;
    db.run(
        "CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NEW; END';
        CREATE TRIGGER hold BEFORE UPDATE ON resilience_records FOR EACH ROW EXECUTE FUNCTION hold()",
    )
    .await;
    let mut holder = PgConnection::connect(&db.url).await.unwrap();
    holder.execute("SELECT pg_advisory_lock(1)").await.unwrap();
    proxy.sent.lock().clear();
    let release = async {
        until(async || proxy.sent.lock().ends_with(b"COMMIT\0")).await;
        db.assert_nothing("key").await;
        holder.close().await.unwrap();
    };
    db.assert_once("key", tokio::join!(app.debit("key", USUAL), release).0.unwrap()).await;
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn a_diesel_test_transaction_is_refused_and_not_committed() {
    let _server = SERVER.read().await;
    let pool = DieselDeadpool::open(&Database::new("diesel-deadpool").await.url, 1).await;
    pool.get().await.unwrap().begin_test_transaction().await.unwrap();
    let error = Outbox::from_pool(pool).await.unwrap_err().to_string();
    assert!(error.contains("begin_test_transaction"), "{error}");
}

#[tokio::test]
async fn sea_orm_on_another_database_is_an_error_that_says_so() {
    let db = sea_orm::DatabaseConnection::default();
    for error in [PostgresStore::from_pool(db.clone()).await.unwrap_err(), Outbox::from_pool(db).await.unwrap_err()] {
        assert!(error.to_string().contains("is not on PostgreSQL"), "{error}");
    }
}
