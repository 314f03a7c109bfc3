//! `PostgresStore`. A request that was sent runs to its end on the stores' thread, whether or not its caller stays.

use std::sync::Arc;
use std::time::Duration;

use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{Connection, PgConnection, PgPool, Postgres, query_as, query_scalar};
use tokio::sync::oneshot;

use super::pools::LOCK_WAIT;
use super::table::{PoolOf, Table};
use crate::backend::key_store::{Entry, KeyStore, RecordId, STORE_WAIT, StoreError, Swap, TableId, Version, Write};
use crate::backend::sql::{
    Adapter, EntryRow, LockWait, Pooled, Reply, Session, bounded, connection_permit, is_stale, listed, page,
};
use crate::util::clock::Timestamp;
use crate::util::timer::within;

/// Leaves a request some of its `LOCK_WAIT`.
const QUEUE_WAIT: Duration = Duration::from_secs(3);

/// The wait for a lock ends within `LOCK_WAIT`, even after `QUEUE_WAIT`.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '1s'";

const PING_AFTER: Duration = Duration::from_secs(1);

const GET: &str = "SELECT version, value, written_at, now FROM resilience_records, resilience_now() now
    WHERE id = $1 AND expires_at > now";

/// The subtraction keeps the planner off the index of expiry times, which has the finished records too.
const LIST: &str = "SELECT id, version, value, written_at, now FROM resilience_records, resilience_now() now
    WHERE listed AND id > $1 AND expires_at - now > 0 ORDER BY id LIMIT $2";

/// With statistics from when the table was small, the planner would read all of it.
const BY_INDEX: &str = "SET LOCAL enable_seqscan = off; SET LOCAL enable_sort = off";

/// Keeps records in PostgreSQL, for any number of processes and machines. Clones share their connections.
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
    /// What a request read at that level could make the application's transactions fail.
    defaults_to_serializable: bool,
}

impl PostgresStore {
    /// The SQL that makes the tables, for teams that migrate by hand.
    pub const SCHEMA: &str = include_str!("../../../sql/postgres-records.sql");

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
        table.announce(|table| Self { table, defaults_to_serializable });
        Ok(Self { table: Arc::new(table), defaults_to_serializable })
    }

    pub(super) fn table_id(&self) -> TableId {
        self.table.id()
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

    /// Makes a request on the stores' thread, where it finishes even if its caller leaves. Closing its connection
    /// instead would leave the server at work, and cost it another.
    ///
    /// `request` gets the time that it may wait for a lock.
    async fn request<T: Send + 'static>(
        &self,
        in_transaction: bool,
        request: impl Fn(&mut PgConnection, Duration) -> Reply<'_, T> + Send + Sync + 'static,
    ) -> Result<T, StoreError> {
        let arrived = Timestamp::now();
        let pools = Arc::clone(&self.table.pools);
        let permit = connection_permit(&pools.own, QUEUE_WAIT).await.map_err(StoreError::unwritten)?;
        let (queued, (reply, answer)) = (Timestamp::now().since(arrived), oneshot::channel());
        self.table.runtime.spawn(async move {
            // Reckoned here, as the caller's runtime may have a clock of its own.
            let left = LOCK_WAIT.saturating_sub(queued);
            let locks_until = Timestamp::now() + left;
            let mut session = match pools.session(left).await {
                Ok(session) => session,
                Err(error) => return drop(reply.send(Err(StoreError::unwritten(error)))),
            };
            session.permit = Some(permit);
            if reply.is_closed() {
                return session.abandon_permit();
            }
            let running = Box::pin(run(&mut session, in_transaction, locks_until, request));
            let Some(answer) = within(STORE_WAIT, running).await else {
                session.close();
                let silent = format!("the database gave no answer within {STORE_WAIT:?}");
                return drop(reply.send(Err(StoreError::new(silent))));
            };
            let failed = |error| if Postgres::is_refusal(&error) { StoreError::unwritten(error) } else { error.into() };
            if reply.send(answer.map_err(failed)).is_err() {
                session.abandon_permit();
            }
        });
        answer.await.map_err(|_| StoreError::new("the store's request was stopped"))?
    }
}

/// A request by itself takes one round trip, at the database's default level. Above `READ COMMITTED` it fails
/// if it meets a row that is newer than its snapshot, and then runs again at that level.
async fn run<T>(
    session: &mut Pooled<Postgres>,
    in_transaction: bool,
    locks_until: Timestamp,
    request: impl Fn(&mut PgConnection, Duration) -> Reply<'_, T>,
) -> sqlx::Result<T> {
    if !in_transaction {
        let answer = request(session.connection(), locks_until.since(Timestamp::now())).await;
        session.is_suspect = answer.is_err();
        if !answer.as_ref().is_err_and(is_stale) {
            return answer;
        }
    }
    session.begin(Some(BEGIN)).await?;
    let answer = request(session.connection(), locks_until.since(Timestamp::now())).await?;
    session.commit().await.map_err(|error| error.cause)?;
    Ok(answer)
}

async fn defaults_to_serializable(connection: &mut PgConnection) -> sqlx::Result<bool> {
    let ask = query_scalar("SELECT current_setting('default_transaction_isolation') = 'serializable'");
    bounded(STORE_WAIT, ask.fetch_one(connection)).await
}

/// Reads run in a transaction, which is what limits their wait for a locked table.
impl KeyStore for PostgresStore {
    async fn get(&self, id: RecordId) -> Result<Option<Entry>, StoreError> {
        let row = self.request(true, move |on, _| Box::pin(query_as::<_, EntryRow>(GET).bind(id.0).fetch_optional(on)));
        Ok(row.await?.map(Entry::from_row).transpose()?)
    }

    async fn swap(&self, id: RecordId, expected: Option<Version>, write: Write<'_>) -> Result<Swap, StoreError> {
        let write = Arc::new(write.into_owned());
        let swap = self.request(self.defaults_to_serializable, move |on, limit| {
            let (write, wait) = (Arc::clone(&write), LockWait { limit, is_borrowed: false });
            Box::pin(async move { Postgres::swap(on, id, expected, write.borrowed(), wait).await })
        });
        swap.await
    }

    async fn list(&self, after: Option<RecordId>, limit: usize) -> Result<Vec<(RecordId, Entry)>, StoreError> {
        let rows = self.request(true, move |on, _| {
            Box::pin(async move {
                let (after, limit) = page(after.as_ref(), limit);
                Postgres::run(on, BY_INDEX).await?;
                query_as(LIST).bind(after).bind(limit).fetch_all(on).await
            })
        });
        Ok(listed(rows.await?)?)
    }
}
