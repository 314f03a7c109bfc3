//! `PostgresStore`. A request that was sent runs to its end on the stores' thread, whether or not its caller stays.

mod batch;
mod writer;

use std::sync::Arc;
use std::time::Duration;

use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{Connection, PgConnection, PgPool, Postgres, query_as, query_scalar};
use tokio::sync::oneshot;

use self::writer::Writer;
use super::table::{PoolOf, Table, run_on};
use crate::backend::key_store::{
    Entry, KeyStore, LOCK_WAIT, RecordId, STORE_WAIT, StoreError, Swap, SwapRequest, Version, Write,
};
use crate::backend::scheduler::Batcher;
use crate::backend::sql::{
    Adapter, EntryRow, Pooled, Reply, Session, bounded, connection_permit, listed, page, silence,
};
use crate::util::clock::Timestamp;
use crate::util::timer::within;

/// Leaves a request some of its `LOCK_WAIT`.
const QUEUE_WAIT: Duration = Duration::from_secs(3);

/// The wait for a lock ends within `LOCK_WAIT`, even after `QUEUE_WAIT`. With statistics from when the table was
/// small, the planner would read all of it.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '1s';
    SET LOCAL enable_seqscan = off; SET LOCAL enable_sort = off";

const PING_AFTER: Duration = Duration::from_secs(1);

const GET: &str = "SELECT version, value, written_at, now FROM resilience_records, resilience_now() now
    WHERE id = $1 AND expires_at > now";

/// The subtraction keeps the planner off the index of expiry times, which has the finished records too.
const LIST: &str = "SELECT id, version, value, written_at, now FROM resilience_records, resilience_now() now
    WHERE listed AND id > $1 AND expires_at - now > 0 ORDER BY id LIMIT $2";

/// Keeps records in PostgreSQL, for any number of processes and machines. Clones share their connections.
///
/// Writes that arrive together share one statement and one commit, and none is acknowledged before that.
///
/// For TLS, turn on one of sqlx's `tls-*` features in the application.
///
/// ```no_run
/// # async fn start() -> Result<(), Box<dyn std::error::Error>> {
/// let store = resilience::store::PostgresStore::connect("postgres://localhost/shop").await?;
/// resilience::Registry::builder().key_store(store).install()?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct PostgresStore {
    table: Arc<Table<Postgres>>,
    batcher: Arc<Batcher>,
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
    pub async fn connect(url: &str) -> Result<Self, StoreError> {
        // sqlx takes any scheme, and would then try a server on this machine.
        if !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
            return Err(StoreError::new("a PostgreSQL URL must start with `postgres://` or `postgresql://`"));
        }
        // Pinging every connection would double the round trips, so only those that sat idle are.
        let options = PgPoolOptions::new().acquire_timeout(STORE_WAIT).test_before_acquire(false);
        let options = options.before_acquire(|connection, history| {
            Box::pin(async move {
                Ok(history.idle_for < PING_AFTER || bounded(PING_AFTER, connection.ping()).await.is_ok())
            })
        });
        let address: PgConnectOptions =
            url.parse().map_err(|error| StoreError::new(format!("the PostgreSQL URL is not valid: {error}")))?;
        // PgBouncer refuses this start-up parameter, and since PostgreSQL 12 floats are exact without it.
        let pool = options.connect_lazy_with(address.extra_float_digits(None));
        // The pool would retry a refused connection until its timeout, and then hide the cause.
        let first = bounded(STORE_WAIT, PgConnection::connect_with(&pool.connect_options())).await;
        let mut first = first.map_err(|error| StoreError::new(format!("cannot connect to PostgreSQL: {error}")))?;
        let defaults_to_serializable = defaults_to_serializable(&mut first).await?;
        first.close().await?;
        Self::new(pool, PoolOf::Store, defaults_to_serializable).await
    }

    /// Uses the database of the application's pool, and makes the tables if they are missing. The store opens up
    /// to ten connections of its own, set up as the pool's are, and uses the pool's if the server allows no more.
    /// Expired records are purged until the pool is closed, even if this store is dropped.
    ///
    /// # Errors
    /// As [`connect`](Self::connect).
    ///
    /// # Cancellation
    /// As [`connect`](Self::connect).
    pub async fn from_pool(pool: PgPool) -> Result<Self, StoreError> {
        let defaults_to_serializable = defaults_to_serializable(Session::pooled(&pool).await?.connection()).await?;
        Self::new(pool, PoolOf::Application, defaults_to_serializable).await
    }

    async fn new(pool: PgPool, owner: PoolOf, defaults_to_serializable: bool) -> Result<Self, StoreError> {
        let table = Table::open(pool, owner, true, Self::SCHEMA).await?;
        let has_function = if owner == PoolOf::Store {
            let own = table.pools.own.clone();
            run_on(&table.runtime, async move { batch::add_function(&own).await }).await?
        } else {
            batch::add_function(&table.lent).await?
        };
        let writer = Writer::new(Arc::clone(&table.pools), has_function, defaults_to_serializable);
        let limits = writer.limits();
        let batcher = Batcher::new(writer, limits, Some(table.runtime.clone()));
        table.announce(|table| Self { table, batcher: Arc::clone(&batcher) });
        Ok(Self { table: Arc::new(table), batcher })
    }

    /// The pool, for `transaction(tx = ..)` and the application's own queries. The store does not wait for it.
    #[must_use]
    pub fn pool(&self) -> &PgPool {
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

    /// Reads on the stores' thread, where the request finishes even if its caller leaves. Closing its connection
    /// instead would leave the server at work, and cost it another.
    ///
    /// The transaction is what limits the wait for a locked table.
    async fn read<T: Send + 'static>(
        &self,
        request: impl FnOnce(&mut PgConnection) -> Reply<'_, T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let arrived = Timestamp::now();
        let pools = Arc::clone(&self.table.pools);
        let permit = connection_permit(&pools.own, writer::connections(&pools), QUEUE_WAIT).await;
        let permit = permit.map_err(StoreError::unwritten)?;
        let (queued, (reply, answer)) = (Timestamp::now().since(arrived), oneshot::channel());
        self.table.runtime.spawn(async move {
            let mut session = match pools.session(LOCK_WAIT.saturating_sub(queued)).await {
                Ok(session) => session,
                Err(error) => return drop(reply.send(Err(StoreError::unwritten(error)))),
            };
            session.permit = Some(permit);
            if reply.is_closed() {
                return session.abandon_permit();
            }
            let Some(answer) = within(STORE_WAIT, Box::pin(read_committed(&mut session, request))).await else {
                session.close();
                return drop(reply.send(Err(silence(STORE_WAIT).into())));
            };
            let failed = |error| if Postgres::is_refusal(&error) { StoreError::unwritten(error) } else { error.into() };
            if reply.send(answer.map_err(failed)).is_err() {
                session.abandon_permit();
            }
        });
        answer.await.map_err(|_| StoreError::new("the store's request was stopped"))?
    }
}

