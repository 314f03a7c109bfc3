//! Counts the unknown records of many functions, with one pass over each store.

use std::collections::HashMap;

use crate::backend::key_store::Store;
use crate::idempotency::policy::Idempotent;
use crate::idempotency::protocol::machine::unknown_since;
use crate::idempotency::protocol::record::Record;
use crate::policy::Policy;

const PAGE: usize = 1000;

/// From one store. Running operations are among them, so a busy store can have more.
const MOST_PAGES: usize = 10;

#[derive(Default)]
struct Census {
    by_name: HashMap<String, usize>,
    is_whole: bool,
}

/// By name, for the policies that have a store: the count, and whether every record was looked at.
/// `None` if that store failed.
pub(crate) async fn count_unknown(policies: &[Idempotent]) -> HashMap<&'static str, Option<(usize, bool)>> {
    let mut by_store: Vec<(&Store, Option<Census>)> = Vec::new();
    let mut counts = HashMap::new();
    for (policy, store) in policies.iter().filter_map(|policy| Some((policy, policy.0.store.get()?))) {
        let index = by_store.iter().position(|(asked, _)| asked.is(store)).unwrap_or(by_store.len());
        if index == by_store.len() {
            by_store.push((store, take_census(store).await));
        }
        let name = policy.reporter().name();
        let census = by_store[index].1.as_ref();
        counts.insert(name, census.map(|census| (census.by_name.get(name).copied().unwrap_or(0), census.is_whole)));
    }
    counts
}

async fn take_census(store: &Store) -> Option<Census> {
    let (mut census, mut after) = (Census::default(), None);
    for _ in 0..MOST_PAGES {
        let page = store.list(after, PAGE).await.ok()?;
        for (_, entry) in &page {
            if let Ok(Record::Open(open)) = Record::decode(entry)
                && unknown_since(&open, entry).is_some()
            {
                *census.by_name.entry(open.identity.name.clone()).or_default() += 1;
            }
        }
        after = page.get(PAGE - 1).map(|(id, _)| *id);
        census.is_whole = after.is_none();
        if census.is_whole {
            break;
        }
    }
    Some(census)
}
