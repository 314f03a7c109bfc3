//! A key store whose requests go wrong on demand.

use std::fmt;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use crate::backend::store::{Entry, KeyStore, RecordId, StoreError, Swap, Version, Write};

/// What becomes of one request to a [`FaultyStore`].
///
/// ```
/// use resilience::testing::StoreFault;
///
/// assert_eq!(StoreFault::default(), StoreFault::Healthy);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum StoreFault {
    /// Nothing goes wrong.
    #[default]
    Healthy,
    /// It fails without reaching the store.
    Fail,
    /// It takes effect, and then fails.
    LoseReply,
    /// It takes effect, and is sent again. The caller gets the second reply.
    SendTwice,
    /// It succeeds, and a copy reaches the store this much later.
    Echo(Duration),
    /// It takes this long to reach the store.
    Delay(Duration),
    /// It takes effect at once, and its reply takes this long.
    DelayReply(Duration),
    /// It fails at once, and yet reaches the store this much later.
    LandLate(Duration),
    /// It never reaches the store, and never ends.
    Hang,
    /// It takes effect, and never ends.
    HangAfter,
}

impl StoreFault {
    /// Makes `request` meet this fault. `None` if its caller gets a failure in place of the reply.
    pub(super) async fn send<F: Future<Output: Send> + Send + 'static>(
        self,
        request: impl Fn() -> F,
    ) -> Option<F::Output> {
        match self {
            Self::Hang => pending().await,
            Self::Delay(delay) => sleep(delay).await,
            Self::SendTwice => drop(request().await),
            Self::Echo(delay) | Self::LandLate(delay) => {
                let copy = request();
                tokio::spawn(async move {
                    sleep(delay).await;
                    copy.await
                });
            }
            _ => {}
        }
        if matches!(self, Self::Fail | Self::LandLate(_)) {
            return None;
        }
        let reply = request().await;
        match self {
            Self::HangAfter => pending().await,
            Self::DelayReply(delay) => sleep(delay).await,
            _ => {}
        }
        (self != Self::LoseReply).then_some(reply)
    }
}

type Choose = dyn Fn(Option<Write<'_>>) -> StoreFault + Send + Sync;

/// A store whose requests go wrong, to test what a program does in an outage.
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// use resilience::testing::{FaultyStore, StoreFault};
/// use resilience::{Error, ErrorKind, Idempotent, OnUnknown, store::MemoryStore};
///
/// let down = FaultyStore::new(MemoryStore::new(), |_write| StoreFault::Fail);
/// let charges = Idempotent::new("charge", down, |options| options)?;
/// let refused = charges.call::<Error>("alice", "order-7", &1250).run(OnUnknown::refuse(), |_| async { Ok(1) });
/// assert_eq!(refused.await.unwrap_err().kind(), ErrorKind::Store);
/// # Ok(()) }
/// ```
///
/// # Cancellation
/// A late request or a copy reaches the store even if its caller is dropped.
pub struct FaultyStore<S> {
    inner: Arc<S>,
    choose: Box<Choose>,
}

impl<S: KeyStore> FaultyStore<S> {
    /// `choose` gives each request its fault. It gets the write, or `None` for a read.
    pub fn new(inner: S, choose: impl Fn(Option<Write<'_>>) -> StoreFault + Send + Sync + 'static) -> Self {
        Self { inner: Arc::new(inner), choose: Box::new(choose) }
    }

    async fn send<T: Send, F: Future<Output = Result<T, StoreError>> + Send + 'static>(
        &self,
        write: Option<Write<'_>>,
        request: impl Fn(Arc<S>) -> F,
    ) -> Result<T, StoreError> {
        let reply = (self.choose)(write).send(move || request(Arc::clone(&self.inner))).await;
        reply.unwrap_or_else(|| Err(StoreError::new("the connection broke")))
    }
}

impl<S: KeyStore> KeyStore for FaultyStore<S> {
    const IN_PROCESS: bool = S::IN_PROCESS;

    async fn get(&self, id: RecordId) -> Result<Option<Entry>, StoreError> {
        self.send(None, move |store| async move { store.get(id).await }).await
    }

    async fn swap(&self, id: RecordId, expected: Option<Version>, write: Write<'_>) -> Result<Swap, StoreError> {
        let Write { version, value, keep, listed } = write;
        let request = move |store: Arc<S>| {
            let value = value.to_vec();
            async move { store.swap(id, expected, Write { version, value: &value, keep, listed }).await }
        };
        self.send(Some(write), request).await
    }

    async fn list(&self, after: Option<RecordId>, limit: usize) -> Result<Vec<(RecordId, Entry)>, StoreError> {
        self.send(None, move |store| async move { store.list(after, limit).await }).await
    }
}

impl<S> fmt::Debug for FaultyStore<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FaultyStore").finish_non_exhaustive()
    }
}