/// Makes the request in a transaction at that level, whatever the database's default is.
async fn read_committed<T>(
    session: &mut Pooled<Postgres>,
    request: impl FnOnce(&mut PgConnection) -> Reply<'_, T>,
) -> sqlx::Result<T> {
    session.begin(Some(BEGIN)).await?;
    let answer = request(session.connection()).await?;
    session.commit().await.map_err(|error| error.cause)?;
    Ok(answer)
}

async fn defaults_to_serializable(connection: &mut PgConnection) -> sqlx::Result<bool> {
    let ask = query_scalar("SELECT current_setting('default_transaction_isolation') = 'serializable'");
    bounded(STORE_WAIT, ask.fetch_one(connection)).await
}

impl KeyStore for PostgresStore {
    async fn get(&self, id: RecordId) -> Result<Option<Entry>, StoreError> {
        let row = self.read(move |on| Box::pin(query_as::<_, EntryRow>(GET).bind(id.0).fetch_optional(on)));
        Ok(row.await?.map(Entry::from_row).transpose()?)
    }

    async fn swap(&self, id: RecordId, expected: Option<Version>, write: Write<'_>) -> Result<Swap, StoreError> {
        self.batcher.swap_direct(SwapRequest { id, expected, write }).await
    }

    async fn list(&self, after: Option<RecordId>, limit: usize) -> Result<Vec<(RecordId, Entry)>, StoreError> {
        let rows = self.read(move |on| {
            Box::pin(async move {
                let (after, limit) = page(after.as_ref(), limit);
                query_as(LIST).bind(after).bind(limit).fetch_all(on).await
            })
        });
        Ok(listed(rows.await?)?)
    }

    fn batcher(&self) -> Option<&Arc<Batcher>> {
        Some(&self.batcher)
    }
}
