//! Where a function's records are, and finding one there.
//!
//! A function with `transaction` has no store. Its records are in the table of whichever database a call passes, so
//! it may have several, and two stores may be open on the same one. A version tells copies of a record from others.

use crate::backend::key_store::{Entry, RecordId, Store};
#[cfg(feature = "sql")]
use crate::backend::store::open_tables;
use crate::error::{Error, ErrorKind};
use crate::idempotency::policy::{Idempotent, Tables};
use crate::idempotency::protocol::record::Record;
use crate::idempotency::protocol::request::{identify, parts_of};
use crate::idempotency::sandbox::{self, Sandbox};
use crate::util::key::Key;

impl Tables {
    /// The installed ones come first, because their schedulers know of the calls.
    fn stores(&self) -> Vec<Store> {
        let mut stores = Vec::<Store>::new();
        let open = if self.includes_open { open_tables() } else { Vec::new() };
        for store in self.installed.iter().cloned().chain(open) {
            if !stores.iter().any(|known| known.is(&store)) {
                stores.push(store);
            }
        }
        stores
    }
}

#[cfg(not(feature = "sql"))]
fn open_tables() -> Vec<Store> {
    Vec::new()
}

impl Idempotent {
    /// Empty if none is known.
    pub(super) fn known_stores(&self) -> Vec<Store> {
        match sandbox::current().map(Sandbox::store).or_else(|| self.0.store.get().cloned()) {
            Some(store) => vec![store],
            None => self.0.tables.lock().as_ref().map(Tables::stores).unwrap_or_default(),
        }
    }

    pub(super) fn stores(&self) -> Result<Vec<Store>, Error> {
        let stores = self.known_stores();
        if !stores.is_empty() {
            return Ok(stores);
        }
        if self.0.tables.lock().is_some() {
            let reason = &"no database is known for this function's transactions: give the registry's builder a SQL \
                           store that is open on it";
            return Err(self.refuse(ErrorKind::Config, reason));
        }
        self.store().map(|store| vec![store.into_owned()])
    }

    /// The entry for this scope and key, and the store that has it.
    pub(super) async fn find(
        &self,
        scope: &(impl Key + ?Sized),
        key: &(impl Key + ?Sized),
    ) -> Result<Option<(Store, RecordId, Entry)>, Error> {
        let (_, id) = identify(self, parts_of(scope), parts_of(key))?;
        let mut found = None::<(Store, RecordId, Entry)>;
        for store in self.stores()? {
            let entry = store.get(id).await.map_err(|error| self.store_failed(error))?;
            let Some(entry) = entry.filter(|entry| !matches!(Record::decode(entry), Ok(Record::Tombstone))) else {
                continue;
            };
            if found.as_ref().is_some_and(|(.., first)| first.version != entry.version) {
                let reason = &"several databases have a record for this key: choose one with `Idempotent::new`";
                return Err(self.refuse(ErrorKind::Config, reason));
            }
            found.get_or_insert((store, id, entry));
        }
        Ok(found)
    }
}
