//! The slots that waiters hold.
//!
//! A slot that a dropped waiter gave back stays reserved until another call takes it or its time passes, because later
//! slots were planned around it. So `abandoned` is always a part of `all`.

use std::collections::BTreeMap;

use crate::util::clock::Timestamp;

#[derive(Debug, Default)]
pub(super) struct Reservations {
    all: Multiset,
    abandoned: Multiset,
}

impl Reservations {
    pub(super) fn len(&self) -> u64 {
        self.all.len
    }

    pub(super) fn has_waiters(&self) -> bool {
        self.all.len > self.abandoned.len
    }

    /// Each time, with the units that are reserved for it.
    pub(super) fn latest_first(&self) -> impl Iterator<Item = (Timestamp, u64)> {
        self.all.counts.iter().rev().map(|(&slot, &count)| (slot, count))
    }

    pub(super) fn contains(&self, slot: Timestamp) -> bool {
        self.all.counts.contains_key(&slot)
    }

    pub(super) fn insert(&mut self, slot: Timestamp, units: u64) {
        self.all.insert(slot, units);
    }

    pub(super) fn remove(&mut self, slot: Timestamp, units: u64) {
        self.all.remove(slot, units);
    }

    pub(super) fn abandon(&mut self, slot: Timestamp) {
        if self.contains(slot) {
            self.abandoned.insert(slot, 1);
        }
    }

    pub(super) fn take_abandoned(&mut self, latest: Timestamp) -> Option<Timestamp> {
        self.abandoned.pop_if(|slot| slot <= latest)
    }

    pub(super) fn expire_abandoned(&mut self, now: Timestamp) {
        while let Some(slot) = self.abandoned.pop_if(|slot| slot < now) {
            self.all.remove(slot, 1);
        }
    }

    pub(super) fn cancel_before(&mut self, end: Timestamp) {
        self.expire_abandoned(end);
        while let Some((&slot, &units)) = self.all.counts.first_key_value().filter(|(slot, _)| **slot < end) {
            self.all.remove(slot, units);
        }
    }
}

#[derive(Debug, Default)]
struct Multiset {
    counts: BTreeMap<Timestamp, u64>,
    len: u64,
}

impl Multiset {
    fn insert(&mut self, slot: Timestamp, units: u64) {
        *self.counts.entry(slot).or_default() += units;
        self.len += units;
    }

    fn remove(&mut self, slot: Timestamp, units: u64) {
        let Some(count) = self.counts.get_mut(&slot) else { return };
        let units = units.min(*count);
        *count -= units;
        self.len -= units;
        if *count == 0 {
            self.counts.remove(&slot);
        }
    }

    /// Removes the earliest, if it is `wanted`.
    fn pop_if(&mut self, wanted: impl FnOnce(Timestamp) -> bool) -> Option<Timestamp> {
        let first = *self.counts.first_key_value()?.0;
        wanted(first).then(|| self.remove(first, 1)).map(|()| first)
    }
}
