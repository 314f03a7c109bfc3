//! diesel-async's pools, and the driver that ties its parts together.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use diesel_async::AsyncPgConnection;
use diesel_async::pooled_connection::{self, bb8::RunError};

use super::connection::{DieselConnection, Pooled};
use super::error::diesel_error;
use super::value::Statement;
use crate::backend::sql::deadpool;
use crate::backend::sql::driver::{
    Connection, Database, Driver, Pool, PoolId, PoolOf, PoolStatus, PostgresPool, Reply,
};
use crate::backend::sql::error::{SqlError, SqlErrorKind};
use crate::backend::sql::value::Param;

type Deadpool = pooled_connection::deadpool::Pool<AsyncPgConnection>;
type Bb8 = pooled_connection::bb8::Pool<AsyncPgConnection>;

/// The driver for diesel-async's `deadpool::Pool<AsyncPgConnection>` and `bb8::Pool<AsyncPgConnection>`. A body's `tx`
/// is a `&mut AsyncPgConnection`, whose `transaction(..)` makes a savepoint.
///
/// ```
/// use diesel_async::{AsyncConnection, AsyncPgConnection};
/// use resilience::driver::Diesel;
/// use resilience::outbox::{Message, Outbox};
///
/// async fn place_order(conn: &mut AsyncPgConnection, outbox: &Outbox<Diesel>) -> diesel::QueryResult<()> {
///     conn.transaction(async |tx| outbox.enqueue(tx, Message::new("orders", "placed")).await.map(drop)).await
/// }
/// ```
#[derive(Debug)]
pub enum Diesel {}

#[derive(Clone)]
pub enum DieselPool {
    Deadpool(Deadpool),
    /// bb8 has neither `close` nor a weak handle, so the pool counts as gone once this `Arc` is.
    Bb8(Arc<Bb8>, PoolId),
}

#[diagnostic::do_not_recommend]
impl Driver for Diesel {
    const DATABASE: Database = Database::Postgres;
    type Pool = DieselPool;
    type Connection = DieselConnection;
    type Transaction<'a> = &'a mut AsyncPgConnection;
    type Error = diesel::result::Error;

    fn acquire(pool: &DieselPool) -> Reply<'static, DieselConnection> {
        let pool = pool.clone();
        Box::pin(async move {
            DieselConnection::new(match pool {
                DieselPool::Deadpool(pool) => Pooled::Deadpool(deadpool::get(&pool, |error| error).await?),
                DieselPool::Bb8(pool, _) => Pooled::Bb8(pool.get_owned().await.map_err(|error| match error {
                    RunError::TimedOut => SqlError::new(SqlErrorKind::PoolTimedOut, error),
                    RunError::User(_) => SqlError::refused(error),
                })?),
            })
        })
    }

    fn execute<'a, 't: 'a>(tx: Self::Transaction<'t>, sql: &'static str, params: &'a [Param<'a>]) -> Reply<'a, u64> {
        Statement::cached(sql, params).execute(tx)
    }

    fn error(error: SqlError) -> diesel::result::Error {
        diesel_error(error)
    }
}

#[diagnostic::do_not_recommend]
impl PoolOf<Diesel> for Deadpool {
    fn handle(&self) -> DieselPool {
        DieselPool::Deadpool(self.clone())
    }
}

#[diagnostic::do_not_recommend]
impl PoolOf<Diesel> for Bb8 {
    fn handle(&self) -> DieselPool {
        DieselPool::Bb8(Arc::new(self.clone()), id_of(self))
    }
}

/// bb8 shows what its clones share only in `Debug`, as an address. Should that change, each handle gets an id of its
/// own, which is odd and so no address. Duplicates would then wait in the database and not here, which is as safe.
fn id_of(pool: &Bb8) -> PoolId {
    static NEXT: AtomicUsize = AtomicUsize::new(1);
    let shown = format!("{pool:?}");
    let address = shown.strip_prefix("Pool(PoolInner(0x").and_then(|rest| rest.strip_suffix("))"));
    let address = address.and_then(|address| usize::from_str_radix(address, 16).ok());
    PoolId(address.unwrap_or_else(|| NEXT.fetch_add(2, Relaxed)))
}

#[diagnostic::do_not_recommend]
impl PostgresPool<Diesel> for Deadpool {}

#[diagnostic::do_not_recommend]
impl PostgresPool<Diesel> for Bb8 {}

impl Pool for DieselPool {
    fn status(&self) -> PoolStatus {
        match self {
            Self::Deadpool(pool) => deadpool::status(pool),
            Self::Bb8(pool, id) => {
                let (state, config) = (pool.state(), pool.config());
                PoolStatus {
                    id: *id,
                    database: Database::Postgres,
                    file: None,
                    size: state.connections,
                    has_idle: state.idle_connections > 0,
                    max_size: config.max_size,
                    acquire_timeout: config.connection_timeout,
                    is_closed: false,
                }
            }
        }
    }

    fn acquire(&self) -> Reply<'static, Box<dyn Connection>> {
        let connection = Diesel::acquire(self);
        Box::pin(async move { Ok(Box::new(connection.await?) as Box<dyn Connection>) })
    }

    fn closed(&self) -> Pin<Box<dyn Future<Output = ()> + Send>> {
        match self {
            Self::Deadpool(pool) => deadpool::closed(pool),
            Self::Bb8(pool, _) => {
                let pool = Arc::downgrade(pool);
                deadpool::poll_until(move || pool.strong_count() == 0)
            }
        }
    }

    fn diagnose(&self) -> Reply<'_, ()> {
        Box::pin(async move {
            match self {
                Self::Deadpool(_) => Ok(()),
                Self::Bb8(pool, _) => pool.dedicated_connection().await.map(drop).map_err(SqlError::refused),
            }
        })
    }
}
