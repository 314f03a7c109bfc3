//! The `KeyStore` trait and the values that cross it.

mod admission;
mod erased;

use std::error::Error as StdError;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use uuid::Uuid;

use self::admission::NotAdmitted;
pub(crate) use self::admission::{Rank, Ticket};
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub(crate) use self::erased::TableId;
pub(crate) use self::erased::{Admitted, Store};

/// The longest wait for a store, with or without a `#[timeout]`.
pub(crate) const STORE_WAIT: Duration = Duration::from_secs(5);

/// A map from [`RecordId`] to bytes, with compare-and-swap and expiry.
///
/// - An entry lives for its write's `keep`, on the store's clock, and is never dropped sooner. A
///   store that has no room refuses new ids with [`StoreError::full`].
/// - An expired entry is absent, for every method.
/// - Once a write is acknowledged, every later call sees it or a later write.
///
/// Times are durations since an epoch of the store's choice, the same for all who share the store.
///
/// ```
/// use resilience::store::{KeyStore, MemoryStore, RecordId};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), resilience::store::StoreError> {
/// assert_eq!(MemoryStore::new().get(RecordId([7; 32])).await?, None);
/// # Ok(())
/// # }
/// ```
///
/// # Cancellation
/// Any of these futures may be dropped at any await. A dropped or failed `swap` may still take
/// effect, whole or not at all.
pub trait KeyStore: Send + Sync + 'static {
    /// Whether calls need no round trip. A call then reads before it claims, which makes a replay cheap,
    /// and its requests never queue.
    const IN_PROCESS: bool = false;

    /// The entry for `id`.
    fn get(&self, id: RecordId) -> impl Future<Output = Result<Option<Entry>, StoreError>> + Send;

    /// Writes in one atomic step, if the entry's version is `expected`. `None` expects no entry.
    fn swap(
        &self,
        id: RecordId,
        expected: Option<Version>,
        write: Write<'_>,
    ) -> impl Future<Output = Result<Swap, StoreError>> + Send;

    /// The first `limit` entries that were written with `listed` and whose ids are above `after`, in
    /// the order of their ids. Fewer than `limit` means that there are no more.
    fn list(
        &self,
        after: Option<RecordId>,
        limit: usize,
    ) -> impl Future<Output = Result<Vec<(RecordId, Entry)>, StoreError>> + Send;
}

impl<S: KeyStore> KeyStore for Arc<S> {
    const IN_PROCESS: bool = S::IN_PROCESS;

    fn get(&self, id: RecordId) -> impl Future<Output = Result<Option<Entry>, StoreError>> + Send {
        S::get(self, id)
    }

    fn swap(
        &self,
        id: RecordId,
        expected: Option<Version>,
        write: Write<'_>,
    ) -> impl Future<Output = Result<Swap, StoreError>> + Send {
        S::swap(self, id, expected, write)
    }

    fn list(
        &self,
        after: Option<RecordId>,
        limit: usize,
    ) -> impl Future<Output = Result<Vec<(RecordId, Entry)>, StoreError>> + Send {
        S::list(self, after, limit)
    }
}

/// The SHA-256 digest of a record's name, scope and key.
///
/// ```
/// let id = resilience::store::RecordId([7; 32]);
/// let shard = id.0[0] % 4;
/// assert_eq!(shard, 3);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RecordId(pub [u8; 32]);

/// Names one write. The writer makes it, so that a write that is sent twice recognises itself.
///
/// ```
/// use resilience::store::Version;
///
/// assert_ne!(Version::fresh(), Version::fresh());
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Version(pub [u8; 16]);

impl Version {
    /// A version that no other write has, in this process or any other.
    #[must_use]
    pub fn fresh() -> Self {
        static START: LazyLock<u128> = LazyLock::new(|| Uuid::new_v4().as_u128());
        static MADE: AtomicU64 = AtomicU64::new(0);
        Self(START.wrapping_add(MADE.fetch_add(1, Relaxed).into()).to_be_bytes())
    }
}

/// What to store.
///
/// ```
/// use resilience::store::{Entry, Write};
///
/// fn stored(write: Write<'_>, now: std::time::Duration) -> Entry {
///     Entry { version: write.version, value: write.value.to_vec(), written_at: now, read_at: now }
/// }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Write<'a> {
    /// The entry's new version.
    pub version: Version,
    /// The record, as opaque bytes.
    pub value: &'a [u8],
    /// How long from now the entry lives.
    pub keep: Duration,
    /// Whether [`KeyStore::list`] returns the entry. Only unfinished operations are listed.
    pub listed: bool,
}

