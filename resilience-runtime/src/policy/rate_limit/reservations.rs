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

    /// Each time, with the number of slots at it.
    pub(super) fn latest_first(&self) -> impl Iterator<Item = (Timestamp, u64)> {
        self.all.counts.iter().rev().map(|(&slot, &count)| (slot, count))
    }

    pub(super) fn contains(&self, slot: Timestamp) -> bool {
        self.all.counts.contains_key(&slot)
    }

    pub(super) fn insert(&mut self, slot: Timestamp) {
        self.all.insert(slot);
    }

    pub(super) fn remove(&mut self, slot: Timestamp) {
        self.all.remove(slot);
    }

    pub(super) fn abandon(&mut self, slot: Timestamp) {
        if self.contains(slot) {
            self.abandoned.insert(slot);
        }
    }

    pub(super) fn take_abandoned(&mut self, latest: Timestamp) -> Option<Timestamp> {
        self.abandoned.pop_if(|slot| slot <= latest)
    }

    pub(super) fn expire_abandoned(&mut self, now: Timestamp) {
        while let Some(slot) = self.abandoned.pop_if(|slot| slot < now) {
            self.all.remove(slot);
        }
    }

    pub(super) fn cancel_before(&mut self, end: Timestamp) {
        self.expire_abandoned(end);
        while self.all.pop_if(|slot| slot < end).is_some() {}
    }
}

#[derive(Debug, Default)]
struct Multiset {
    counts: BTreeMap<Timestamp, u64>,
    len: u64,
}

impl Multiset {
    fn insert(&mut self, slot: Timestamp) {
        *self.counts.entry(slot).or_default() += 1;
        self.len += 1;
    }

    fn remove(&mut self, slot: Timestamp) {
        let Some(count) = self.counts.get_mut(&slot) else { return };
        *count -= 1;
        self.len -= 1;
        if *count == 0 {
            self.counts.remove(&slot);
        }
    }

    /// Removes the earliest, if it is `wanted`.
    fn pop_if(&mut self, wanted: impl FnOnce(Timestamp) -> bool) -> Option<Timestamp> {
        let first = *self.counts.first_key_value()?.0;
        wanted(first).then(|| self.remove(first)).map(|()| first)
    }
}
