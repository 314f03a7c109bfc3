//! Takes a connection from a pool, and gives it back clean, whenever its user is dropped.

use std::io;
use std::time::Duration;

use sqlx::Pool;
use sqlx::pool::PoolConnection;
use tokio::runtime::Handle;

use super::claim::MAX_UNREAD_ERRORS;
use super::{Session, Slot, State};
use crate::backend::scheduler::{Permit, Rank};
use crate::backend::sql::dialect::Dialect;
use crate::backend::sql::failover::{self, address};
use crate::backend::sql::queue::Resource;
use crate::util::background;
use crate::util::timer::within;

/// The pool's own check of a returned connection has no time limit, so a silent one would keep its slot.
const RETURN_WAIT: Duration = Duration::from_secs(2);

pub(crate) type Pooled<DB> = Session<PoolConnection<DB>, DB>;

/// What a session needs to give its connection back.
pub(super) struct Checkout<H, DB: Dialect> {
    pool: Pool<DB>,
    pub(super) end: fn(&mut Session<H, DB>, Self),
}

impl<DB: Dialect> Pooled<DB> {
    /// For a background task's transaction that writes. If the database has only one writer, this waits for
    /// the one at work, and no longer than `patience`, before it takes a connection.
    pub(crate) async fn to_write(pool: &Pool<DB>, patience: Duration) -> sqlx::Result<Self> {
        Self::acquire(pool, write_permit(pool, patience).await?).await
    }

    /// For a call's transaction, of which there can be any number. `patience` is as above.
    pub(crate) async fn for_call(pool: &Pool<DB>, patience: Duration) -> sqlx::Result<Self> {
        let permit = match file_permit(pool, Rank::Direct, patience).await? {
            Some(permit) => permit,
            None => connection_permit(pool, 0, pool.options().get_acquire_timeout()).await?,
        };
        Self::acquire(pool, Some(permit)).await
    }

    /// Takes no permit.
    pub(crate) async fn pooled(pool: &Pool<DB>) -> sqlx::Result<Self> {
        Self::acquire(pool, None).await
    }

    async fn acquire(pool: &Pool<DB>, permit: Option<Permit>) -> sqlx::Result<Self> {
        let (acquire, pool) = (pool.acquire(), pool.clone());
        let session = async move {
            let mut session = Self::new(acquire.await?, |connection| connection);
            (session.permit, session.checkout) = (permit, Some(Checkout { pool, end: Self::give_back }));
            Ok(session)
        };
        if !DB::IS_REMOTE {
            return session.await;
        }
        // If this were dropped, sqlx would close the connection that it was opening or testing.
        background::finish_if_dropped(session, |rest| background::spawn(None, rest)).await
    }

    /// As a drop, but an idle SQLite connection is back in its pool, or closed by it, when this returns.
    pub(crate) async fn release(mut self) {
        if !DB::IS_REMOTE && self.state == State::Closed {
            self.return_to_pool().await;
        }
    }

    #[cfg(feature = "postgres")]
    pub(crate) fn is_from(&self, pool: &Pool<DB>) -> bool {
        self.checkout.as_ref().is_some_and(|checkout| address(&checkout.pool) == address(pool))
    }

    /// For a connection that has gone silent.
    pub(crate) fn close(mut self) {
        self.checkout = None;
        drop(self.handle.0.take().map(PoolConnection::detach));
    }

    fn give_back(&mut self, checkout: Checkout<PoolConnection<DB>, DB>) {
        let runtime = if DB::IS_REMOTE {
            Handle::try_current().ok()
        } else {
            // All of the file's writers wait for our permit, and the caller's runtime may be about to sit idle.
            (self.state != State::Closed).then(background::runtime).and_then(Result::ok)
        };
        let Some(runtime) = runtime else { return };
        let record = self.claim.as_ref().and_then(|claim| Resource::Record(claim.id).take());
        let rest = Self {
            handle: Slot(self.handle.0.take()),
            claim: self.claim.take(),
            settled: self.settled.take(),
            permit: self.permit.take(),
            checkout: None,
            ..*self
        };
        runtime.spawn(rest.clean_up(checkout.pool, record));
    }

    async fn clean_up(mut self, pool: Pool<DB>, record: Option<Permit>) {
        let is_reusable = !self.is_suspect || within(self.patience, Box::pin(self.recover(&pool))).await == Some(true);
        drop(record);
        if !DB::IS_REMOTE {
            return;
        }
        if !is_reusable {
            return self.close();
        }
        self.return_to_pool().await;
    }

    async fn return_to_pool(&mut self) {
        self.checkout = None;
        if let Some(mut connection) = self.handle.0.take() {
            // Hidden, and so exempt from semver: the manifest pins sqlx-core.
            within(RETURN_WAIT, Box::pin(connection.return_to_pool())).await;
        }
    }

    /// Whether the connection is worth keeping. The pool would close any that has an unread error.
    async fn recover(&mut self, pool: &Pool<DB>) -> bool {
        if self.state != State::Closed {
            self.roll_back().await;
        }
        for _ in 0..MAX_UNREAD_ERRORS {
            match DB::is_read_only(self.connection()).await {
                Ok(is_read_only) => return !is_read_only || !failover::may_close(pool),
                Err(sqlx::Error::Database(_)) => {}
                Err(_) => break,
            }
        }
        false
    }
}

/// A permit for one of the pool's connections. `reserved` of them are left for other work, unless that is all.
pub(crate) async fn connection_permit<DB: Dialect>(
    pool: &Pool<DB>,
    reserved: u32,
    patience: Duration,
) -> sqlx::Result<Permit> {
    let capacity = pool.options().get_max_connections().saturating_sub(reserved).max(1);
    let permit = Resource::Pool(address(pool)).wait(capacity, Rank::Direct, patience);
    permit.await.ok_or(sqlx::Error::PoolTimedOut)
}

/// A background task's permit to write. `None` if the database takes many writers at once.
pub(crate) async fn write_permit<DB: Dialect>(pool: &Pool<DB>, patience: Duration) -> sqlx::Result<Option<Permit>> {
    file_permit(pool, Rank::Owner, patience).await
}

async fn file_permit<DB: Dialect>(pool: &Pool<DB>, rank: Rank, patience: Duration) -> sqlx::Result<Option<Permit>> {
    let Some(file) = DB::single_writer_file(&pool.connect_options()).map(ToOwned::to_owned) else { return Ok(None) };
    let late = || io::Error::new(io::ErrorKind::ResourceBusy, "other writers kept the database busy");
    Ok(Some(Resource::File(file).wait(1, rank, patience).await.ok_or_else(late)?))
}
