//! deadpool's pools, for any driver.

use std::error::Error as StdError;
use std::pin::Pin;
use std::time::Duration;

use deadpool::managed::{Manager, Object, Pool, PoolError};
use tokio::time::{sleep, timeout};

use super::driver::{Database, PoolId, PoolStatus};
use super::error::{SqlError, SqlErrorKind, SqlResult};

/// By default deadpool waits for ever. This is what sqlx and bb8 allow.
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(30);

/// How often to look whether a pool is closed, for one that tells nobody.
const RECHECK_CLOSED: Duration = Duration::from_secs(1);

pub(super) fn status<M: Manager>(pool: &Pool<M>) -> PoolStatus {
    let (status, count) = (pool.status(), |count: usize| count.try_into().unwrap_or(u32::MAX));
    PoolStatus {
        // A pool has no place for an id of ours. Its clones share its manager, and its connections keep that address taken.
        id: PoolId(std::ptr::from_ref(pool.manager()).addr()),
        database: Database::Postgres,
        file: None,
        size: count(status.size),
        has_idle: status.available > 0,
        max_size: count(status.max_size),
        acquire_timeout: pool.timeouts().wait.unwrap_or(ACQUIRE_TIMEOUT),
        is_closed: pool.is_closed(),
    }
}

/// `cause` makes the driver's error of the pool's.
pub(super) async fn get<M: Manager, E: StdError + Send + Sync + 'static>(
    pool: &Pool<M>,
    cause: fn(PoolError<M::Error>) -> E,
) -> SqlResult<Object<M>> {
    let limit = pool.timeouts().wait.unwrap_or_default().max(ACQUIRE_TIMEOUT);
    timeout(limit, pool.get()).await.map_err(|_| SqlError::pool_timed_out())?.map_err(|error| {
        let kind = match error {
            PoolError::Timeout(_) => SqlErrorKind::PoolTimedOut,
            PoolError::Closed => SqlErrorKind::PoolClosed,
            _ => SqlErrorKind::Refused,
        };
        SqlError::new(kind, cause(error))
    })
}

pub(super) fn closed<M: Manager + 'static>(pool: &Pool<M>) -> Pin<Box<dyn Future<Output = ()> + Send>> {
    let pool = pool.weak();
    poll_until(move || pool.upgrade().is_none_or(|pool| pool.is_closed()))
}

pub(super) fn poll_until(is_closed: impl Fn() -> bool + Send + 'static) -> Pin<Box<dyn Future<Output = ()> + Send>> {
    Box::pin(async move {
        while !is_closed() {
            sleep(RECHECK_CLOSED).await;
        }
    })
}
