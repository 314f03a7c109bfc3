//! A queue for each topic, kept in the index on `due_at`.
//!
//! A message that is due has a negative `due_at`, which is no time but a place: its topic's hash, whether it is a
//! retry, and its attempts. So each queue is one range of that index, and a relay steps over it at no cost.
//! To a relay that knows no queues, the message is simply overdue.

use sha2::{Digest, Sha256};

/// A queue's places are the values that differ only in these bits. The statements spell this number out.
const WITHIN_QUEUE: i64 = (1 << 20) - 1;
const RETRY: i64 = WITHIN_QUEUE + 1;

/// A topic, by its first place. Topics whose 42 bits of hash collide only share their queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Topic(i64);

impl Topic {
    pub(super) fn named(name: &str) -> Self {
        let hash = Sha256::digest(name).0;
        Self((i64::from_be_bytes(std::array::from_fn(|index| hash[index])) | i64::MIN) & !(RETRY | WITHIN_QUEUE))
    }

    /// Where a message waits for its first attempt.
    pub(super) fn first_place(self) -> i64 {
        self.0
    }

    pub(super) fn last_place(self) -> i64 {
        self.0 | RETRY | WITHIN_QUEUE
    }
}

/// One topic's first attempts, or its retries, by the last of their places.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Queue(pub(super) i64);

impl Queue {
    pub(super) fn topic(self) -> Topic {
        Topic(self.0 & !(RETRY | WITHIN_QUEUE))
    }

    pub(super) fn holds_retries(self) -> bool {
        self.0 & RETRY != 0
    }

    pub(super) fn first_place(self) -> i64 {
        self.0 & !WITHIN_QUEUE
    }
}
