//! A sea-orm transaction as a [`Connection`].
//!
//! sea-orm lends a connection only inside a transaction. Its `commit` and `rollback` give the connection up, and go by a
//! count of nested transactions that we cannot read: with one left open, `commit` commits nothing and gives `Ok`. So we
//! end the transaction in SQL, and begin an empty one in the same request. The guard's drop rolls that back.
//!
//! A nested `begin` that fails or is dropped ends the whole transaction, and the guard's drop then sends nothing. So where
//! no transaction is open we begin none: it would go back to the pool, and swallow the application's next writes.

use std::ops::{Deref, DerefMut};

use sea_orm::{ConnectionTrait, DatabaseTransaction};

use super::value::{execute, query};
use crate::backend::sql::driver::{Connection, MAX_UNREAD_ERRORS, Reply, send_and_forget};
use crate::backend::sql::error::SqlResult;
use crate::backend::sql::value::{Param, Rows};

/// The SQLSTATE for "no transaction is open".
const NO_TRANSACTION: &str = "25P01";

pub struct SeaOrmConnection {
    transaction: DatabaseTransaction,
    /// Whether the open transaction is the session's. If not, each statement must commit by itself.
    has_begun: bool,
    /// Whether the guard's transaction has ended with no empty one in its place.
    is_outside_transaction: bool,
}

impl SeaOrmConnection {
    pub(super) fn new(transaction: DatabaseTransaction) -> Self {
        Self { transaction, has_begun: false, is_outside_transaction: false }
    }

    async fn commit_unless_begun<T>(&mut self, answer: SqlResult<T>) -> SqlResult<T> {
        if self.has_begun {
            return answer;
        }
        // After an error this is a rollback.
        let committed = self.commit().await;
        answer.and_then(|answer| committed.map(|()| answer))
    }
}

impl Connection for SeaOrmConnection {
    fn query<'a>(&'a mut self, sql: &'static str, params: &'a [Param<'a>]) -> Reply<'a, Rows> {
        Box::pin(async move {
            let rows = query(&self.transaction, sql, params).await;
            self.commit_unless_begun(rows).await
        })
    }

    fn execute<'a>(&'a mut self, sql: &'static str, params: &'a [Param<'a>]) -> Reply<'a, u64> {
        Box::pin(async move {
            let changed = execute(&self.transaction, sql, params).await;
            self.commit_unless_begun(changed).await
        })
    }

    fn script<'a>(&'a mut self, sql: &'a str) -> Reply<'a, ()> {
        Box::pin(async move { Ok(self.transaction.execute_unprepared(sql).await.map(drop)?) })
    }

    fn query_once<'a>(&'a mut self, _settings: &'static str, sql: &'a str) -> Reply<'a, Rows> {
        Box::pin(async move {
            let rows = query(&self.transaction, sql, &[]).await;
            self.commit_unless_begun(rows).await
        })
    }

    fn begin(&mut self) -> Reply<'_, ()> {
        self.has_begun = true;
        Box::pin(async move {
            if self.is_outside_transaction {
                self.script("BEGIN").await?;
                self.is_outside_transaction = false;
            }
            Ok(())
        })
    }

    /// Not `COMMIT; BEGIN`: an error of the second would pass for a refusal of the first.
    fn commit(&mut self) -> Reply<'_, ()> {
        Box::pin(async move {
            match self.script("COMMIT AND CHAIN").await {
                // The body has ended the transaction, so what followed has committed by itself.
                Err(error) if error.has_code(&[NO_TRANSACTION]) => self.is_outside_transaction = true,
                committed => committed?,
            }
            self.has_begun = false;
            Ok(())
        })
    }

    fn roll_back(&mut self) -> Reply<'_, ()> {
        Box::pin(async move {
            let (mut script, mut unread_errors) = ("ROLLBACK AND CHAIN", 0..MAX_UNREAD_ERRORS);
            while let Err(error) = self.script(script).await {
                // An earlier request may have left this error, so a rollback is still due.
                if error.has_code(&[NO_TRANSACTION]) {
                    script = "ROLLBACK";
                    self.is_outside_transaction = true;
                }
                if !error.is_answer() || unread_errors.next().is_none() {
                    return Err(error);
                }
            }
            self.has_begun = false;
            Ok(())
        })
    }

    /// sea-orm cannot detach a connection, so its session is ended. sqlx tests each one that comes back, and closes it.
    fn close(mut self: Box<Self>) -> Reply<'static, ()> {
        send_and_forget(self.script("ROLLBACK; SELECT pg_terminate_backend(pg_backend_pid())"));
        Box::pin(async { Ok(()) })
    }
}

impl Deref for SeaOrmConnection {
    type Target = DatabaseTransaction;

    fn deref(&self) -> &DatabaseTransaction {
        &self.transaction
    }
}

impl DerefMut for SeaOrmConnection {
    fn deref_mut(&mut self) -> &mut DatabaseTransaction {
        &mut self.transaction
    }
}
