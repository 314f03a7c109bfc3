//! Older steps, moved out of their record so that a step's writes do not grow with the steps before it.
//!
//! They form a hash chain of unlisted entries: each names the one before, and the record names the latest. An entry's
//! id is the hash of its content and of the operation's generation, so no owner, however stale, can change one. It is
//! written before any record names it, and is kept for twice as long as the record. Whoever prolongs the record
//! first renews the entries that it would otherwise outlast. Whoever completes the record removes them.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::machine;
use super::record::{ChunkId, Open, SagaEvent};
use crate::backend::key_store::{RecordId, STORE_WAIT, Store, StoreError, Swap, SwapRequest, Version, Write};
use crate::backend::scheduler::{Rank, Ticket};
use crate::idempotency::encoding::Payload;
use crate::idempotency::options::LeaseSettings;
use crate::util::canonical::hash_lists;
use crate::util::clock::Timestamp;

/// A record holds steps of up to this many bytes, with their labels.
const INLINE_BYTES: usize = 2048;

/// An operation's limits keep a chain well below this, unless the store is damaged.
const MAX_CHUNKS: usize = 1024;

/// Only another owner of the same operation can get in the way of a write.
const MAX_CONFLICTS: usize = 4;

/// Steps and saga events, with the entry that holds those before them.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Chunk {
    previous: Option<ChunkId>,
    pub(super) steps: BTreeMap<String, Payload>,
    pub(super) saga: Vec<SagaEvent>,
}

/// What a record's entries hold.
#[derive(Debug, Default)]
pub(crate) struct Spilled {
    pub(crate) steps: BTreeMap<String, Payload>,
    pub(super) saga: Vec<SagaEvent>,
    /// The entries' ids and versions, with those that may have been written and that no record names.
    pub(crate) entries: Vec<(ChunkId, Version)>,
    /// The store has lost an entry, and so those before it.
    pub(crate) is_partial: bool,
}

/// Reads and writes the entries of one operation.
pub(crate) struct Chunks<'a> {
    store: &'a Store,
    /// How long a record that is written now is kept.
    record_keep: Duration,
    /// The end of the owner's lease, which ranks these requests. Without one they go behind the work of calls.
    lease_end: Option<Timestamp>,
}

impl Chunk {
    /// The record's own steps, if they have grown too large for it.
    pub(super) fn due(open: &Open) -> Option<(ChunkId, Self)> {
        const OVERHEAD: usize = 12;
        let steps = open.steps.iter().map(|(label, value)| label.len() + value.len());
        let events = open.progress.saga.iter().map(|(SagaEvent::Started(it) | SagaEvent::Tolerated(it))| it.len());
        if steps.chain(events).map(|bytes| bytes + OVERHEAD).sum::<usize>() <= INLINE_BYTES {
            return None;
        }
        let chunk =
            Self { previous: open.progress.spilled, steps: open.steps.clone(), saga: open.progress.saga.clone() };
        Some((ChunkId(hash_lists([[&b"spilled steps"[..], &open.generation, &encode(&chunk)]])), chunk))
    }
}

impl<'a> Chunks<'a> {
    pub(crate) fn new(store: &'a Store, settings: LeaseSettings, lease_end: Option<Timestamp>) -> Self {
        Self { store, record_keep: machine::keep_for_good(settings), lease_end }
    }

    /// Writes `chunk` as `version`, over the entry that is `expected` or any other.
    pub(super) async fn write(
        &self,
        (id, version): (ChunkId, Version),
        expected: Option<Version>,
        chunk: &Chunk,
    ) -> Result<(), StoreError> {
        let keep = self.record_keep * 2;
        self.put(id, expected, Write { version, value: &encode(&(keep, chunk)), keep, listed: false }).await
    }

    /// Reads the chain that ends in `next`. If it `renews`, the chain then outlasts a record that is written now.
    pub(crate) async fn read(&self, mut next: Option<ChunkId>, renews: bool) -> Result<Spilled, StoreError> {
        let mut spilled = Spilled::default();
        while let Some(id) = next.filter(|_| spilled.entries.len() < MAX_CHUNKS) {
            let Some(mut entry) = self.store.get_ranked(|| self.ticket(), RecordId(id.0)).await? else { break };
            let Ok((keep, chunk)) = rmp_serde::from_slice::<(Duration, Chunk)>(&entry.value) else { break };
            if renews && entry.written_at.saturating_add(keep) < entry.read_at.saturating_add(self.record_keep) {
                let expected = std::mem::replace(&mut entry.version, Version::fresh());
                self.write((id, entry.version), Some(expected), &chunk).await?;
            }
            spilled.entries.push((id, entry.version));
            spilled.steps.extend(chunk.steps);
            spilled.saga.extend(chunk.saga.into_iter().rev());
            next = chunk.previous;
        }
        spilled.saga.reverse();
        Ok(Spilled { is_partial: next.is_some(), ..spilled })
    }

    /// A store has no delete, so this makes the entries expire. After a failure the rest expire in their own time.
    pub(crate) async fn remove(&self, entries: Vec<(ChunkId, Version)>) {
        for (id, version) in entries {
            let write = Write { version: Version::fresh(), value: &[0], keep: Duration::from_millis(1), listed: false };
            if self.put(id, Some(version), write).await.is_err() {
                return;
            }
        }
    }

    async fn put(&self, id: ChunkId, mut expected: Option<Version>, write: Write<'_>) -> Result<(), StoreError> {
        for _ in 0..MAX_CONFLICTS {
            let request = SwapRequest { id: RecordId(id.0), expected, write };
            match self.store.swap_ranked(|| self.ticket(), request, &mut None).await? {
                Swap::Written { .. } => return Ok(()),
                Swap::Conflict(current) => expected = current.map(|entry| entry.version),
            }
        }
        Err(StoreError::new("the store keeps refusing the version that it reports"))
    }

    fn ticket(&self) -> Ticket {
        let (rank, order) = self.lease_end.map_or((Rank::CleanUp, 0), |end| (Rank::Owner, end.0));
        Ticket { rank, order, until: Timestamp::now() + STORE_WAIT }
    }
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    rmp_serde::to_vec(value).expect("a chunk has only plain fields")
}
