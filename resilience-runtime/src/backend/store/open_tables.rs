//! The records tables that this process has opened, which is where functions with `transaction` keep their records.
//!
//! Those functions have no store, and a call may never come to tell of its pool. But a store opens each database at
//! start-up. A table is here from then until its pool is closed or gone, so there is one for each live pool.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::backend::key_store::{KeyStore, Store, TableId};

static OPEN: Mutex<BTreeMap<TableId, Store>> = Mutex::new(BTreeMap::new());

pub(crate) fn open_tables() -> Vec<Store> {
    OPEN.lock().values().cloned().collect()
}

/// Keeps a table among the open ones until it is dropped.
pub(super) struct OpenTable(TableId);

impl OpenTable {
    pub(super) fn new(id: TableId, store: impl KeyStore) -> Self {
        OPEN.lock().insert(id, Store::new(store));
        Self(id)
    }
}

impl Drop for OpenTable {
    fn drop(&mut self) {
        let _dropped_outside_the_lock = OPEN.lock().remove(&self.0);
    }
}

/// `None` unless this is one of the SQL stores.
pub(crate) fn table_of(store: &impl KeyStore) -> Option<TableId> {
    #[cfg(feature = "sqlite")]
    if let Some(store) = downcast::<super::SqliteStore>(store) {
        return Some(store.table_id());
    }
    #[cfg(feature = "postgres")]
    if let Some(store) = downcast::<super::PostgresStore>(store) {
        return Some(store.table_id());
    }
    None
}

fn downcast<S: KeyStore>(store: &dyn Any) -> Option<&S> {
    store.downcast_ref().or_else(|| store.downcast_ref::<Arc<S>>().map(Arc::as_ref))
}
