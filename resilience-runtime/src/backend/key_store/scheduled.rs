//! Any `KeyStore` behind one type, with every request scheduled and bounded in time.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::{
    BatchLimits, Entry, KeyStore, RecordId, Reply, STORE_WAIT, StoreError, StoreId, Swap, SwapRequest, Version, Write,
};
use crate::backend::scheduler::{Answers, Batch, BatchWriter, Batcher, Permit, Rank, Scheduler, Ticket};
use crate::util::clock::Timestamp;
use crate::util::timer::within;

/// The share of a node's throughput that renewals may need. The rest is room for it to slow down.
const RENEWAL_SHARE: f64 = 0.5;

/// `KeyStore` as a trait object.
trait ErasedStore: Send + Sync {
    fn get(&self, id: RecordId) -> Reply<'_, Option<Entry>>;
    fn swap<'a>(&'a self, request: SwapRequest<'a>) -> Reply<'a, Swap>;
    fn swap_batch<'a>(&'a self, requests: &'a [SwapRequest<'a>]) -> Reply<'a, Answers>;
    fn list(&self, after: Option<RecordId>, limit: usize) -> Reply<'_, Vec<(RecordId, Entry)>>;
    fn batch_limits(&self) -> Option<BatchLimits>;
    fn node_of(&self, id: RecordId) -> u16;
    fn batcher(&self) -> Option<&Arc<Batcher>>;
}

impl<S: KeyStore> ErasedStore for S {
    fn get(&self, id: RecordId) -> Reply<'_, Option<Entry>> {
        Box::pin(KeyStore::get(self, id))
    }

    fn swap<'a>(&'a self, request: SwapRequest<'a>) -> Reply<'a, Swap> {
        Box::pin(KeyStore::swap(self, request.id, request.expected, request.write))
    }

    fn swap_batch<'a>(&'a self, requests: &'a [SwapRequest<'a>]) -> Reply<'a, Answers> {
        Box::pin(KeyStore::swap_batch(self, requests))
    }

    fn list(&self, after: Option<RecordId>, limit: usize) -> Reply<'_, Vec<(RecordId, Entry)>> {
        Box::pin(KeyStore::list(self, after, limit))
    }

    fn batch_limits(&self) -> Option<BatchLimits> {
        KeyStore::batch_limits(self)
    }

    fn node_of(&self, id: RecordId) -> u16 {
        KeyStore::node_of(self, id)
    }

    fn batcher(&self) -> Option<&Arc<Batcher>> {
        KeyStore::batcher(self)
    }
}

#[derive(Clone)]
pub(crate) struct Store {
    pub(crate) id: StoreId,
    inner: Arc<dyn ErasedStore>,
    /// `None` for a store in this process, whose requests never queue.
    nodes: Option<Arc<Mutex<Nodes>>>,
}

/// By [`KeyStore::node_of`].
type Nodes = BTreeMap<u16, Arc<Node>>;

/// The queues of one server. Each is judged apart, so that one that is down holds up no other.
struct Node {
    requests: Arc<Scheduler>,
    /// In place of `requests` for the writes, if the store takes batches.
    writes: Option<Arc<Batcher>>,
    /// Requests a second that the long leases need.
    renewals: Mutex<f64>,
}

/// Counts a lease's renewals against its node's throughput until it is dropped.
pub(crate) struct RenewalLoad {
    node: Arc<Node>,
    per_second: f64,
}

impl Store {
    pub(crate) fn new<S: KeyStore>(store: S) -> Self {
        Self { nodes: (!S::IN_PROCESS).then(Arc::default), ..Self::unscheduled(store) }
    }

    /// For the conformance suite, whose requests must race.
    pub(crate) fn unscheduled(store: impl KeyStore) -> Self {
        let id = KeyStore::batcher(&store).map_or_else(StoreId::fresh, |batcher| batcher.id);
        Self { id, inner: Arc::new(store), nodes: None }
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        self.id == other.id
    }

    /// Only the SQL stores have a batcher of their own.
    pub(crate) fn is_sql(&self) -> bool {
        self.inner.batcher().is_some()
    }

    pub(crate) fn node_of(&self, id: RecordId) -> u16 {
        self.inner.node_of(id)
    }

    pub(crate) fn is_in_process(&self) -> bool {
        self.nodes.is_none()
    }

    pub(crate) async fn get_ranked(
        &self,
        ticket: impl FnOnce() -> Ticket,
        id: RecordId,
    ) -> Result<Option<Entry>, StoreError> {
        send(admit(self.node(id), ticket).await?, self.inner.get(id)).await
    }

