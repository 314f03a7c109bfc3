//! Takes a connection from a pool, behind this process's other work for it.

use std::time::Duration;

use super::driver::{Connection, Database, Driver, Pool, PoolStatus, Reply};
use super::error::{SqlError, SqlResult};
use super::queue::Resource;
use super::session::{AsConnection, Origin, Session};
use crate::backend::scheduler::{Permit, Rank};
use crate::util::background::{self, finish_if_dropped};

/// A connection that has not been asked for yet. It keeps its pool alive, and so the pool's id taken.
pub(crate) struct Checkout<H = Box<dyn Connection>> {
    pub(crate) pool: PoolStatus,
    /// A closure, because only where it is made is `H` known to be one that a task can own.
    acquire: Box<dyn FnOnce(Option<Permit>) -> Reply<'static, Session<H>> + Send>,
}

impl Checkout {
    /// For our own statements.
    pub(crate) fn of(pool: &dyn Pool) -> Self {
        Self::new(pool.status(), pool.acquire(), |connection| &mut **connection, |connection| connection)
    }
}

impl<H: Connection + 'static> Checkout<H> {
    /// For a body.
    pub(crate) fn for_body<D: Driver<Connection = H>>(pool: &D::Pool) -> Self {
        Self::new(pool.status(), D::acquire(pool), |connection| connection, |connection| Box::new(connection))
    }
}

impl<H: Send + 'static> Checkout<H> {
    fn new(
        pool: PoolStatus,
        connection: Reply<'static, H>,
        as_connection: AsConnection<H>,
        erase: fn(H) -> Box<dyn Connection>,
    ) -> Self {
        let (origin, database) = (Origin { pool: pool.id, pool_size: pool.size, erase }, pool.database);
        let acquire = move |permit| -> Reply<'static, Session<H>> {
            let session = async move {
                let mut session = Session::new(connection.await?, as_connection, Some(origin), database);
                session.state.permit = permit;
                Ok(session)
            };
            if database == Database::Sqlite {
                return Box::pin(session);
            }
            // A pool would close the connection that it was opening or testing.
            Box::pin(finish_if_dropped(session, |rest| background::spawn(None, rest)))
        };
        Self { pool, acquire: Box::new(acquire) }
    }
}

impl<H> Checkout<H> {
    /// Waits in no queue of ours.
    pub(crate) fn session(self, permit: Option<Permit>) -> Reply<'static, Session<H>> {
        (self.acquire)(permit)
    }

    /// For a background task's transaction that writes. If the database has only one writer, this waits for
    /// the one at work, and no longer than `patience`, before it takes a connection.
    pub(crate) async fn session_to_write(self, patience: Duration) -> SqlResult<Session<H>> {
        let permit = self.pool.write_permit(patience).await?;
        self.writable_session(permit).await
    }

    /// For a call's transaction, of which there can be any number. `patience` is as above.
    pub(crate) async fn session_for_call(self, patience: Duration) -> SqlResult<Session<H>> {
        let permit = match self.pool.file_permit(Rank::Direct, patience).await? {
            Some(permit) => permit,
            None => self.pool.connection_permit(0, self.pool.acquire_timeout).await?,
        };
        self.writable_session(Some(permit)).await
    }

    async fn writable_session(self, permit: Option<Permit>) -> SqlResult<Session<H>> {
        let mut session = self.session(permit).await?;
        session.check_standby().await?;
        Ok(session)
    }
}

impl PoolStatus {
    /// A permit for one of the pool's connections. `reserved` of them are left for other work, unless that is all.
    pub(crate) async fn connection_permit(&self, reserved: u32, patience: Duration) -> SqlResult<Permit> {
        let capacity = self.max_size.saturating_sub(reserved).max(1);
        Resource::Pool(self.id.0).wait(capacity, Rank::Direct, patience).await.ok_or_else(SqlError::pool_timed_out)
    }

    /// A background task's permit to write. `None` if the database takes many writers at once.
    pub(crate) async fn write_permit(&self, patience: Duration) -> SqlResult<Option<Permit>> {
        self.file_permit(Rank::Owner, patience).await
    }

    async fn file_permit(&self, rank: Rank, patience: Duration) -> SqlResult<Option<Permit>> {
        let Some(file) = self.file.clone() else { return Ok(None) };
        let permit = Resource::File(file).wait(1, rank, patience).await;
        permit.map(Some).ok_or_else(|| SqlError::locked("other writers kept the database busy"))
    }
}
