//! `PostgresStore`. A request that was sent runs to its end on the stores' thread, whether or not its caller stays.

mod batch;
#[cfg(feature = "postgres")]
mod connect;
mod setup;
mod writer;

use std::any::Any;
use std::sync::Arc;

use self::setup::Setup;
use self::writer::Writer;
use super::pools::Pools;
use super::table::{Owner, Table, run_on};
use crate::backend::key_store::{Entry, KeyStore, RecordId, StoreError, Swap, Version, Write};
use crate::backend::scheduler::Batcher;
use crate::backend::sql::{Driver, Pool, PoolOf, PostgresPool};

/// Keeps records in PostgreSQL, for any number of processes and machines. Clones share their connections.
///
/// Writes that arrive together share one statement and one commit, and none is acknowledged before that.
///
/// For TLS with [`connect`](Self::connect), turn on one of sqlx's `tls-*` features in the application.
///
/// ```no_run
/// # #[cfg(feature = "postgres")]
/// # async fn start() -> Result<(), Box<dyn std::error::Error>> {
/// let store = resilience::store::PostgresStore::connect("postgres://localhost/shop").await?;
/// resilience::Registry::builder().key_store(store).install()?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct PostgresStore {
    /// The driver's handle to the pool that the store lends.
    #[cfg_attr(not(feature = "postgres"), expect(dead_code, reason = "it still keeps the pool alive"))]
    pool: Arc<dyn Any + Send + Sync>,
    table: Table,
}

impl PostgresStore {
    /// The SQL that makes the tables, for teams that migrate by hand.
    pub const SCHEMA: &str = concat!(
        include_str!("../../../../sql/postgres-records.sql"),
        "\n",
        include_str!("../../../../sql/postgres-batch.sql")
    );

    /// Connects, and makes the tables if they are missing. The store opens up to ten connections, and so does
    /// the [pool](Self::pool) that it lends.
    ///
    /// # Errors
    /// If the server cannot be reached, or the tables cannot be made or are from a later release.
    ///
    /// # Cancellation
    /// The tables are made whole or not at all.
    #[cfg(feature = "postgres")]
    pub async fn connect(url: &str) -> Result<Self, StoreError> {
        Self::new(Arc::new(connect::open_pool(url).await?), Owner::Store).await
    }

    /// Uses the database of the application's pool, and makes the tables if they are missing. With sqlx or sea-orm, the
    /// store opens up to ten connections of its own, set up as the pool's are, and uses the pool's if the server allows
    /// no more. Other pools cannot be copied, so give the store one that no query of the application's can fill.
    ///
    /// Expired records are purged until the pool is closed, even if this store is dropped.
    ///
    /// # Errors
    /// As [`connect`](Self::connect).
    ///
    /// # Cancellation
    /// As [`connect`](Self::connect).
    pub async fn from_pool<D: Driver>(pool: impl PoolOf<D> + PostgresPool<D>) -> Result<Self, StoreError> {
        Self::new(Arc::new(pool.handle()), Owner::Application).await
    }

    async fn new(pool: Arc<impl Pool>, owner: Owner) -> Result<Self, StoreError> {
        let lent = Arc::clone(&pool) as Arc<dyn Pool>;
        let pools = Pools::beside(&lent, true)?;
        let setup = match pools.own.clone().filter(|_| owner == Owner::Store) {
            // A socket that this runtime left in the lent pool would be dead if the runtime ended.
            Some(own) => run_on(&pools.runtime, async move { Setup::of(&*own, Self::SCHEMA).await }).await?,
            None => Setup::of(&*lent, Self::SCHEMA).await?,
        };
        let (writer, limits) = Writer::new(Arc::clone(&pools), setup);
        Ok(Self { pool, table: Table::open(lent, owner, pools, writer, limits) })
    }

    /// The pool, for `transaction(tx = ..)` and the application's own queries. The store does not wait for it.
    ///
    /// # Panics
    /// If the store was made from another library's pool.
    #[must_use]
    #[cfg(feature = "postgres")]
    pub fn pool(&self) -> &sqlx::PgPool {
        self.pool.downcast_ref().expect("the store was made from a pool of sqlx's")
    }

    /// Deletes the expired records now, and tells how many. A background task does so about every minute.
    ///
    /// # Errors
    /// If the database fails.
    ///
    /// # Cancellation
    /// The batches that were deleted stay deleted.
    pub async fn purge(&self) -> Result<u64, StoreError> {
        self.table.purge().await
    }
}

impl KeyStore for PostgresStore {
    async fn get(&self, id: RecordId) -> Result<Option<Entry>, StoreError> {
        self.table.get(id).await
    }

    async fn swap(&self, id: RecordId, expected: Option<Version>, write: Write<'_>) -> Result<Swap, StoreError> {
        self.table.swap(id, expected, write).await
    }

    async fn list(&self, after: Option<RecordId>, limit: usize) -> Result<Vec<(RecordId, Entry)>, StoreError> {
        self.table.list(after, limit).await
    }

    fn batcher(&self) -> Option<&Arc<Batcher>> {
        self.table.batcher()
    }
}
