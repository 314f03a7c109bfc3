//! Entries and times, as the tables hold them.

use std::time::Duration;

use crate::backend::key_store::{Entry, RecordId, Version};

/// `version`, `value`, `written_at` and the time of the read.
pub(crate) type EntryRow = (Vec<u8>, Vec<u8>, i64, i64);

impl Entry {
    pub(crate) fn from_row((version, value, written_at, read_at): EntryRow) -> sqlx::Result<Self> {
        Ok(Self { version: Version(fixed(version)?), value, written_at: span(written_at), read_at: span(read_at) })
    }
}

/// `id`, and then an [`EntryRow`].
type ListedRow = (Vec<u8>, Vec<u8>, Vec<u8>, i64, i64);

/// The parameters of a listing. No bytes sort before every id.
pub(crate) fn page(after: Option<&RecordId>, limit: usize) -> (&[u8], i64) {
    (after.map_or(&[], |id| &id.0), limit.try_into().unwrap_or(i64::MAX))
}

pub(crate) fn listed(rows: Vec<ListedRow>) -> sqlx::Result<Vec<(RecordId, Entry)>> {
    let entry = |(id, version, value, written_at, read_at)| {
        Ok((RecordId(fixed(id)?), Entry::from_row((version, value, written_at, read_at))?))
    };
    rows.into_iter().map(entry).collect()
}

fn fixed<const N: usize>(bytes: Vec<u8>) -> sqlx::Result<[u8; N]> {
    bytes.try_into().map_err(|_| sqlx::Error::Decode(format!("a stored id or version is not {N} bytes long").into()))
}

/// Rounded up, and small enough to add to a time.
pub(crate) fn millis(span: Duration) -> i64 {
    i64::try_from(span.as_nanos().div_ceil(1_000_000)).unwrap_or(i64::MAX).min(1 << 52)
}

pub(crate) fn span(millis: i64) -> Duration {
    Duration::from_millis(millis.try_into().unwrap_or_default())
}
