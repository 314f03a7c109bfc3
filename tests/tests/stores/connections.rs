//! A store gets over connections that close or go silent.

use resilience::store::{KeyStore, PostgresStore, RedisStore};
use resilience::{Error, Registry, idempotent, timeout};
use resilience_tests::cutting_proxy::{Cut, Proxy};
use resilience_tests::servers::{fresh_postgres, fresh_redis};
use sqlx::PgPool;
use sqlx::postgres::PgPoolOptions;

use crate::support::{HOUR, eventually, has, id, put};

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn redis_sends_a_write_again_when_its_reply_is_lost_and_finds_it_done() {
    let mut url = fresh_redis().await;
    let proxy = Proxy::before(&mut url, Cut::Close).await;
    let store = RedisStore::connect(&url).await.unwrap();
    put(&store, 1, HOUR).await.unwrap();
    proxy.cut();
    put(&store, 2, HOUR).await.unwrap();
    assert!(has(&store, 2).await);
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn redis_replaces_a_silent_connection_after_one_failure() {
    let mut url = fresh_redis().await;
    let proxy = Proxy::before(&mut url, Cut::Silence).await;
    let store = RedisStore::connect(&url).await.unwrap();
    proxy.cut();
    store.get(id(1)).await.unwrap_err();
    put(&store, 1, HOUR).await.unwrap();
}

/// A pool whose one connection the proxy can silence.
async fn pool_of_one() -> (Proxy, PostgresStore) {
    let mut url = fresh_postgres().await;
    let proxy = Proxy::before(&mut url, Cut::Silence).await;
    let pool = PgPoolOptions::new().max_connections(1).test_before_acquire(false).connect(&url).await.unwrap();
    (proxy, PostgresStore::from_pool(pool).await.unwrap())
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn postgres_frees_a_connection_that_goes_silent_on_its_way_back_to_the_pool() {
    let (proxy, store) = pool_of_one().await;
    put(&store, 1, HOUR).await.unwrap();
    proxy.cut();
    eventually("the store serves again", async || store.get(id(1)).await.is_ok()).await;
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn postgres_follows_the_pools_new_address_and_its_closing() {
    let (mut url, other) = (fresh_postgres().await, fresh_postgres().await);
    put(&PostgresStore::connect(&other).await.unwrap(), 2, HOUR).await.unwrap();
    let proxy = Proxy::before(&mut url, Cut::Close).await;
    let store = PostgresStore::from_pool(PgPool::connect(&url).await.unwrap()).await.unwrap();
    assert!(!has(&store, 2).await);
    store.pool().set_connect_options(other.parse().unwrap());
    proxy.cut();
    assert!(has(&store, 2).await);
    store.pool().close().await;
    assert!(!put(&store, 3, HOUR).await.unwrap_err().may_have_written());
}

#[idempotent(name = "silenced", key = 1, scope = (), skip(proxy), transaction(_tx = pool))]
#[timeout("2s")]
async fn silenced(pool: &PgPool, proxy: Option<&Proxy>) -> Result<(), Error> {
    proxy.inspect(|proxy| proxy.cut());
    Ok(())
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn postgres_frees_a_connection_that_goes_silent_in_a_transaction() {
    let ((proxy, store), _registry) = (pool_of_one().await, Registry::builder().build().unwrap().enter());
    silenced(store.pool(), Some(&proxy)).await.unwrap_err();
    eventually("the pool serves again", async || silenced(store.pool(), None).await.is_ok()).await;
}
