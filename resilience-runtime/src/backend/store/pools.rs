//! A SQL store's own connections.
//!
//! On the application's pool, renewals and outcomes would wait behind whatever the application does there.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use sqlx::{Connection, Pool};

use crate::backend::key_store::STORE_WAIT;
use crate::backend::sql::Dialect;

const MAX_CONNECTIONS: u32 = 10;

/// A request's wait for a connection and a lock. It ends before `STORE_WAIT`, so that the caller hears that
/// nothing was written.
pub(super) const LOCK_WAIT: Duration = Duration::from_secs(4);

type Address<DB> = <<DB as sqlx::Database>::Connection as Connection>::Options;

/// Makes the address of the store's connections from the application's.
pub(super) type Adapt<DB> = fn(Address<DB>) -> Address<DB>;

#[derive(Debug)]
pub(super) struct Pools<DB: Dialect> {
    /// Weak, so that the stores' thread keeps no pool of the application's alive.
    lent: Weak<Pool<DB>>,
    /// `None` if the database takes no connections but the application's.
    own: Option<(Pool<DB>, Adapt<DB>)>,
    /// The lent pool's address when we last copied it.
    copied: Arc<Mutex<Weak<Address<DB>>>>,
}

impl<DB: Dialect> Pools<DB> {
    /// Opens no connection yet. Call it on the runtime that is to look after them.
    pub(super) fn beside(lent: &Arc<Pool<DB>>, adapt: Option<Adapt<DB>>) -> Self {
        let (options, address) = (lent.options().clone(), lent.connect_options());
        let size = options.get_max_connections().min(MAX_CONNECTIONS);
        let options = options.max_connections(size).min_connections(0).acquire_timeout(STORE_WAIT);
        let own = adapt.map(|adapt| (options.connect_lazy_with(adapt((*address).clone())), adapt));
        Self { lent: Arc::downgrade(lent), own, copied: Arc::new(Mutex::new(Arc::downgrade(&address))) }
    }

    #[cfg(feature = "sqlite")]
    pub(super) fn has_own(&self) -> bool {
        self.own.is_some()
    }

    /// The pool for the store's work. It follows `set_connect_options`, by which passwords are rotated.
    pub(super) fn current(&self) -> sqlx::Result<Pool<DB>> {
        match (self.lent.upgrade(), &self.own) {
            (Some(lent), Some((own, adapt))) if !lent.is_closed() => {
                let (address, mut copied) = (lent.connect_options(), self.copied.lock());
                if copied.as_ptr() != Arc::as_ptr(&address) {
                    own.set_connect_options(adapt((*address).clone()));
                    *copied = Arc::downgrade(&address);
                }
                Ok(own.clone())
            }
            (Some(lent), None) => Ok(Pool::clone(&lent)),
            (None, Some((own, _))) => Ok(own.clone()),
            _ => Err(sqlx::Error::PoolClosed),
        }
    }

    pub(super) async fn close_own(&self) {
        if let Some((own, _)) = &self.own {
            own.close().await;
        }
    }
}

impl<DB: Dialect> Clone for Pools<DB> {
    fn clone(&self) -> Self {
        Self { lent: self.lent.clone(), own: self.own.clone(), copied: Arc::clone(&self.copied) }
    }
}
