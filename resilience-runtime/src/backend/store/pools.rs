//! Where a SQL store gets its connections: the pool that it lends, and one of its own beside that.
//!
//! Each pool is the other's fallback. So a request waits neither for the application's work nor for a connection
//! that the server will not allow.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::{Arc, Weak};
use std::task::Poll;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::time::sleep;

use crate::backend::key_store::{LOCK_WAIT, StoreError};
use crate::backend::sql::{Checkout, Database, Pool, PoolStatus, Session, SqlError, SqlErrorKind, SqlResult, bounded};
use crate::util::background;
use crate::util::clock::Timestamp;
use crate::util::timer::within;

const MAX_CONNECTIONS: u32 = 10;

/// How long one pool has to give a connection before the other is asked too.
const HEAD_START: Duration = Duration::from_millis(400);

/// How long the lent pool is asked first, once it has stood in for ours.
const FALLBACK_PERIOD: Duration = Duration::from_secs(30);

/// How often a request that waits for a SQLite pool looks whether that is used up.
const RECHECK: Duration = Duration::from_millis(5);

/// How often a request that waits for a new connection looks whether one has come back to the pool.
const RECHECK_IDLE: Duration = Duration::from_millis(50);

pub(super) struct Pools {
    /// Weak, so that the stores' thread keeps no pool of the application's alive.
    lent: Weak<dyn Pool>,
    /// `None` if the driver can make no second pool, or the database takes no connections but the lent pool's.
    pub(super) own: Option<Arc<dyn Pool>>,
    /// How the pool that is asked first stood at the start.
    pub(super) first: PoolStatus,
    /// Where the store's work runs.
    pub(super) runtime: Handle,
    falls_back_until: Mutex<Timestamp>,
}

impl Pools {
    /// Opens no connection yet. `takes_more` is false if no other pool can reach the same database.
    pub(super) fn beside(lent: &Arc<dyn Pool>, takes_more: bool) -> Result<Arc<Self>, StoreError> {
        let runtime = background::runtime()
            .map_err(|error| StoreError::new(format!("cannot start the stores' thread: {error}")))?;
        let _entered = runtime.enter();
        let size = lent.status().max_size.min(MAX_CONNECTIONS);
        let own = takes_more.then(|| Arc::clone(lent).sibling(size, LOCK_WAIT)).flatten();
        let (first, falls_back_until) = (own.as_ref().unwrap_or(lent).status(), Mutex::new(Timestamp::MIN));
        Ok(Arc::new(Self { lent: Arc::downgrade(lent), own, first, runtime: runtime.clone(), falls_back_until }))
    }

    /// A connection within `limit`, or else the reason why there is none.
    pub(super) async fn session(&self, limit: Duration) -> SqlResult<Session> {
        let lent = self.lent.upgrade().or_else(|| self.own.clone()).filter(|pool| !pool.status().is_closed);
        let lent = lent.ok_or_else(|| SqlError::new(SqlErrorKind::PoolClosed, "the pool is closed"))?;
        if self.first.database == Database::Sqlite {
            return bounded(limit.max(HEAD_START), self.local_session(&*lent)).await;
        }
        let own = self.own.as_ref().unwrap_or(&lent);
        match within(limit.saturating_sub(HEAD_START), Box::pin(self.remote_session(&**own, &*lent))).await {
            Some(Err(error)) if error.kind != SqlErrorKind::PoolTimedOut => Err(error),
            Some(Ok(session)) => Ok(session),
            _ => {
                let cause = bounded(HEAD_START, lent.diagnose()).await.err().unwrap_or_else(SqlError::pool_timed_out);
                Err(SqlError::refused(format!("cannot connect to PostgreSQL: {cause}")))
            }
        }
    }

    /// Gives back a connection whose requests have all succeeded.
    pub(super) async fn release(&self, session: Session) {
        // Closing the lent pool must close a SQLite file, and that waits for no connection of ours.
        if self.first.database == Database::Sqlite && self.is_own(&session) {
            let _ = session.close().await;
        } else {
            session.release();
        }
    }

    /// Whether a connection can be kept between requests without holding up the application or other requests.
    pub(super) fn can_spare(&self, session: &Session) -> bool {
        let is_closed = || self.lent.upgrade().is_some_and(|lent| lent.status().is_closed);
        self.is_own(session) && self.first.max_size > 1 && !is_closed()
    }

    fn is_own(&self, session: &Session) -> bool {
        self.own.is_some() && session.pool() == Some(self.first.id)
    }

    /// From the lent pool, unless that is used up.
    async fn local_session(&self, lent: &dyn Pool) -> SqlResult<Session> {
        let mut session = Checkout::of(lent).session(None);
        loop {
            if let Some(session) = within(RECHECK, session.as_mut()).await {
                return session;
            }
            let PoolStatus { has_idle, size, max_size, .. } = lent.status();
            if let Some(own) = self.own.as_ref().filter(|_| !has_idle && size >= max_size) {
                drop(session);
                return Checkout::of(&**own).session(None).await;
            }
        }
    }

    /// From our own pool, unless that cannot connect.
    async fn remote_session(&self, own: &dyn Pool, lent: &dyn Pool) -> SqlResult<Session> {
        let falls_back = Timestamp::now() < *self.falls_back_until.lock() && !own.status().has_idle;
        let [first, second] = if falls_back { [lent, own] } else { [own, lent] };
        let mut first = pin!(new_or_returned(first));
        let early = within(HEAD_START, first.as_mut()).await;
        if let Some(Ok(session)) = early {
            return Ok(session);
        }
        let second = pin!(async {
            let session = new_or_returned(second).await?;
            *self.falls_back_until.lock() =
                if falls_back { Timestamp::MIN } else { Timestamp::now() + FALLBACK_PERIOD };
            Ok(session)
        });
        if early.is_some() {
            return second.await;
        }
        race(first, second).await
    }
}

/// A pool that has begun to connect for a request keeps trying while the server is full, and does not give it a
/// connection that comes back meanwhile. All of a store's writes can be waiting for that one request.
pub(super) async fn new_or_returned(pool: &dyn Pool) -> SqlResult<Session> {
    let returned = async {
        loop {
            sleep(RECHECK_IDLE).await;
            if pool.status().has_idle
                && let Some(session @ Ok(_)) = within(HEAD_START, Checkout::of(pool).session(None)).await
            {
                return session;
            }
        }
    };
    race(pin!(Checkout::of(pool).session(None)), pin!(returned)).await
}

fn race<T>(
    mut first: Pin<&mut impl Future<Output = T>>,
    mut second: Pin<&mut impl Future<Output = T>>,
) -> impl Future<Output = T> {
    poll_fn(move |cx| match first.as_mut().poll(cx) {
        Poll::Pending => second.as_mut().poll(cx),
        ready @ Poll::Ready(_) => ready,
    })
}