    /// `sent` gets the time at which the write left its queue. If that is `None` once this has failed or been dropped,
    /// nothing was written.
    pub(crate) async fn swap_ranked(
        &self,
        ticket: impl FnOnce() -> Ticket,
        request: SwapRequest<'_>,
        sent: &mut Option<Timestamp>,
    ) -> Result<Swap, StoreError> {
        let node = self.node(request.id);
        let swap = if let Some(batcher) = node.as_ref().and_then(|node| node.writes.as_ref()) {
            Box::pin(batcher.swap(ticket(), request, sent)).await
        } else {
            let permit = admit(node, ticket).await?;
            *sent = Some(Timestamp::now());
            send(permit, self.inner.swap(request)).await
        };
        Ok(swap?.or_own(request.write.version))
    }

    /// This and the next two are for operators and recovery, behind the work of calls.
    pub(crate) async fn get(&self, id: RecordId) -> Result<Option<Entry>, StoreError> {
        self.get_ranked(clean_up_ticket, id).await
    }

    pub(crate) async fn swap(
        &self,
        id: RecordId,
        expected: Option<Version>,
        write: Write<'_>,
    ) -> Result<Swap, StoreError> {
        self.swap_ranked(clean_up_ticket, SwapRequest { id, expected, write }, &mut None).await
    }

    pub(crate) async fn list(
        &self,
        after: Option<RecordId>,
        limit: usize,
    ) -> Result<Vec<(RecordId, Entry)>, StoreError> {
        let node = self.node(after.unwrap_or(RecordId([0; 32])));
        send(admit(node, clean_up_ticket).await?, self.inner.list(after, limit)).await
    }

    /// Passes no queue.
    pub(crate) async fn swap_batch(&self, requests: &[SwapRequest<'_>]) -> Result<Answers, StoreError> {
        let answers = send(None, self.inner.swap_batch(requests)).await?;
        if answers.len() != requests.len() {
            let (answers, writes) = (answers.len(), requests.len());
            return Err(StoreError::new(format!("`swap_batch` gave {answers} answers for {writes} writes")));
        }
        Ok(answers)
    }

    pub(crate) fn can_keep_another_lease(&self, id: RecordId) -> bool {
        self.node(id).is_none_or(|node| {
            let throughput = node.writes.as_deref().map_or_else(|| node.requests.throughput(), Batcher::throughput);
            *node.renewals.lock() < RENEWAL_SHARE * throughput
        })
    }

    pub(crate) fn renewing_every(&self, id: RecordId, interval: Duration) -> Option<RenewalLoad> {
        let (node, per_second) = (self.node(id)?, interval.as_secs_f64().recip());
        *node.renewals.lock() += per_second;
        Some(RenewalLoad { node, per_second })
    }

    fn node(&self, id: RecordId) -> Option<Arc<Node>> {
        let (nodes, number) = (self.nodes.as_ref()?, self.node_of(id));
        let new = || {
            let batcher = |limits| Batcher::new(Self { nodes: None, ..self.clone() }, limits, None);
            let writes = self.inner.batcher().cloned().or_else(|| self.inner.batch_limits().map(batcher));
            Arc::new(Node { requests: Scheduler::adaptive(), writes, renewals: Mutex::default() })
        };
        Some(Arc::clone(nodes.lock().entry(number).or_insert_with(new)))
    }
}

impl BatchWriter for Store {
    fn write<'a>(&'a self, batch: &'a mut Batch) -> Reply<'a, Answers> {
        Box::pin(async move {
            let requests = batch.take();
            if requests.is_empty() { Ok(Vec::new()) } else { self.swap_batch(&requests).await }
        })
    }
}

fn clean_up_ticket() -> Ticket {
    Ticket { rank: Rank::CleanUp, order: 0, until: Timestamp::now() + STORE_WAIT }
}

async fn admit(node: Option<Arc<Node>>, ticket: impl FnOnce() -> Ticket) -> Result<Option<Permit>, StoreError> {
    let Some(node) = node else { return Ok(None) };
    Box::pin(node.requests.admit(ticket())).await.map(Some)
}

async fn send<T>(permit: Option<Permit>, request: Reply<'_, T>) -> Result<T, StoreError> {
    let reply = within(STORE_WAIT, request).await.unwrap_or_else(|| Err(StoreError::silence()));
    if let Some(permit) = permit {
        permit.finish(&reply);
    }
    reply
}

impl Drop for RenewalLoad {
    fn drop(&mut self) {
        *self.node.renewals.lock() -= self.per_second;
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").finish_non_exhaustive()
    }
}
