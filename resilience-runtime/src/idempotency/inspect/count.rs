//! Counts the unknown records of all of a store's functions, in one pass.

use std::collections::HashMap;

use crate::backend::key_store::Store;
use crate::idempotency::protocol::machine::unknown_since;
use crate::idempotency::protocol::record::Record;

const PAGE: usize = 1000;

/// From one store. Running operations are among them, so a busy store can have more.
const MOST_PAGES: usize = 10;

/// The unknown records of one store.
#[derive(Default)]
pub(crate) struct UnknownCounts {
    pub(crate) by_name: HashMap<String, usize>,
    /// Whether some records were not looked at.
    pub(crate) is_partial: bool,
}

/// `None` if the store failed.
pub(crate) async fn count_unknown(store: &Store) -> Option<UnknownCounts> {
    let (mut counts, mut after) = (UnknownCounts::default(), None);
    for _ in 0..MOST_PAGES {
        let page = store.list(after, PAGE).await.ok()?;
        for (_, entry) in &page {
            if let Ok(Record::Open(open)) = Record::decode(entry)
                && unknown_since(&open, entry).is_some()
            {
                *counts.by_name.entry(open.identity.name.clone()).or_default() += 1;
            }
        }
        let Some((last, _)) = page.get(PAGE - 1) else { return Some(counts) };
        after = Some(*last);
    }
    Some(UnknownCounts { is_partial: true, ..counts })
}
