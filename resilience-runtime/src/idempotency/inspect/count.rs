//! Counts unfinished operations by function and state, and reports them.
//!
//! Each store is read once for all its functions. A store lists only unfinished records, so finished ones cost nothing.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Duration;

use super::unfinished::age;
use crate::backend::key_store::{RecordId, Store, Version};
use crate::idempotency::policy::Idempotent;
use crate::idempotency::protocol::record::Record;
use crate::idempotency::status::{IdempotentStatus, UnfinishedCount, UnfinishedState};
use crate::telemetry::Event;
use crate::util::clock::Timestamp;

const PAGE: usize = 250;

/// The most records that a count reads from one store. Running operations are among them, so a busy store can
/// have more.
const MOST_RECORDS: usize = 10_000;

/// No further page is asked of a store after this long.
const MOST_TIME: Duration = Duration::from_secs(10);

struct ListedOperation {
    id: RecordId,
    version: Version,
    state: UnfinishedState,
    age: Duration,
}

/// What one store holds.
#[derive(Default)]
struct Listing {
    by_name: HashMap<String, Vec<ListedOperation>>,
    is_whole: bool,
    has_failed: bool,
}

impl Idempotent {
    /// Counts this name's unfinished operations now, as [`Registry::snapshot_with_stores`](crate::Registry::snapshot_with_stores)
    /// does for all of a registry's functions.
    ///
    /// # Cancellation
    /// This only reads.
    pub async fn count_unfinished(&self) -> IdempotentStatus {
        count(std::slice::from_ref(self)).await.remove(0)
    }
}

/// The status of each policy, in their order. This also sets their gauges, and warns of what is new.
pub(crate) async fn count(policies: &[Idempotent]) -> Vec<IdempotentStatus> {
    let (mut listings, mut statuses) = (Vec::<(Store, Listing)>::new(), Vec::new());
    for policy in policies {
        let stores = policy.known_stores();
        for store in &stores {
            if !listings.iter().any(|(listed, _)| listed.is(store)) {
                listings.push((store.clone(), list(store).await));
            }
        }
        let own = listings.iter().filter(|(listed, _)| stores.iter().any(|store| store.is(listed)));
        statuses.push(report(policy, &own.map(|(_, listing)| listing).collect::<Vec<_>>()));
    }
    statuses
}

async fn list(store: &Store) -> Listing {
    let (mut listing, mut after) = (Listing::default(), None);
    let (until, mut is_readable) = (Timestamp::now() + MOST_TIME, true);
    for _ in 0..MOST_RECORDS / PAGE {
        let page = match store.list(after, PAGE).await {
            Ok(page) => page,
            Err(error) => {
                tracing::warn!(target: "resilience", event = "count_failed", %error, "unfinished operations were not counted");
                return Listing { has_failed: true, ..listing };
            }
        };
        for (id, entry) in &page {
            match Record::decode(entry) {
                Ok(Record::Open(open)) => {
                    let Some(state) = UnfinishedState::of(&open, entry) else { continue };
                    let seen = ListedOperation { id: *id, version: entry.version, state, age: age(&open, entry) };
                    listing.by_name.entry(open.identity.name.clone()).or_default().push(seen);
                }
                Ok(_) => {}
                // A record that cannot be read may be any function's.
                Err(_) => is_readable = false,
            }
        }
        after = page.get(PAGE - 1).map(|(last, _)| *last);
        if after.is_none() || Timestamp::now() >= until {
            break;
        }
        // A store in this process never yields.
        tokio::task::yield_now().await;
    }
    Listing { is_whole: is_readable && after.is_none(), ..listing }
}

fn report(policy: &Idempotent, listings: &[&Listing]) -> IdempotentStatus {
    let (reporter, mut copies) = (policy.reporter(), HashSet::new());
    let seen = listings.iter().filter_map(|listing| listing.by_name.get(reporter.name())).flatten();
    let seen: Vec<_> = seen.filter(|seen| copies.insert((seen.id, seen.version))).collect();
    let store_failed = listings.iter().any(|listing| listing.has_failed);
    let is_answered = !listings.is_empty() && !store_failed;
    let is_whole = is_answered && listings.iter().all(|listing| listing.is_whole);

    let mut counts = BTreeMap::new();
    for &&ListedOperation { state, age, .. } in &seen {
        let found = counts.entry(state).or_insert(UnfinishedCount { state, count: 0, oldest_seconds: 0 });
        (found.count, found.oldest_seconds) = (found.count + 1, found.oldest_seconds.max(age.as_secs()));
    }
    for state in UnfinishedState::ALL {
        match counts.get(&state) {
            Some(found) => {
                reporter.show_unfinished(state.as_str(), found.count, Duration::from_secs(found.oldest_seconds));
            }
            None if is_answered => reporter.show_unfinished(state.as_str(), 0, Duration::ZERO),
            // A store that fails must not end an alert.
            None => {}
        }
    }
    reporter.show_counted(is_whole);
    if is_answered {
        let states = states_to_warn_of(&mut policy.0.warned.lock(), &seen);
        for state in states {
            reporter.emit(Event::UnfinishedFound { state: state.as_str(), count: counts[&state].count });
        }
    }
    let unknown = counts.get(&UnfinishedState::Unknown).map_or(0, |found| found.count);
    IdempotentStatus {
        unfinished: counts.into_values().collect(),
        unknown_records: is_answered.then_some(unknown),
        partly_counted: is_answered && !is_whole,
        store_failed,
        ..policy.status()
    }
}

/// The states in which an operation is found for the first time. A rerun that fails again gives no second warning.
fn states_to_warn_of(
    warned: &mut HashMap<RecordId, UnfinishedState>,
    seen: &[&ListedOperation],
) -> BTreeSet<UnfinishedState> {
    let (before, mut states) = (std::mem::take(warned), BTreeSet::new());
    for seen in seen {
        let earlier = before.get(&seen.id).copied();
        let state = if seen.state == UnfinishedState::Running { earlier } else { Some(seen.state) };
        states.extend(state.filter(|_| state != earlier));
        warned.extend(state.map(|state| (seen.id, state)));
    }
    states
}
