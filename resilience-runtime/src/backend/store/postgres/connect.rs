//! The sqlx pool that `PostgresStore::connect` opens.

use std::time::Duration;

use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{Connection, PgPool};

use crate::backend::key_store::{STORE_WAIT, StoreError};
use crate::backend::sql::{Pool, bounded};
use crate::util::timer::within;

const PING_AFTER: Duration = Duration::from_secs(1);

/// It has no connection yet, but the server has been reached.
pub(super) async fn open_pool(url: &str) -> Result<PgPool, StoreError> {
    // sqlx takes any scheme, and would then try a server on this machine.
    if !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
        return Err(StoreError::new("a PostgreSQL URL must start with `postgres://` or `postgresql://`"));
    }
    // Pinging every connection would double the round trips, so only those that sat idle are.
    let options = PgPoolOptions::new().acquire_timeout(STORE_WAIT).test_before_acquire(false);
    let options = options.before_acquire(|connection, history| {
        Box::pin(async move {
            let is_recent = history.idle_for < PING_AFTER;
            Ok(is_recent || matches!(within(PING_AFTER, Box::pin(connection.ping())).await, Some(Ok(()))))
        })
    });
    let address: PgConnectOptions =
        url.parse().map_err(|error| StoreError::new(format!("the PostgreSQL URL is not valid: {error}")))?;
    // PgBouncer refuses this start-up parameter, and since PostgreSQL 12 floats are exact without it.
    let pool = options.connect_lazy_with(address.extra_float_digits(None));
    let reached = bounded(STORE_WAIT, pool.diagnose()).await;
    reached.map_err(|error| StoreError::new(format!("cannot connect to PostgreSQL: {error}")))?;
    Ok(pool)
}
