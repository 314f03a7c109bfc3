//! A SQL store's table: making it, and purging it a batch at a time, so that no lock is held for long.

use std::sync::Arc;
use std::time::Duration;

use sqlx::Pool;
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::open_tables::OpenTable;
use super::pools::Pools;
use crate::backend::key_store::{KeyStore, LOCK_WAIT, STORE_WAIT, StoreError};
use crate::backend::sql::{Dialect, Schema, bounded, migrate, write_permit};
use crate::util::background;
use crate::util::backoff::Backoff;
use crate::util::clock::scale;

const BATCH: u32 = 1000;
const BATCH_WAIT: Duration = Duration::from_secs(60);
const BETWEEN_BATCHES: Duration = Duration::from_millis(20);

/// Soon enough for a process that lives briefly.
const FIRST_PURGE: Duration = Duration::from_secs(4);
const BETWEEN_PURGES: Backoff = Backoff { first: Duration::from_secs(60), longest: Duration::from_secs(15 * 60) };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PoolOf {
    Store,
    Application,
}

#[derive(Debug)]
pub(super) struct Table<DB: Dialect> {
    /// The application's pool, or the one that the store lends it.
    pub(super) lent: Arc<Pool<DB>>,
    pub(super) pools: Arc<Pools<DB>>,
    pub(super) runtime: Handle,
}

impl<DB: Dialect> Table<DB> {
    /// Makes the table if it is missing, and purges it until the pool is closed or gone. That can be long after
    /// the store, because `transaction` needs only the table.
    ///
    /// `takes_more` is false if no other pool can reach the same database.
    pub(super) async fn open(
        pool: Pool<DB>,
        owner: PoolOf,
        takes_more: bool,
        sql: &'static str,
    ) -> Result<Self, StoreError> {
        let runtime = background::runtime()
            .map_err(|error| StoreError::new(format!("cannot start the stores' thread: {error}")))?;
        let (lent, schema) = (Arc::new(pool), Schema { component: "records", version: 1, sql });
        let pools = {
            let _entered = runtime.enter();
            Arc::new(Pools::beside(&lent, takes_more))
        };
        if owner == PoolOf::Store && DB::IS_REMOTE {
            // A socket that this runtime left in the lent pool would be dead if the runtime ended.
            let own = pools.own.clone();
            run_on(&runtime, async move { migrate(&own, &schema).await }).await?;
        } else {
            migrate(&lent, &schema).await?;
        }
        if owner == PoolOf::Application {
            // Lets the purge follow the pool's address, or use the pool itself, once the store is dropped.
            let lent = Arc::clone(&lent);
            tokio::spawn(async move { lent.close_event().await });
        }
        let (mut closed, kept) = (lent.close_event(), Arc::clone(&pools));
        runtime.spawn(async move {
            let _ = closed.do_until(keep_purging(|| purge(Arc::clone(&kept)))).await;
            kept.own.close().await;
        });
        Ok(Self { lent, pools, runtime })
    }

    /// Puts the table among the open ones until the pool is closed or gone. `store` makes a store of a table that
    /// lends only our own pool, and so does not keep the application's alive.
    pub(super) fn announce<S: KeyStore>(&self, store: impl FnOnce(Arc<Self>) -> S) {
        let (pools, runtime) = (Arc::clone(&self.pools), self.runtime.clone());
        let table = Self { lent: Arc::new(pools.own.clone()), pools, runtime };
        let (open, closed) = (OpenTable::new(store(Arc::new(table))), self.lent.close_event());
        self.runtime.spawn(async move {
            closed.await;
            drop(open);
        });
    }

    pub(super) async fn purge(&self) -> Result<u64, StoreError> {
        run_on(&self.runtime, purge(Arc::clone(&self.pools))).await
    }
}

/// Dropping this stops the work.
pub(super) async fn run_on<T: Send + 'static, E: Into<StoreError> + Send + 'static>(
    runtime: &Handle,
    work: impl Future<Output = Result<T, E>> + Send + 'static,
) -> Result<T, StoreError> {
    let mut task = JoinSet::new();
    task.spawn_on(work, runtime);
    let result = task.join_next().await.and_then(Result::ok);
    result.ok_or_else(|| StoreError::new("the store's task was stopped"))?.map_err(Into::into)
}

async fn keep_purging<F: Future<Output = sqlx::Result<u64>>>(purge: impl Fn() -> F) {
    // Out of step with other processes.
    sleep(scale(FIRST_PURGE, 0.5 + fastrand::f64() / 2.0)).await;
    let mut failures = 0_u32;
    loop {
        match purge().await {
            Ok(_) => failures = 0,
            Err(error) => {
                failures = failures.saturating_add(1);
                tracing::warn!(target: "resilience", event = "purge_failed", %error, "expired records were not purged");
            }
        }
        sleep(BETWEEN_PURGES.jittered(failures.saturating_add(1))).await;
    }
}

async fn purge<DB: Dialect>(pools: Arc<Pools<DB>>) -> sqlx::Result<u64> {
    let mut session = pools.session(LOCK_WAIT).await?;
    let has_expired = bounded(STORE_WAIT, DB::has_expired(session.connection())).await?;
    session.release().await;
    if !has_expired {
        return Ok(0);
    }
    let mut purged = 0;
    loop {
        let batch = bounded(BATCH_WAIT, purge_batch(&pools)).await?;
        purged += batch;
        if batch < BATCH.into() {
            return Ok(purged);
        }
        sleep(BETWEEN_BATCHES).await;
    }
}

async fn purge_batch<DB: Dialect>(pools: &Pools<DB>) -> sqlx::Result<u64> {
    let permit = write_permit(&pools.own, BATCH_WAIT).await?;
    let mut session = pools.session(LOCK_WAIT).await?;
    session.permit = permit;
    session.begin(Some(DB::BEGIN_PURGE)).await?;
    let purged = DB::purge(session.connection(), BATCH).await?;
    session.commit().await.map_err(|error| error.cause)?;
    session.release().await;
    Ok(purged)
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::future::ready;

    use tokio::time::timeout;

    use super::*;

    /// How many purges are tried in five hours, if the first `failing` of them fail.
    async fn purges(failing: u32) -> u32 {
        let tried = Cell::new(0);
        let purging = keep_purging(|| {
            tried.set(tried.get() + 1);
            ready(if tried.get() <= failing { Err(sqlx::Error::PoolTimedOut) } else { Ok(0) })
        });
        timeout(Duration::from_secs(5 * 3600), purging).await.unwrap_err();
        tried.get()
    }

    #[tokio::test(start_paused = true)]
    async fn a_failing_purge_backs_off_until_one_succeeds() {
        assert!((20..=45).contains(&purges(u32::MAX).await));
        assert!(purges(5).await > 250);
    }
}
