//! Where a SQL store gets its connections: the pool that it lends, and one of its own beside that.
//!
//! Each pool is the other's fallback. So a request waits neither for the application's work nor for a connection
//! that the server will not allow.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::{Arc, Weak};
use std::task::Poll;
use std::time::Duration;

use parking_lot::Mutex;
use sqlx::{Connection, Pool};
use tokio::time::sleep;

use crate::backend::key_store::LOCK_WAIT;
use crate::backend::sql::{Dialect, Pooled, bounded};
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

type Address<DB> = <<DB as sqlx::Database>::Connection as Connection>::Options;

#[derive(Debug)]
pub(super) struct Pools<DB: Dialect> {
    /// Weak, so that the stores' thread keeps no pool of the application's alive.
    lent: Weak<Pool<DB>>,
    pub(super) own: Pool<DB>,
    /// False if the database takes no connections but the lent pool's.
    takes_more: bool,
    /// The lent pool's address when we last copied it.
    copied: Mutex<Weak<Address<DB>>>,
    falls_back_until: Mutex<Timestamp>,
}

impl<DB: Dialect> Pools<DB> {
    /// Opens no connection yet. Call it on the runtime that is to look after them.
    pub(super) fn beside(lent: &Arc<Pool<DB>>, takes_more: bool) -> Self {
        let (options, address) = (lent.options().clone(), lent.connect_options());
        let size = options.get_max_connections().min(MAX_CONNECTIONS);
        let mut options = options.max_connections(size).min_connections(0).acquire_timeout(LOCK_WAIT);
        if !DB::IS_REMOTE {
            // Closing the lent pool must close the file, and that waits for no connection of ours.
            options = options.after_release(|_, _| Box::pin(async { Ok(false) }));
        }
        Self {
            lent: Arc::downgrade(lent),
            own: options.connect_lazy_with((*address).clone()),
            takes_more,
            copied: Mutex::new(Arc::downgrade(&address)),
            falls_back_until: Mutex::new(Timestamp::MIN),
        }
    }

    /// A connection within `limit`, or else the reason why there is none.
    pub(super) async fn session(&self, limit: Duration) -> sqlx::Result<Pooled<DB>> {
        let lent = self.lent()?;
        let lent = lent.as_deref().unwrap_or(&self.own);
        if !DB::IS_REMOTE {
            return bounded(limit.max(HEAD_START), self.local_session(lent)).await;
        }
        match within(limit.saturating_sub(HEAD_START), Box::pin(self.remote_session(lent))).await {
            None | Some(Err(sqlx::Error::PoolTimedOut)) => Err(self.connection_failure().await),
            Some(session) => session,
        }
    }

    /// Whether a connection can be kept between requests without holding up the application or other requests.
    #[cfg(feature = "postgres")]
    pub(super) fn can_spare(&self, session: &Pooled<DB>) -> bool {
        session.is_from(&self.own) && self.own.options().get_max_connections() > 1 && self.lent().is_ok()
    }

    /// Also follows its `set_connect_options`, by which passwords are rotated.
    fn lent(&self) -> sqlx::Result<Option<Arc<Pool<DB>>>> {
        let Some(lent) = self.lent.upgrade() else {
            return if self.takes_more { Ok(None) } else { Err(sqlx::Error::PoolClosed) };
        };
        let (address, mut copied) = (lent.connect_options(), self.copied.lock());
        if copied.as_ptr() != Arc::as_ptr(&address) {
            self.own.set_connect_options((*address).clone());
            *copied = Arc::downgrade(&address);
        }
        if lent.is_closed() { Err(sqlx::Error::PoolClosed) } else { Ok(Some(lent)) }
    }

    /// From the lent pool, unless that is used up.
    async fn local_session(&self, lent: &Pool<DB>) -> sqlx::Result<Pooled<DB>> {
        let mut session = Box::pin(Pooled::pooled(lent));
        loop {
            if let Some(session) = within(RECHECK, session.as_mut()).await {
                return session;
            }
            if self.takes_more && lent.num_idle() == 0 && lent.size() >= lent.options().get_max_connections() {
                drop(session);
                return Pooled::pooled(&self.own).await;
            }
        }
    }

    /// From our own pool, unless that cannot connect.
    async fn remote_session(&self, lent: &Pool<DB>) -> sqlx::Result<Pooled<DB>> {
        let falls_back = self.own.num_idle() == 0 && Timestamp::now() < *self.falls_back_until.lock();
        let [first, second] = if falls_back { [lent, &self.own] } else { [&self.own, lent] };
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

    /// A pool retries a refused connection until its timeout, and then hides the cause.
    async fn connection_failure(&self) -> sqlx::Error {
        let cause = bounded(HEAD_START, DB::Connection::connect_with(&self.own.connect_options())).await.err();
        let cause = cause.unwrap_or(sqlx::Error::PoolTimedOut);
        io::Error::other(format!("cannot connect to {}: {cause}", DB::NAME)).into()
    }
}

/// A pool that has begun to connect for a request keeps trying while the server is full, and does not give it a
/// connection that comes back meanwhile. All of a store's writes can be waiting for that one request.
pub(super) async fn new_or_returned<DB: Dialect>(pool: &Pool<DB>) -> sqlx::Result<Pooled<DB>> {
    let returned = async {
        loop {
            sleep(RECHECK_IDLE).await;
            if pool.num_idle() > 0
                && let Some(session @ Ok(_)) = within(HEAD_START, Box::pin(Pooled::pooled(pool))).await
            {
                return session;
            }
        }
    };
    race(pin!(Pooled::pooled(pool)), pin!(returned)).await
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
