//! What happened to one saga, in the order in which it happened, over all processes.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// Divides a page, so that neither a kill nor a reader can tear a line.
const LINE_BYTES: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Step {
    Place,
    Reserve,
    Charge,
    Confirm,
    Book,
}

impl Step {
    pub(crate) const ALL: [Self; 5] = [Self::Place, Self::Reserve, Self::Charge, Self::Confirm, Self::Book];

    /// Steps of one stage run at once.
    pub(crate) fn stage(self) -> u8 {
        match self {
            Self::Place => 0,
            Self::Reserve | Self::Charge => 1,
            Self::Confirm => 2,
            Self::Book => 3,
        }
    }

    pub(crate) fn is_transaction(self) -> bool {
        matches!(self, Self::Place | Self::Confirm)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Change {
    /// It counts if no earlier request had its key.
    Request { key: u128, receipt: i64 },
    /// It counts if the table has its receipt, which shows that it committed.
    Row { receipt: i64 },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Entry {
    Began(Step),
    Did(Step, Change),
    /// A provider told the step whether it had its effect.
    Answered(Step),
    TimedOut,
    Decided,
    /// With the receipt that the undo was given.
    UndoBegan(Step, Option<i64>),
    /// Before the step's effect, it undoes nothing.
    Undid(Step, Change),
    UndoEnded {
        failed: bool,
    },
    /// A recovery worker saw the saga finish, or its last undo.
    Recovered,
}

#[derive(Clone)]
pub(crate) struct Ledger(PathBuf);

impl Ledger {
    pub(crate) fn of(folder: &Path, order: u32) -> Self {
        Self(folder.join(format!("saga {order}")))
    }

    pub(crate) fn note(&self, entry: Entry) {
        let line = format!("{:1$}\n", serde_json::to_string(&entry).unwrap(), LINE_BYTES - 1);
        assert_eq!(line.len(), LINE_BYTES);
        File::options().create(true).append(true).open(&self.0).unwrap().write_all(line.as_bytes()).unwrap();
    }

    pub(crate) fn entries(&self) -> Vec<Entry> {
        match fs::read_to_string(&self.0) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            text => text.unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect(),
        }
    }

    /// Until then an error may free the key, and leave nothing to recover.
    pub(crate) fn is_past_first_step(&self) -> bool {
        self.entries().iter().any(|entry| matches!(entry, Entry::Began(Step::Reserve | Step::Charge) | Entry::Decided))
    }

    /// The receipt of the first request with this key.
    pub(crate) fn receipt(&self, wanted: u128) -> Option<i64> {
        self.entries().into_iter().find_map(|entry| match entry {
            Entry::Did(_, Change::Request { key, receipt }) if key == wanted => Some(receipt),
            _ => None,
        })
    }
}
