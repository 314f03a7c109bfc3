//! deadpool-postgres's pool, and the driver that ties its parts together.

use std::pin::Pin;

use super::connection::PooledClient;
use super::error::TokioPostgresError;
use super::transaction::TokioPostgresClient;
use super::value::bind;
use crate::backend::sql::deadpool;
use crate::backend::sql::driver::{Connection, Database, Driver, Pool, PoolOf, PoolStatus, PostgresPool, Reply};
use crate::backend::sql::error::SqlError;
use crate::backend::sql::value::Param;

/// The driver for a `deadpool_postgres::Pool`. A body's `tx` is a [`TokioPostgresTransaction`](super::TokioPostgresTransaction).
///
/// ```
/// use resilience::driver::{TokioPostgres, TokioPostgresError};
/// use resilience::outbox::{Message, Outbox};
///
/// async fn place_order(pool: &deadpool_postgres::Pool, outbox: &Outbox<TokioPostgres>) -> Result<(), TokioPostgresError> {
///     let mut client = pool.get().await?;
///     let tx = client.transaction().await?;
///     outbox.enqueue(&tx, Message::new("orders", "placed")).await?;
///     Ok(tx.commit().await?)
/// }
/// ```
#[derive(Debug)]
pub enum TokioPostgres {}

#[diagnostic::do_not_recommend]
impl Driver for TokioPostgres {
    const DATABASE: Database = Database::Postgres;
    type Pool = deadpool_postgres::Pool;
    type Connection = PooledClient;
    type Transaction<'a> = &'a (dyn TokioPostgresClient + 'a);
    type Error = TokioPostgresError;

    fn acquire(pool: &deadpool_postgres::Pool) -> Reply<'static, PooledClient> {
        let pool = pool.clone();
        Box::pin(async move { deadpool::get(&pool, TokioPostgresError::Pool).await.map(PooledClient::new) })
    }

    /// One round trip, with no prepared statement: a plain client has no cache for those.
    fn execute<'a, 't: 'a>(tx: Self::Transaction<'t>, sql: &'static str, params: &'a [Param<'a>]) -> Reply<'a, u64> {
        Box::pin(
            async move { Ok(tx.as_client().execute_typed(sql, &params.iter().map(bind).collect::<Vec<_>>()).await?) },
        )
    }

    fn error(error: SqlError) -> TokioPostgresError {
        TokioPostgresError::of(error)
    }
}

#[diagnostic::do_not_recommend]
impl PoolOf<TokioPostgres> for deadpool_postgres::Pool {
    fn handle(&self) -> Self {
        self.clone()
    }
}

#[diagnostic::do_not_recommend]
impl PostgresPool<TokioPostgres> for deadpool_postgres::Pool {}

impl Pool for deadpool_postgres::Pool {
    fn status(&self) -> PoolStatus {
        deadpool::status(self)
    }

    fn acquire(&self) -> Reply<'static, Box<dyn Connection>> {
        let connection = TokioPostgres::acquire(self);
        Box::pin(async move { Ok(Box::new(connection.await?) as Box<dyn Connection>) })
    }

    fn closed(&self) -> Pin<Box<dyn Future<Output = ()> + Send>> {
        deadpool::closed(self)
    }
}
