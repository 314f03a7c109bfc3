//! An empty database for one driver, and what a test sees of it from outside.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use sqlx::postgres::PgPoolOptions;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, PgPool, query_as, query_scalar};
use tokio::sync::RwLock;
use tokio::time::{sleep, timeout};

use crate::app::{self, App, DRIVERS};
use crate::proxy::Proxy;

/// The test that restarts the server holds this alone.
pub(crate) static SERVER: RwLock<()> = RwLock::const_new(());

/// It only turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(90);

pub(crate) fn variable(name: &str) -> String {
    let value = std::env::var(name).unwrap_or_default();
    assert!(!value.is_empty(), "{name} is not set: run scripts/install-pgbouncer, and this under scripts/with-servers");
    value
}

pub(crate) struct Database {
    pub(crate) driver: &'static str,
    pub(crate) name: String,
    pub(crate) url: String,
    pub(crate) admin: PgPool,
}

impl Database {
    pub(crate) async fn new(driver: &'static str) -> Self {
        let (server, name) = (variable("RESILIENCE_TEST_POSTGRES"), format!("test_{}", fastrand::u64(..)));
        let mut creator = PgConnection::connect(&server).await.unwrap();
        creator.execute(AssertSqlSafe(format!("CREATE DATABASE {name}"))).await.unwrap();
        let url = format!("{}/{name}", server.rsplit_once('/').unwrap().0);
        let admin = PgPoolOptions::new().max_connections(1).connect(&url).await.unwrap();
        // No constraint, so that a double write shows.
        admin.execute("CREATE TABLE debits (key text, value bigint)").await.unwrap();
        Self { driver, name, url, admin }
    }

    pub(crate) async fn app(&self, size: u32) -> Box<dyn App> {
        app::open(self.driver, &self.url, size).await
    }

    pub(crate) async fn app_behind_proxy(&self, size: u32) -> (Box<dyn App>, Proxy) {
        let proxy = Proxy::to(&self.admin.connect_options()).await;
        let url = format!("postgres://postgres@127.0.0.1:{}/{}", proxy.options.get_port(), self.name);
        (app::open(self.driver, &url, size).await, proxy)
    }

    pub(crate) async fn run(&self, sql: &str) {
        self.admin.execute(AssertSqlSafe(sql)).await.unwrap();
    }

    /// For the connections that are opened from now on.
    pub(crate) async fn set_default(&self, setting: &str) {
        self.run(&format!("ALTER DATABASE {} SET {setting}", self.name)).await;
    }

    /// The values that were committed for a key, and how many messages.
    pub(crate) async fn written(&self, key: &str) -> (Vec<i64>, i64) {
        let both = "SELECT ARRAY(SELECT value FROM debits WHERE key = $1),
            (SELECT count(*) FROM resilience_outbox WHERE topic = $1)";
        query_as(both).bind(key).fetch_one(&self.admin).await.unwrap()
    }

    pub(crate) async fn assert_nothing(&self, key: &str) {
        assert_eq!(self.written(key).await, (vec![], 0), "{key}");
    }

    /// That one call's writes stand, and that this call has returned `value`.
    pub(crate) async fn assert_once(&self, key: &str, value: i64) {
        assert_eq!(self.written(key).await, (vec![value], 1), "{key}");
    }

    /// Waits until no connection is inside a transaction. One that went back to its pool in one would stay so.
    pub(crate) async fn assert_no_transaction(&self) {
        let open = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()
            AND backend_type = 'client backend' AND pid <> pg_backend_pid() AND state <> 'idle'";
        until(async || query_scalar::<_, i64>(open).fetch_one(&self.admin).await.unwrap() == 0).await;
    }
}

pub(crate) async fn until(mut holds: impl AsyncFnMut() -> bool) {
    let waiting = async {
        while !holds().await {
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(PATIENCE, waiting).await.expect("the condition never held");
}

pub(crate) async fn on_each_driver(test: impl AsyncFn(&Database)) {
    let (_server, test) = (SERVER.read().await, &test);
    let run = |driver| AssertUnwindSafe(async move { test(&Database::new(driver).await).await }).catch_unwind();
    let outcomes = join_all(DRIVERS.map(run)).await;
    let failed: Vec<_> = DRIVERS.iter().zip(outcomes).filter(|(_, it)| it.is_err()).map(|(name, _)| name).collect();
    assert!(failed.is_empty(), "it failed on {failed:?}");
}
