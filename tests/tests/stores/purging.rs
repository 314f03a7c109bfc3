//! Expired rows leave the SQL stores' tables.

use futures_util::{StreamExt, stream};
use resilience_tests::ms;
use sqlx::{Pool, Sqlite};

use crate::support::{Backend, HOUR, eventually, has, put};

on_both_databases!(
    a_purge_deletes_every_expired_row_and_no_other,
    the_applications_pool_is_purged_in_the_background_after_the_store_is_dropped,
    a_lent_pool_is_purged_in_the_background_after_the_store_is_dropped,
    a_store_works_and_purges_after_the_runtime_that_opened_it_has_ended,
);

const LIVE: u32 = u32::MAX;

/// One live row, and `expired` others.
async fn fill<DB: Backend>(pool: &Pool<DB>, expired: u32) -> DB::Store {
    let store = DB::on_pool(pool).await.unwrap();
    let writes = stream::iter(0..expired).map(|number| put(&store, number, ms(1)));
    writes.buffer_unordered(64).for_each(async |written| written.unwrap()).await;
    put(&store, LIVE, HOUR).await.unwrap();
    put(&store, expired, ms(1)).await.unwrap();
    eventually("the latest row expires", async || !has(&store, expired).await).await;
    store
}

async fn rows<DB: Backend>(pool: &Pool<DB>) -> i64 {
    DB::number(pool, "SELECT count(*) FROM resilience_records").await.unwrap()
}

async fn a_purge_deletes_every_expired_row_and_no_other<DB: Backend>() {
    let place = DB::place().await;
    let pool = DB::pool(&place).await;
    let store = fill(&pool, 1100).await;
    DB::purge_now(&store).await;
    assert_eq!((rows(&pool).await, has(&store, LIVE).await), (1, true));
    assert_eq!(DB::purge_now(&store).await, 0);
}

async fn the_applications_pool_is_purged_in_the_background_after_the_store_is_dropped<DB: Backend>() {
    let place = DB::place().await;
    let pool = DB::pool(&place).await;
    drop(fill(&pool, 3).await);
    eventually("only the live row is left", async || rows(&pool).await == 1).await;
}

async fn a_lent_pool_is_purged_in_the_background_after_the_store_is_dropped<DB: Backend>() {
    let place = DB::place().await;
    let store = DB::open(&place.address).await.unwrap();
    put(&store, 1, ms(1)).await.unwrap();
    let pool = DB::lent(&store).clone();
    drop(store);
    eventually("the row is gone", async || rows(&pool).await == 0).await;
}

async fn a_store_works_and_purges_after_the_runtime_that_opened_it_has_ended<DB: Backend>() {
    let place = DB::place().await;
    let address = place.address.clone();
    let open = move || tokio::runtime::Runtime::new().unwrap().block_on(DB::open(&address)).unwrap();
    let store = tokio::task::spawn_blocking(open).await.unwrap();
    put(&store, 1, ms(1)).await.unwrap();
    put(&store, LIVE, HOUR).await.unwrap();
    eventually("only the live row is left", async || rows(DB::lent(&store)).await == 1).await;
}

#[tokio::test]
async fn a_purge_commits_a_thousand_rows_at_a_time() {
    let place = Sqlite::place().await;
    let pool = Sqlite::pool(&place).await;
    let prepare = "WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 2500)
        INSERT INTO resilience_records SELECT randomblob(32), randomblob(16), x'', 0, 0, n FROM numbers;
        CREATE TRIGGER stop BEFORE DELETE ON resilience_records WHEN old.expires_at = 2400
        BEGIN SELECT raise(ABORT, 'stopped'); END";
    Sqlite::execute(&pool, Sqlite::SCHEMA).await;
    Sqlite::execute(&pool, prepare).await;
    let store = Sqlite::on_pool(&pool).await.unwrap();
    store.purge().await.unwrap_err();
    assert_eq!(rows(&pool).await, 500);
}