#[cfg(any(feature = "sqlite", feature = "postgres"))]
impl Write<'_> {
    pub(crate) fn into_owned(self) -> OwnedWrite {
        OwnedWrite { version: self.version, value: self.value.to_vec(), keep: self.keep, listed: self.listed }
    }
}

/// A [`Write`] that outlives its caller.
#[cfg(any(feature = "sqlite", feature = "postgres"))]
#[derive(Debug)]
pub(crate) struct OwnedWrite {
    pub(crate) version: Version,
    pub(crate) value: Vec<u8>,
    pub(crate) keep: Duration,
    pub(crate) listed: bool,
}

#[cfg(any(feature = "sqlite", feature = "postgres"))]
impl OwnedWrite {
    pub(crate) fn borrowed(&self) -> Write<'_> {
        Write { version: self.version, value: &self.value, keep: self.keep, listed: self.listed }
    }
}

/// What is stored.
///
/// ```
/// fn age(entry: &resilience::store::Entry) -> std::time::Duration {
///     entry.read_at.saturating_sub(entry.written_at)
/// }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The version of the write that made it.
    pub version: Version,
    /// The bytes of that write.
    pub value: Vec<u8>,
    /// The store's time at that write.
    pub written_at: Duration,
    /// The store's time at this read.
    pub read_at: Duration,
}

/// How a [`KeyStore::swap`] went.
///
/// ```
/// use std::time::Duration;
/// use resilience::store::{KeyStore, MemoryStore, RecordId, Swap, Version, Write};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), resilience::store::StoreError> {
/// let (store, id) = (MemoryStore::new(), RecordId([7; 32]));
/// let write = || Write { version: Version::fresh(), value: b"x", keep: Duration::from_secs(60), listed: false };
/// assert!(matches!(store.swap(id, None, write()).await?, Swap::Written { .. }));
/// assert!(matches!(store.swap(id, None, write()).await?, Swap::Conflict(Some(_))));
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Swap {
    /// The entry was written.
    Written {
        /// The store's time at the write.
        at: Duration,
    },
    /// The version was not the expected one, and nothing changed. This is what is there.
    Conflict(Option<Entry>),
}

impl Swap {
    /// A write that finds its own version there has succeeded.
    pub(crate) fn or_own(self, version: Version) -> Self {
        match self {
            Self::Conflict(Some(entry)) if entry.version == version => Self::Written { at: entry.written_at },
            swap => swap,
        }
    }
}

/// A store could not do what was asked.
///
/// ```
/// use resilience::store::StoreError;
///
/// assert!(StoreError::new("no answer came").may_have_written());
/// assert!(!StoreError::unwritten("the connection was refused").may_have_written());
/// ```
#[derive(Debug)]
pub struct StoreError {
    /// `None` if the store is full.
    cause: Option<Box<dyn StdError + Send + Sync>>,
    may_have_written: bool,
}

impl StoreError {
    /// A failure after which a write may or may not have taken effect.
    pub fn new(cause: impl Into<Box<dyn StdError + Send + Sync>>) -> Self {
        Self { cause: Some(cause.into()), may_have_written: true }
    }

    /// A failure that certainly wrote nothing, and never will: the request was not sent, or the server
    /// rejected it. A claim that fails this way needs no clean-up.
    pub fn unwritten(cause: impl Into<Box<dyn StdError + Send + Sync>>) -> Self {
        Self { cause: Some(cause.into()), may_have_written: false }
    }

    /// The store has no room for a new id, and wrote nothing.
    #[must_use]
    pub fn full() -> Self {
        Self { cause: None, may_have_written: false }
    }

    /// Whether this is [`StoreError::full`].
    #[must_use]
    pub fn is_full(&self) -> bool {
        self.cause.is_none()
    }

    /// False for [`StoreError::unwritten`] and [`StoreError::full`].
    #[must_use]
    pub fn may_have_written(&self) -> bool {
        self.may_have_written
    }

    /// Whether admission control kept the request from the store.
    pub(crate) fn was_not_admitted(&self) -> bool {
        self.cause.as_ref().is_some_and(|cause| cause.is::<NotAdmitted>())
    }

    pub(crate) fn not_admitted() -> Self {
        Self::unwritten(NotAdmitted)
    }
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.cause {
            Some(cause) => cause.fmt(f),
            None => f.write_str("the store has no room for a new key"),
        }
    }
}

impl StdError for StoreError {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.cause.as_ref()?.source()
    }
}
