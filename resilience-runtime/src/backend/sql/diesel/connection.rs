//! A pool's diesel connection as a [`Connection`].
//!
//! diesel's transaction manager cannot recover from a request of its own that was dropped, and panics at the next one in a
//! debug build. So we send `BEGIN`, `COMMIT` and `ROLLBACK` ourselves, and only set the manager's depth. By that depth it
//! nests a body's own transactions, and both pools refuse a connection that is inside one.

use std::num::NonZeroU32;
use std::ops::{Deref, DerefMut};

use diesel::connection::{TransactionDepthChange, TransactionManagerStatus};
use diesel_async::pooled_connection::{bb8, deadpool};
use diesel_async::{AnsiTransactionManager, AsyncPgConnection, SimpleAsyncConnection, TransactionManager};

use super::value::Statement;
use crate::backend::sql::driver::{Connection, Reply};
use crate::backend::sql::error::{SqlError, SqlResult};
use crate::backend::sql::value::{Param, Rows};

pub(super) enum Pooled {
    Deadpool(deadpool::Object<AsyncPgConnection>),
    Bb8(bb8::PooledConnection<'static, AsyncPgConnection>),
}

pub struct DieselConnection {
    pooled: Pooled,
    /// A `query_once` has failed or was dropped inside its transaction, which the session does not know of.
    has_stray_transaction: bool,
}

impl DieselConnection {
    pub(super) fn new(pooled: Pooled) -> SqlResult<Self> {
        let mut connection = Self { pooled, has_stray_transaction: false };
        if connection.depth()? > 0 {
            return Err(SqlError::refused(
                "the pool's connection is inside a transaction, as after `begin_test_transaction`, which ours would commit",
            ));
        }
        Ok(connection)
    }

    fn manager(&mut self) -> &mut TransactionManagerStatus {
        AnsiTransactionManager::transaction_manager_status_mut(&mut **self)
    }

    fn depth(&mut self) -> SqlResult<u32> {
        Ok(self.manager().transaction_depth()?.map_or(0, NonZeroU32::get))
    }

    /// The connection, for the next request.
    async fn ready(&mut self) -> SqlResult<&mut AsyncPgConnection> {
        if self.has_stray_transaction {
            self.end("ROLLBACK").await?;
        }
        Ok(self)
    }

    async fn start(&mut self, script: &str) -> SqlResult<()> {
        self.manager().transaction_state()?.change_transaction_depth(TransactionDepthChange::IncreaseDepth)?;
        Ok(self.batch_execute(script).await?)
    }

    async fn end(&mut self, script: &str) -> SqlResult<()> {
        self.batch_execute(script).await?;
        *self.manager() = TransactionManagerStatus::default();
        self.has_stray_transaction = false;
        Ok(())
    }
}

impl Connection for DieselConnection {
    fn query<'a>(&'a mut self, sql: &'static str, params: &'a [Param<'a>]) -> Reply<'a, Rows> {
        Box::pin(async move { Statement::cached(sql, params).query(self.ready().await?).await })
    }

    fn execute<'a>(&'a mut self, sql: &'static str, params: &'a [Param<'a>]) -> Reply<'a, u64> {
        Box::pin(async move { Statement::cached(sql, params).execute(self.ready().await?).await })
    }

    fn script<'a>(&'a mut self, sql: &'a str) -> Reply<'a, ()> {
        Box::pin(async move { Ok(self.ready().await?.batch_execute(sql).await?) })
    }

    /// diesel gives no rows of a script.
    fn query_once<'a>(&'a mut self, settings: &'static str, sql: &'a str) -> Reply<'a, Rows> {
        Box::pin(async move {
            self.ready().await?;
            if settings.is_empty() {
                return Statement::once(sql).query(self).await;
            }
            self.has_stray_transaction = true;
            self.start(&["BEGIN;", settings].concat()).await?;
            let rows = Statement::once(sql).query(self).await?;
            self.end("COMMIT").await.map(|()| rows)
        })
    }

    fn begin(&mut self) -> Reply<'_, ()> {
        Box::pin(async move {
            self.ready().await?;
            self.start("BEGIN").await
        })
    }

    /// diesel does not roll back a nested transaction that is dropped, so half of its writes may stand.
    fn commit(&mut self) -> Reply<'_, ()> {
        Box::pin(async move {
            if !matches!(self.depth(), Ok(0 | 1)) {
                return Err(SqlError::refused("a nested transaction was left open"));
            }
            self.end("COMMIT").await
        })
    }

    fn roll_back(&mut self) -> Reply<'_, ()> {
        Box::pin(self.end("ROLLBACK"))
    }

    fn close(mut self: Box<Self>) -> Reply<'static, ()> {
        // bb8 cannot detach a connection, but closes one that comes back broken.
        self.manager().set_in_error();
        if let Pooled::Deadpool(connection) = self.pooled {
            drop(deadpool::Object::take(connection));
        }
        Box::pin(async { Ok(()) })
    }
}

impl Deref for DieselConnection {
    type Target = AsyncPgConnection;

    fn deref(&self) -> &AsyncPgConnection {
        match &self.pooled {
            Pooled::Deadpool(connection) => connection,
            Pooled::Bb8(connection) => connection,
        }
    }
}

impl DerefMut for DieselConnection {
    fn deref_mut(&mut self) -> &mut AsyncPgConnection {
        match &mut self.pooled {
            Pooled::Deadpool(connection) => connection,
            Pooled::Bb8(connection) => connection,
        }
    }
}
