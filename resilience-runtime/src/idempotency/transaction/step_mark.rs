//! The version of a step's row whose transaction ended under its work.
//!
//! That row is not listed, because people resolve the operation's record, which may be in another store. A release
//! starts the operation's time anew. So the version names that time, and the row holds only while it is the same.

use std::time::Duration;

use crate::backend::key_store::{RecordId, Version};
use crate::util::clock::nanos;

/// Eight bytes of the row's id, which tell a mark from any other version, and then the operation's first claim.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StepMark([u8; 16]);

impl StepMark {
    pub(crate) fn new(id: RecordId, first_claim: Option<Duration>) -> Self {
        let mut bytes = [0; 16];
        bytes[..8].copy_from_slice(&id.0[..8]);
        bytes[8..].copy_from_slice(&nanos(first_claim.unwrap_or_default()).to_be_bytes());
        Self(bytes)
    }

    pub(crate) fn version(self) -> Version {
        Version(self.0)
    }

    /// Whether `found` is a mark from before the operation was released.
    pub(crate) fn supersedes(self, found: Version) -> bool {
        found.0[..8] == self.0[..8] && found.0[8..] < self.0[8..]
    }
}
