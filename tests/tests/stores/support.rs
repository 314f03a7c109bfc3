//! One face for both SQL databases, and plain writes to any store.

use std::time::Duration;

use resilience::store::{Dialect, KeyStore, PostgresStore, RecordId, SqliteStore, StoreError, Swap, Version, Write};
use resilience_tests::servers::fresh_postgres;
use resilience_tests::{ms, secs};
use sqlx::{AssertSqlSafe, Executor, Pool, Postgres, Sqlite, query_scalar};
use tempfile::TempDir;
use tokio::time::{sleep, timeout};

/// Makes a test for each database of each generic function.
macro_rules! on_both_databases {
    ($($test:ident),* $(,)?) => {
        mod sqlite {$(
            #[tokio::test]
            async fn $test() {
                super::$test::<sqlx::Sqlite>().await;
            }
        )*}
        mod postgres {$(
            #[tokio::test]
            #[ignore = "needs scripts/with-servers"]
            async fn $test() {
                super::$test::<sqlx::Postgres>().await;
            }
        )*}
    };
}

/// An empty database.
pub(crate) struct Place {
    pub(crate) address: String,
    _folder: Option<TempDir>,
}

pub(crate) trait Backend: Dialect {
    type Store: KeyStore;
    const SCHEMA: &str;
    async fn place() -> Place;
    async fn open(address: &str) -> Result<Self::Store, StoreError>;
    async fn on_pool(pool: &Pool<Self>) -> Result<Self::Store, StoreError>;
    fn lent(store: &Self::Store) -> &Pool<Self>;
    async fn purge_now(store: &Self::Store) -> u64;
    async fn execute(pool: &Pool<Self>, sql: &str);
    async fn number(pool: &Pool<Self>, sql: &'static str) -> sqlx::Result<i64>;

    /// With sqlx's defaults, so ten connections.
    async fn pool(place: &Place) -> Pool<Self> {
        Pool::connect(&place.address).await.unwrap()
    }
}

macro_rules! backend {
    ($database:ty, $store:ty, $open:ident, $place:expr) => {
        impl Backend for $database {
            type Store = $store;
            const SCHEMA: &str = <$store>::SCHEMA;

            async fn place() -> Place {
                $place
            }

            async fn open(address: &str) -> Result<$store, StoreError> {
                <$store>::$open(address).await
            }

            async fn on_pool(pool: &Pool<Self>) -> Result<$store, StoreError> {
                <$store>::from_pool(pool.clone()).await
            }

            fn lent(store: &$store) -> &Pool<Self> {
                store.pool()
            }

            async fn purge_now(store: &$store) -> u64 {
                store.purge().await.unwrap()
            }

            async fn execute(pool: &Pool<Self>, sql: &str) {
                pool.execute(AssertSqlSafe(sql)).await.unwrap();
            }

            async fn number(pool: &Pool<Self>, sql: &'static str) -> sqlx::Result<i64> {
                query_scalar(sql).fetch_one(pool).await
            }
        }
    };
}

backend!(Postgres, PostgresStore, connect, Place { address: fresh_postgres().await, _folder: None });
backend!(Sqlite, SqliteStore, open, {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("keys.db");
    std::fs::write(&path, "").unwrap();
    Place { address: path.to_str().unwrap().to_owned(), _folder: Some(folder) }
});

pub(crate) const HOUR: Duration = secs(3600);

pub(crate) fn id(number: u32) -> RecordId {
    let mut id = [0; 32];
    id[..4].copy_from_slice(&number.to_be_bytes());
    RecordId(id)
}

/// Writes a new, listed entry.
pub(crate) async fn put(store: &impl KeyStore, number: u32, keep: Duration) -> Result<(), StoreError> {
    let write = Write { version: Version::fresh(), value: b"value", keep, listed: true };
    store.swap(id(number), None, write).await.map(|swap| assert!(matches!(swap, Swap::Written { .. }), "{swap:?}"))
}

pub(crate) async fn has(store: &impl KeyStore, number: u32) -> bool {
    store.get(id(number)).await.unwrap().is_some()
}

pub(crate) async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !holds().await {
            sleep(ms(20)).await;
        }
    };
    timeout(secs(60), wait).await.unwrap_or_else(|_| panic!("never happened: {what}"));
}

/// The error's message, which must have all of `parts`.
#[track_caller]
pub(crate) fn refusal<T>(result: Result<T, StoreError>, parts: &[&str]) -> String {
    let Err(error) = result else { panic!("expected a refusal with {parts:?}") };
    assert!(parts.iter().all(|part| error.to_string().contains(part)), "not all of {parts:?} are in: {error}");
    format!("{error} {error:?}")
}
