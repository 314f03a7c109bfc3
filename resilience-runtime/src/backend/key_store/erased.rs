//! Any `KeyStore` behind one type, with every request admitted in turn and bounded in time.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use super::admission::{Admission, Permit, RenewalLoad, Ticket};
use super::{Entry, KeyStore, RecordId, STORE_WAIT, StoreError, Swap, Version, Write};
use crate::util::timer::within;

type Reply<'a, T> = Pin<Box<dyn Future<Output = Result<T, StoreError>> + Send + 'a>>;

trait ErasedStore: Send + Sync {
    fn get(&self, id: RecordId) -> Reply<'_, Option<Entry>>;
    fn swap<'a>(&'a self, id: RecordId, expected: Option<Version>, write: Write<'a>) -> Reply<'a, Swap>;
    fn list(&self, after: Option<RecordId>, limit: usize) -> Reply<'_, Vec<(RecordId, Entry)>>;
}

impl<S: KeyStore> ErasedStore for S {
    fn get(&self, id: RecordId) -> Reply<'_, Option<Entry>> {
        Box::pin(KeyStore::get(self, id))
    }

    fn swap<'a>(&'a self, id: RecordId, expected: Option<Version>, write: Write<'a>) -> Reply<'a, Swap> {
        Box::pin(KeyStore::swap(self, id, expected, write))
    }

    fn list(&self, after: Option<RecordId>, limit: usize) -> Reply<'_, Vec<(RecordId, Entry)>> {
        Box::pin(KeyStore::list(self, after, limit))
    }
}

/// The same for a SQL store and its clones, for as long as any of them lives.
pub(crate) type TableId = usize;

#[derive(Clone)]
pub(crate) struct Store {
    inner: Arc<dyn ErasedStore>,
    table: Option<TableId>,
    /// `None` for a store in this process, which has no queue to manage.
    admission: Option<Arc<Admission>>,
}

/// The right to send one request.
pub(crate) struct Admitted<'a> {
    store: &'a dyn ErasedStore,
    permit: Option<Permit<'a>>,
}

impl Store {
    pub(crate) fn new<S: KeyStore>(store: S) -> Self {
        #[cfg(any(feature = "sqlite", feature = "postgres"))]
        let table = crate::backend::store::table_of(&store);
        #[cfg(not(any(feature = "sqlite", feature = "postgres")))]
        let table = None;
        Self { inner: Arc::new(store), table, admission: (!S::IN_PROCESS).then(|| Arc::new(Admission::new())) }
    }

    /// For the conformance suite, whose requests must race.
    pub(crate) fn without_admission(store: impl KeyStore) -> Self {
        Self { inner: Arc::new(store), table: None, admission: None }
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.inner, &other.inner) || (self.is_sql() && self.table == other.table)
    }

    pub(crate) fn is_sql(&self) -> bool {
        self.table.is_some()
    }

    pub(crate) fn is_in_process(&self) -> bool {
        self.admission.is_none()
    }

    /// Waits for a turn. If this fails or is dropped, nothing was sent.
    pub(crate) async fn admit(&self, ticket: impl FnOnce() -> Ticket) -> Result<Admitted<'_>, StoreError> {
        let permit = match &self.admission {
            Some(admission) => Some(admission.admit(ticket()).await?),
            None => None,
        };
        Ok(Admitted { store: &*self.inner, permit })
    }

    /// This and the next two are for operators and recovery, behind the work of calls.
    pub(crate) async fn get(&self, id: RecordId) -> Result<Option<Entry>, StoreError> {
        self.admit(Ticket::background).await?.get(id).await
    }

    pub(crate) async fn swap(
        &self,
        id: RecordId,
        expected: Option<Version>,
        write: Write<'_>,
    ) -> Result<Swap, StoreError> {
        self.admit(Ticket::background).await?.swap(id, expected, write).await
    }

    pub(crate) async fn list(
        &self,
        after: Option<RecordId>,
        limit: usize,
    ) -> Result<Vec<(RecordId, Entry)>, StoreError> {
        let Admitted { store, permit } = self.admit(Ticket::background).await?;
        send(permit, store.list(after, limit)).await
    }

    pub(crate) fn can_keep_another_lease(&self) -> bool {
        self.admission.as_deref().is_none_or(Admission::can_keep_another_lease)
    }

    pub(crate) fn renewing_every(&self, interval: Duration) -> Option<RenewalLoad> {
        self.admission.as_ref().map(|admission| admission.renewing_every(interval))
    }
}

impl Admitted<'_> {
    pub(crate) async fn get(self, id: RecordId) -> Result<Option<Entry>, StoreError> {
        send(self.permit, self.store.get(id)).await
    }

    pub(crate) async fn swap(
        self,
        id: RecordId,
        expected: Option<Version>,
        write: Write<'_>,
    ) -> Result<Swap, StoreError> {
        Ok(send(self.permit, self.store.swap(id, expected, write)).await?.or_own(write.version))
    }
}

async fn send<T>(permit: Option<Permit<'_>>, request: Reply<'_, T>) -> Result<T, StoreError> {
    let silent = || Err(StoreError::new(format!("no answer within {STORE_WAIT:?}")));
    let reply = within(STORE_WAIT, request).await.unwrap_or_else(silent);
    if let Some(permit) = permit {
        permit.finish(&reply);
    }
    reply
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").finish_non_exhaustive()
    }
}
