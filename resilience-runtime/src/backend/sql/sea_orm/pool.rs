//! sea-orm's `DatabaseConnection`, and the driver that ties its parts together.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use sea_orm::{DatabaseConnection, DatabaseConnectionType, DatabaseTransaction, DbErr, TransactionTrait};
use sqlx::PgPool;

use super::connection::SeaOrmConnection;
use super::value::{db_error, execute};
use crate::backend::sql::driver::{
    Connection, Database, Driver, Pool, PoolId, PoolOf, PoolStatus, PostgresPool, Reply,
};
use crate::backend::sql::error::{SqlError, SqlResult};
use crate::backend::sql::value::Param;

/// The driver for sea-orm's `DatabaseConnection` on PostgreSQL. A body's `tx` is a `&mut DatabaseTransaction`.
///
/// On another database, whatever needs a connection fails with an error that says so.
///
/// ```
/// use resilience::driver::SeaOrm;
/// use resilience::outbox::{Message, Outbox};
/// use sea_orm::{DatabaseConnection, DbErr, TransactionTrait};
///
/// async fn place_order(db: &DatabaseConnection, outbox: &Outbox<SeaOrm>) -> Result<(), DbErr> {
///     let tx = db.begin().await?;
///     outbox.enqueue(&tx, Message::new("orders", "placed")).await?;
///     tx.commit().await
/// }
/// ```
#[derive(Debug)]
pub enum SeaOrm {}

#[derive(Clone)]
pub struct SeaOrmPool {
    db: DatabaseConnection,
    /// `None` on another database. The type of a `DatabaseConnection` does not tell which it is on.
    sqlx: Option<Arc<PgPool>>,
}

impl SeaOrmPool {
    fn sqlx(&self) -> SqlResult<&PgPool> {
        let reason =
            "this `DatabaseConnection` is not on PostgreSQL, the only database that `resilience` supports in sea-orm";
        self.sqlx.as_deref().ok_or_else(|| SqlError::refused(reason))
    }
}

#[diagnostic::do_not_recommend]
impl Driver for SeaOrm {
    const DATABASE: Database = Database::Postgres;
    type Pool = SeaOrmPool;
    type Connection = SeaOrmConnection;
    type Transaction<'a> = &'a DatabaseTransaction;
    type Error = DbErr;

    fn acquire(pool: &SeaOrmPool) -> Reply<'static, SeaOrmConnection> {
        let pool = pool.clone();
        Box::pin(async move {
            pool.sqlx()?;
            Ok(SeaOrmConnection::new(pool.db.begin().await?))
        })
    }

    fn execute<'a, 't: 'a>(tx: Self::Transaction<'t>, sql: &'static str, params: &'a [Param<'a>]) -> Reply<'a, u64> {
        Box::pin(execute(tx, sql, params))
    }

    fn error(error: SqlError) -> DbErr {
        db_error(error)
    }
}

#[diagnostic::do_not_recommend]
impl PoolOf<SeaOrm> for DatabaseConnection {
    fn handle(&self) -> SeaOrmPool {
        let is_postgres = matches!(self.inner, DatabaseConnectionType::SqlxPostgresPoolConnection(_));
        SeaOrmPool {
            db: self.clone(),
            sqlx: is_postgres.then(|| Arc::new(self.get_postgres_connection_pool().clone())),
        }
    }
}

#[diagnostic::do_not_recommend]
impl PostgresPool<SeaOrm> for DatabaseConnection {}

impl Pool for SeaOrmPool {
    fn status(&self) -> PoolStatus {
        let unusable = PoolStatus {
            id: PoolId(0),
            database: Database::Postgres,
            file: None,
            size: 0,
            has_idle: false,
            max_size: u32::MAX,
            acquire_timeout: Duration::ZERO,
            is_closed: false,
        };
        self.sqlx.as_deref().map_or(unusable, Pool::status)
    }

    fn acquire(&self) -> Reply<'static, Box<dyn Connection>> {
        self.sqlx().map_or_else(|error| Box::pin(async { Err(error) }), Pool::acquire)
    }

    fn closed(&self) -> Pin<Box<dyn Future<Output = ()> + Send>> {
        self.sqlx().map_or_else(|_| Box::pin(async {}), Pool::closed)
    }

    fn sibling(self: Arc<Self>, size: u32, acquire_timeout: Duration) -> Option<Arc<dyn Pool>> {
        self.sqlx.clone()?.sibling(size, acquire_timeout)
    }

    fn diagnose(&self) -> Reply<'_, ()> {
        Box::pin(async move { self.sqlx()?.diagnose().await })
    }
}
