//! sqlx's pools, and the driver that ties its parts together.

use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use sqlx::{Connection as _, SqlStr};

use super::connection::SqlxConnection;
use super::database::{SqlxDatabase, sqlx_error};
use crate::backend::sql::driver::{Connection, Database, Driver, Pool, PoolId, PoolOf, PoolStatus, Reply};
use crate::backend::sql::error::SqlError;
use crate::backend::sql::value::Param;
use crate::util::background;

type Closed = Pin<Box<dyn Future<Output = ()> + Send>>;
type Address<DB> = <<DB as sqlx::Database>::Connection as sqlx::Connection>::Options;

#[diagnostic::do_not_recommend]
impl<DB: SqlxDatabase> Driver for DB {
    const DATABASE: Database = DB::KIND;
    type Pool = sqlx::Pool<DB>;
    type Connection = SqlxConnection<'static, DB>;
    type Transaction<'a> = &'a mut <DB as sqlx::Database>::Connection;
    type Error = sqlx::Error;

    fn acquire(pool: &sqlx::Pool<DB>) -> Reply<'static, SqlxConnection<'static, DB>> {
        let connection = pool.acquire();
        Box::pin(async move { Ok(SqlxConnection::pooled(connection.await?)) })
    }

    fn execute<'a, 't: 'a>(tx: Self::Transaction<'t>, sql: &'static str, params: &'a [Param<'a>]) -> Reply<'a, u64> {
        DB::count_changes(tx, SqlStr::from_static(sql), Some(params))
    }

    fn error(error: SqlError) -> sqlx::Error {
        sqlx_error(error)
    }
}

impl<DB: SqlxDatabase> PoolOf<DB> for sqlx::Pool<DB> {
    fn handle(&self) -> Self {
        self.clone()
    }
}

#[cfg(feature = "postgres")]
impl crate::backend::sql::driver::PostgresPool<sqlx::Postgres> for sqlx::PgPool {}

impl<DB: SqlxDatabase> Pool for sqlx::Pool<DB> {
    fn status(&self) -> PoolStatus {
        PoolStatus {
            // A sqlx pool has no place for an id of ours. Its clones and connections share these options for life.
            id: PoolId(std::ptr::from_ref(self.options()).addr()),
            database: DB::KIND,
            file: DB::sqlite_file(&self.connect_options()),
            size: self.size(),
            has_idle: self.num_idle() > 0,
            max_size: self.options().get_max_connections(),
            acquire_timeout: self.options().get_acquire_timeout(),
            is_closed: self.is_closed(),
        }
    }

    fn acquire(&self) -> Reply<'static, Box<dyn Connection>> {
        let connection = Self::acquire(self);
        Box::pin(async move { Ok(Box::new(SqlxConnection::pooled(connection.await?)) as Box<dyn Connection>) })
    }

    fn closed(&self) -> Closed {
        Box::pin(self.close_event())
    }

    fn sibling(self: Arc<Self>, size: u32, acquire_timeout: Duration) -> Option<Arc<dyn Pool>> {
        let options = self.options().clone().max_connections(size).min_connections(0).acquire_timeout(acquire_timeout);
        let address = self.connect_options();
        let (original, copied) = (Arc::downgrade(&self), Mutex::new(Arc::downgrade(&address)));
        let (pool, closed) = (options.connect_lazy_with((*address).clone()), self.close_event());
        let sibling = Sibling { pool: pool.clone(), original, copied };
        background::spawn(None, async move {
            closed.await;
            pool.close().await;
        });
        Some(Arc::new(sibling))
    }

    fn diagnose(&self) -> Reply<'_, ()> {
        Box::pin(async move { Ok(DB::Connection::connect_with(&self.connect_options()).await?.close().await?) })
    }
}

/// Follows the original's `set_connect_options`, by which passwords are rotated.
struct Sibling<DB: SqlxDatabase> {
    pool: sqlx::Pool<DB>,
    original: Weak<sqlx::Pool<DB>>,
    /// The original's address when we last copied it.
    copied: Mutex<Weak<Address<DB>>>,
}

impl<DB: SqlxDatabase> Pool for Sibling<DB> {
    fn status(&self) -> PoolStatus {
        self.pool.status()
    }

    fn acquire(&self) -> Reply<'static, Box<dyn Connection>> {
        if let Some(original) = self.original.upgrade() {
            let (address, mut copied) = (original.connect_options(), self.copied.lock());
            if copied.as_ptr() != Arc::as_ptr(&address) {
                self.pool.set_connect_options((*address).clone());
                *copied = Arc::downgrade(&address);
            }
        }
        Pool::acquire(&self.pool)
    }

    fn closed(&self) -> Closed {
        self.pool.closed()
    }
}
