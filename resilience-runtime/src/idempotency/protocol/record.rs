//! The stored form of a record: a format byte, then MessagePack with fields in order.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::cause::UnknownCause;
use crate::backend::key_store::Entry;
use crate::error::Reason;
use crate::idempotency::encoding::Payload;
use crate::idempotency::encoding::fingerprint::StoredDigest;
use crate::idempotency::encoding::outcome_types::OutcomeTypes;

/// Of one operation.
pub(super) const MAX_STEPS: usize = 256;

/// Each format only adds to the one before, so a record of any format reads as the latest.
///
/// - Format 2 adds version 2 of the fingerprint, errors among the steps, `Open::types`, `Open::progress` and `Undone`.
/// - Format 3 adds `Payload::TimedOut`, `UnknownCause::StepsChanged`, and the fields after `Open::progress`,
///   `Progress::in_doubt_since` and `Undoing::in_doubt_since`.
const FORMAT: u8 = 3;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "a record is encoded or matched as soon as it is made")]
pub(crate) enum Record {
    /// Reads as absent. It is there so that a delayed claim, which expects no entry, fails.
    #[serde(rename = "Vacant")]
    Tombstone,
    Complete {
        fingerprint: StoredDigest,
        outcome: Payload,
    },
    Open(Open),
    /// As `Complete`, for a saga that was undone. Its derived keys name effects that are gone.
    Undone {
        fingerprint: StoredDigest,
        outcome: Payload,
    },
}

/// An operation that has no outcome yet. Times are on the store's clock. The writer cannot know
/// the time of its own write, so `None` stands for that.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Open {
    pub(crate) fingerprint: StoredDigest,
    pub(crate) identity: Arc<Identity>,
    /// The version of the latest claim.
    #[serde(with = "serde_bytes")]
    pub(crate) owner: [u8; 16],
    /// The version of the first claim. A key that is purged and used again gets another.
    #[serde(with = "serde_bytes")]
    pub(crate) generation: [u8; 16],
    pub(crate) first_claim: Option<Duration>,
    pub(crate) status: RecordStatus,
    /// The recent steps. `spill` has the older ones.
    pub(crate) steps: BTreeMap<String, Payload>,
    /// `keep_input`, for the recovery worker.
    pub(crate) input: Option<Payload>,
    /// How often that worker has taken the operation up.
    pub(crate) recoveries: u32,
    #[serde(default)]
    pub(crate) types: Option<OutcomeTypes>,
    #[serde(default)]
    pub(crate) progress: Progress,
    /// The longest `ttl` of those who claimed it. `None` in formats 1 and 2.
    #[serde(default)]
    pub(crate) ttl: Option<Duration>,
    /// The first claim of all, once a person has started `first_claim` anew.
    #[serde(default)]
    pub(crate) began: Option<Duration>,
    #[serde(default)]
    pub(crate) recovery: RecoveryMarks,
}

/// What names a record.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub(crate) name: String,
    pub(crate) scope: Vec<String>,
    pub(crate) key: Vec<String>,
}

/// What recovery workers tell each other of an operation, beside their count of tries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RecoveryMarks {
    /// The count has started anew, because `undo_after` has passed.
    pub(crate) is_overdue: bool,
    /// A worker has reported that no try is left.
    pub(crate) gave_up: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum RecordStatus {
    /// The lease runs from the entry's latest write.
    Running {
        lease: Duration,
    },
    Unknown {
        last_attempt: Option<Duration>,
    },
    /// Nothing is in doubt, and finished steps wait for the next call.
    Released,
}

impl Record {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(256);
        bytes.push(self.format());
        rmp_serde::encode::write(&mut bytes, self).expect("a record has only plain fields, and a Vec takes any write");
        bytes
    }

    /// A record that needs nothing of format 3 stays in format 2, so that the release before can replay it in a rolling
    /// deploy. That release refuses every unfinished record, whose path it would not keep to.
    fn format(&self) -> u8 {
        match self {
            Self::Complete { outcome, .. } | Self::Undone { outcome, .. } if *outcome != Payload::TimedOut => 2,
            Self::Tombstone => 2,
            _ => FORMAT,
        }
    }

    pub(crate) fn decode(entry: &Entry) -> Result<Self, Reason> {
        let mut record = match entry.value.split_first() {
            Some((1..=FORMAT, body)) => rmp_serde::from_slice(body).map_err(|_| &"the stored record is damaged")?,
            _ => return Err(&"the stored record is damaged, or is in a format from a later release"),
        };
        if let Self::Open(open) = &mut record {
            open.first_claim.get_or_insert(entry.written_at);
            match &mut open.status {
                RecordStatus::Running { .. } => open.progress.cause = UnknownCause::LostLease,
                RecordStatus::Unknown { last_attempt } => *last_attempt = last_attempt.or(Some(entry.written_at)),
                RecordStatus::Released => open.progress.release(),
            }
        }
        Ok(record)
    }

    pub(crate) fn is_listed(&self) -> bool {
        matches!(self, Self::Open(_))
    }
}

impl Open {
    /// Why the last attempt, or its undo, did not finish. `None` if the record was released since.
    pub(crate) fn cause(&self) -> Option<&UnknownCause> {
        (self.status != RecordStatus::Released).then_some(&self.progress.cause)
    }

    pub(crate) fn has_finished_steps(&self) -> bool {
        !self.steps.is_empty() || self.progress.spilled.is_some()
    }

