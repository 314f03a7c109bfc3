//! An empty PostgreSQL database for one race.

use anyhow::ensure;
use resilience::Registry;
use resilience::store::PostgresStore;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, PgConnection, PgPool, query_scalar, raw_sql};
use tokio::runtime::Runtime;

use super::{STORE, delay};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Distance {
    Loopback,
    OneMillisecond,
}

impl Distance {
    pub(super) fn label(self) -> &'static str {
        if self == Self::Loopback { "" } else { ", 1 ms added" }
    }
}

pub(super) struct Server {
    pub(super) runtime: Runtime,
    near: PgConnectOptions,
    far: PgConnectOptions,
}

pub(super) struct Database<'a> {
    pub(super) runtime: &'a Runtime,
    pub(super) url: String,
    /// Ten connections, with no ping before each use, which would slow what is written by hand the most.
    pub(super) pool: PgPool,
    pub(super) store: PostgresStore,
    /// It has the store.
    pub(super) registry: Registry,
}

impl Server {
    pub(super) fn at(url: &str) -> anyhow::Result<Self> {
        let (runtime, near): (_, PgConnectOptions) = (Runtime::new()?, url.parse()?);
        let synced =
            query_scalar("SELECT current_setting('fsync') = 'on' AND current_setting('synchronous_commit') <> 'off'");
        let synced: bool = runtime.block_on(async { synced.fetch_one(&mut near.connect().await?).await })?;
        ensure!(synced, "PostgreSQL does not sync every commit");
        let proxy = delay::before(near.get_host(), near.get_port())?;
        Ok(Self { runtime, far: near.clone().host(&proxy.ip().to_string()).port(proxy.port()), near })
    }

    /// `tables` makes those of the race itself. The database is dropped afterwards.
    pub(super) fn with_database(
        &self,
        distance: Distance,
        tables: &[&'static str],
        race: impl FnOnce(&Database<'_>) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let (runtime, name) = (&self.runtime, format!("resilience_bench_{}", resilience::Uuid::new_v4().simple()));
        let mut admin = runtime.block_on(PgConnection::connect_with(&self.near))?;
        runtime.block_on(raw_sql(AssertSqlSafe(format!("CREATE DATABASE {name}"))).execute(&mut admin))?;
        let address = if distance == Distance::Loopback { &self.near } else { &self.far }.clone().database(&name);
        let outcome = runtime.block_on(self.open(address, tables)).and_then(|database| {
            let outcome = race(&database);
            runtime.block_on(database.pool.close());
            outcome
        });
        runtime.block_on(raw_sql(AssertSqlSafe(format!("DROP DATABASE {name} (FORCE)"))).execute(&mut admin))?;
        outcome
    }

    async fn open(&self, address: PgConnectOptions, tables: &[&'static str]) -> anyhow::Result<Database<'_>> {
        let url = address.to_url_lossy().to_string();
        let pool = PgPoolOptions::new().test_before_acquire(false).connect_with(address).await?;
        for table in tables {
            raw_sql(*table).execute(&pool).await?;
        }
        let store = PostgresStore::from_pool(pool.clone()).await?;
        let registry = Registry::builder().allow_missing_stores().named_key_store(STORE, store.clone()).build()?;
        Ok(Database { runtime: &self.runtime, url, pool, store, registry })
    }
}
