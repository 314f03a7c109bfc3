//! The members of a fleet and their settings, as the heartbeats have told them.
//!
//! Each is a holder in one key: `member ID NAME`, or `setting A B C POLICY`. A setting is one holder however many members
//! have it, so the key grows with the members plus the settings.

use std::collections::BTreeMap;
use std::ops::Bound::{Included, Unbounded};

use super::leases::Holding;

/// One is forgotten only when this many answers in a row lack it, since a server that has just restarted knows nobody.
const MISSES: u8 = 4;

/// The numbers of a policy's settings that members must agree on.
pub(crate) type Proposal = [u64; 3];

/// A member's place among all, from which it knows its share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    pub(crate) rank: u64,
    pub(crate) members: u64,
}

impl Place {
    /// All members' shares add up to `whole`.
    pub(crate) fn share_of(self, whole: u64) -> u64 {
        whole / self.members + u64::from(self.rank < whole % self.members)
    }
}

/// Each with the answers that have lacked it.
#[derive(Debug, Default)]
pub(super) struct Roster {
    members: BTreeMap<(u64, String), u8>,
    settings: BTreeMap<(String, Proposal), u8>,
}

pub(super) fn member_holder(id: u64, name: &str) -> String {
    format!("member {id} {name}")
}

pub(super) fn setting_holder(policy: &str, [a, b, c]: Proposal) -> String {
    format!("setting {a} {b} {c} {policy}")
}

impl Roster {
    /// True if anything has come or gone.
    pub(super) fn update(&mut self, holdings: &[Holding]) -> bool {
        let holders = |kind| holdings.iter().filter_map(move |holding| holding.holder.strip_prefix(kind));
        let members = holders("member ").filter_map(|rest| {
            let (id, name) = rest.split_once(' ')?;
            Some((id.parse().ok()?, name.to_owned()))
        });
        let settings = holders("setting ").filter_map(|rest| {
            let mut words = rest.splitn(4, ' ');
            let mut number = || words.next()?.parse().ok();
            let proposal = [number()?, number()?, number()?];
            Some((words.next()?.to_owned(), proposal))
        });
        refresh(&mut self.members, members) | refresh(&mut self.settings, settings)
    }

    pub(super) fn members(&self) -> impl Iterator<Item = (u64, &str)> {
        self.members.keys().map(|(id, name)| (*id, name.as_str()))
    }

    pub(super) fn place_of(&self, own: u64) -> Place {
        let count = |keep: fn(&u64, &u64) -> bool| self.members().filter(|(id, _)| keep(id, &own)).count() as u64;
        Place { rank: count(u64::lt), members: count(u64::ne) + 1 }
    }

    pub(super) fn settings_of(&self, policy: &str) -> impl Iterator<Item = Proposal> {
        let from = self.settings.range((Included((policy.to_owned(), [0; 3])), Unbounded));
        from.map_while(move |((of, proposal), _)| (of == policy).then_some(*proposal))
    }
}

fn refresh<K: Ord>(known: &mut BTreeMap<K, u8>, present: impl Iterator<Item = K>) -> bool {
    for misses in known.values_mut() {
        *misses += 1;
    }
    let before = known.len();
    known.extend(present.map(|key| (key, 0)));
    let with_new = known.len();
    known.retain(|_, misses| *misses < MISSES);
    before != with_new || with_new != known.len()
}