    /// Whether the record tells of an effect that is not in doubt.
    pub(crate) fn has_history(&self) -> bool {
        self.has_finished_steps() || self.is_undoing()
    }

    /// Whether a saga has decided to undo its steps. Between attempts such a record is unknown, until it is released.
    pub(crate) fn is_undoing(&self) -> bool {
        self.progress.undoing.is_some()
    }

    /// Whether `undo_after` has passed at the store's time `now`.
    pub(crate) fn is_overdue(&self, undo_after: Option<Duration>, now: Duration) -> bool {
        let age = self.began.or(self.first_claim).map(|began| now.saturating_sub(began));
        age.zip(undo_after).is_some_and(|(age, limit)| age >= limit)
    }
}

/// How far an unfinished operation got, and why it stopped. The default is what a record of format 1 says.
///
/// This is a write-ahead log: a step or an undo is noted as in doubt before it starts, and the cause is `LostLease`
/// until an ending replaces it. So the record is right whenever its owner is killed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Progress {
    pub(crate) coverage: Coverage,
    /// Why the operation is unknown, if it is. During the undos, why the latest one did not finish.
    pub(crate) cause: UnknownCause,
    /// The steps that may have had their effect, and when each was last running. `None` while it runs.
    pub(crate) in_doubt: BTreeMap<String, Option<Duration>>,
    /// The latest of the older steps' entries.
    pub(crate) spilled: Option<ChunkId>,
    /// The saga's events since those in the spilled entries.
    pub(crate) saga: Vec<SagaEvent>,
    /// A saga has begun a step, and has not returned `Ok` since.
    pub(crate) saga_is_open: bool,
    pub(crate) undoing: Option<Undoing>,
    /// With `effects = steps`, when `in_doubt` was last empty. No step in it was in doubt before that.
    #[serde(default)]
    pub(crate) in_doubt_since: Option<Duration>,
    #[serde(default)]
    pub(crate) path: Path,
}

/// How much of an operation's doubt `in_doubt` accounts for. It is the least that holds of all the attempts since the
/// operation was last released.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Coverage {
    /// An attempt of format 1 may have begun any step that has no result.
    #[default]
    Nothing,
    /// The steps. The body may have had effects between them.
    Steps,
    /// `effects = steps`.
    AllEffects,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum SagaEvent {
    /// Their order is the reverse of that of the undos.
    Started(String),
    /// The step gave a recorded error, and the body went on to start another.
    Tolerated(String),
}

/// The decision to undo a saga, and how far the undos are.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Undoing {
    /// The operation's outcome, once nothing is left.
    pub(crate) error: Payload,
    /// The first `left` of the steps that started are not undone yet.
    pub(crate) left: usize,
    /// The label of the last of those.
    pub(crate) step: Option<String>,
    /// When that step's undo first began, if it may have had its effect.
    pub(crate) in_doubt_since: Option<Duration>,
    /// No step had an effect, so no derived key names one that is gone.
    #[serde(default)]
    pub(crate) had_no_effect: bool,
}

impl Progress {
    /// Whether it is proved that another attempt repeats no effect.
    pub(crate) fn is_free_of_doubt(&self) -> bool {
        self.coverage == Coverage::AllEffects
            && self.undoing.as_ref().map_or(self.in_doubt.is_empty(), |undoing| undoing.in_doubt_since.is_none())
    }

    /// When the oldest request that another attempt could repeat was first sent, if the steps tell that.
    pub(crate) fn oldest_doubt(&self) -> Option<Duration> {
        let since = self.undoing.as_ref().map_or(self.in_doubt_since, |undoing| undoing.in_doubt_since);
        since.filter(|_| self.coverage == Coverage::AllEffects)
    }

    /// Notes that no step has run since `time`.
    pub(crate) fn stop_steps(&mut self, time: Duration) {
        self.in_doubt.values_mut().for_each(|stopped| *stopped = stopped.or(Some(time)));
    }

    /// What was in doubt did not happen. During the undos that is the undo, and the saga's steps are still undone.
    pub(crate) fn release(&mut self) {
        self.coverage = Coverage::AllEffects;
        match &mut self.undoing {
            Some(undoing) => undoing.in_doubt_since = None,
            None => std::mem::take(&mut self.in_doubt).into_keys().for_each(|label| self.path.note_no_effect(label)),
        }
    }
}

/// What a record keeps of the path that its operation has taken. The default is what formats 1 and 2 say.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Path {
    /// The version of the latest code that is known to have all of the record's steps.
    pub(super) code: Option<u64>,
    /// Where that code called them, for those that the attribute did not read.
    pub(super) call_sites: BTreeSet<u64>,
    /// The steps that began and had no effect.
    pub(super) tried: BTreeSet<String>,
    /// The steps that an attempt need not reach.
    pub(super) optional: BTreeSet<String>,
    pub(super) patches: BTreeMap<String, Patch>,
}

/// What `patched` has answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Patch {
    Old,
    /// With the number of steps that the record had then.
    New(usize),
}

impl Path {
    pub(super) fn note_no_effect(&mut self, label: String) {
        if self.tried.len() < MAX_STEPS {
            self.tried.insert(label);
        }
    }
}

/// The id of an entry that holds older steps: see `spill`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ChunkId(#[serde(with = "serde_bytes")] pub(super) [u8; 32]);
