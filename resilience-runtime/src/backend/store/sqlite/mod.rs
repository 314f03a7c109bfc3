//! The key store on SQLite. All writes go through one writer, which commits them in groups.

mod writer;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous};
use sqlx::{Sqlite, SqliteConnection, SqlitePool, query_as, query_scalar};
use tokio::time::{Instant, sleep};

use self::writer::{LIMITS, Writer};
use super::table::{PoolOf, Table, run_on};
use crate::backend::key_store::{
    Entry, KeyStore, LOCK_WAIT, RecordId, STORE_WAIT, StoreError, Swap, SwapRequest, Version, Write,
};
use crate::backend::scheduler::Batcher;
use crate::backend::sql::sqlite::{BUSY, now_millis, read, result_code};
use crate::backend::sql::{Reply, listed, page};

const LIST: &str = "SELECT id, version, value, written_at, ?1 FROM resilience_records
    WHERE listed AND id > ?2 AND expires_at > ?1 ORDER BY id LIMIT ?3";

/// A database in memory, or one that a connection keeps locked, is out of reach for a second pool.
const TAKES_MORE_CONNECTIONS: &str = "SELECT file <> '' AND locking_mode = 'normal'
    FROM pragma_database_list, pragma_locking_mode WHERE name = 'main'";

/// Keeps records in a SQLite file, for the processes of one machine. Clones share their connections.
///
/// Writes that arrive together share one commit, and none is acknowledged before that.
///
/// ```no_run
/// # async fn start() -> Result<(), Box<dyn std::error::Error>> {
/// let store = resilience::store::SqliteStore::open("keys.db").await?;
/// resilience::Registry::builder().key_store(store).install()?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct SqliteStore {
    table: Arc<Table<Sqlite>>,
    batcher: Arc<Batcher>,
}

impl SqliteStore {
    /// The SQL that makes the tables, for teams that migrate by hand.
    pub const SCHEMA: &str = include_str!("../../../../sql/sqlite-records.sql");

    /// Opens or creates the file, in WAL mode with `synchronous = FULL` and `fullfsync`, and makes the tables if they
    /// are missing.
    ///
    /// # Errors
    /// If the file cannot be opened, or the tables cannot be made or are from a later release.
    ///
    /// # Cancellation
    /// The tables are made whole or not at all.
    pub async fn open(path: impl AsRef<Path>) -> Result<Self, StoreError> {
        let path = path.as_ref();
        if path.as_os_str().is_empty() || path == ":memory:" {
            return Err(StoreError::new("`SqliteStore::open` needs a file: for records in memory, use `MemoryStore`"));
        }
        let options = SqliteConnectOptions::new()
            .pragma("fullfsync", "ON")
            .filename(path)
            .create_if_missing(true)
            .journal_mode(SqliteJournalMode::Wal)
            .synchronous(SqliteSynchronous::Full)
            .busy_timeout(STORE_WAIT);
        let give_up = Instant::now() + STORE_WAIT;
        loop {
            match SqlitePoolOptions::new().test_before_acquire(false).connect_with(options.clone()).await {
                Ok(pool) => return Self::new(pool, PoolOf::Store).await,
                // The switch to WAL ignores the busy timeout.
                Err(error) if result_code(&error) == Some(BUSY) && Instant::now() < give_up => {
                    sleep(Duration::from_millis(fastrand::u64(5..50))).await;
                }
                Err(error) => return Err(StoreError::new(format!("cannot open {}: {error}", path.display()))),
            }
        }
    }

    /// Uses the database of the application's pool, and makes the tables if they are missing. While the pool is
    /// used up, the store opens connections of its own. Expired records are purged until the pool is
    /// closed, even if this store is dropped.
    ///
    /// # Errors
    /// If the tables cannot be made, or are from a later release.
    ///
    /// # Cancellation
    /// As [`open`](Self::open).
    pub async fn from_pool(pool: SqlitePool) -> Result<Self, StoreError> {
        Self::new(pool, PoolOf::Application).await
    }

    async fn new(pool: SqlitePool, owner: PoolOf) -> Result<Self, StoreError> {
        let takes_more: bool = query_scalar(TAKES_MORE_CONNECTIONS).fetch_one(&pool).await?;
        let table = Table::open(pool, owner, takes_more, Self::SCHEMA).await?;
        let batcher = Batcher::new(Writer { pools: Arc::clone(&table.pools) }, LIMITS, Some(table.runtime.clone()));
        table.announce(|table| Self { table, batcher: Arc::clone(&batcher) });
        Ok(Self { table: Arc::new(table), batcher })
    }

    /// The pool, for `transaction(tx = ..)` and the application's own queries. The store does not wait for it.
    #[must_use]
    pub fn pool(&self) -> &SqlitePool {
        &self.table.lent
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

    async fn query<T: Send + 'static>(
        &self,
        query: impl FnOnce(&mut SqliteConnection) -> Reply<'_, T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let pools = Arc::clone(&self.table.pools);
        let work = async move {
            let mut session = pools.session(LOCK_WAIT).await?;
            let answer = query(session.connection()).await;
            session.release().await;
            answer
        };
        run_on(&self.table.runtime, work).await
    }
}

impl KeyStore for SqliteStore {
    async fn get(&self, id: RecordId) -> Result<Option<Entry>, StoreError> {
        self.query(move |on| Box::pin(read(on, id))).await
    }

    async fn swap(&self, id: RecordId, expected: Option<Version>, write: Write<'_>) -> Result<Swap, StoreError> {
        self.batcher.swap_direct(SwapRequest { id, expected, write }).await
    }

    async fn list(&self, after: Option<RecordId>, limit: usize) -> Result<Vec<(RecordId, Entry)>, StoreError> {
        let rows = self.query(move |on| {
            Box::pin(async move {
                let (after, limit) = page(after.as_ref(), limit);
                query_as(LIST).bind(now_millis()).bind(after).bind(limit).fetch_all(on).await
            })
        });
        Ok(listed(rows.await?)?)
    }

    fn batcher(&self) -> Option<&Arc<Batcher>> {
        Some(&self.batcher)
    }
}
