//! What a process has yet to tell its fleet of a rate limit's units, by their entries.

use crate::fleet::Micros;

type Changes = Vec<(Micros, i64)>;

#[derive(Debug, Default)]
pub(super) struct News {
    /// Units that the fleet counts for longer than it need. If it never hears of these, the limit still holds.
    moves: Changes,
    changes: Changes,
    /// The `changes` in the latest request.
    sent: Changes,
}

#[inline]
fn add(changes: &mut Changes, entry: Micros, units: i64) {
    match changes.iter_mut().rfind(|change| change.0 == entry) {
        Some(change) => change.1 = change.1.saturating_add(units),
        None => changes.push((entry, units)),
    }
}

impl News {
    #[inline]
    pub(super) fn move_units(&mut self, units: u64, from: Micros, to: Micros) {
        add(&mut self.moves, from, -units.cast_signed());
        add(&mut self.moves, to, units.cast_signed());
    }

    pub(super) fn change(&mut self, entry: Micros, units: i64) {
        add(&mut self.changes, entry, units);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.moves.is_empty() && self.changes.is_empty()
    }

    pub(super) fn forget_before(&mut self, time: Micros) {
        for changes in [&mut self.moves, &mut self.changes] {
            changes.retain(|&(entry, units)| entry > time && units != 0);
        }
    }

    /// The moves come first, since a change may take away what a move has put there.
    pub(super) fn send(&mut self) -> Changes {
        self.sent = std::mem::take(&mut self.changes);
        self.moves.drain(..).chain(self.sent.iter().copied()).collect()
    }

    pub(super) fn answered(&mut self) {
        self.sent.clear();
    }

    /// The request may have run. What adds to the usage is sent again, as counting that twice is safe, and nothing else.
    pub(super) fn failed(&mut self) {
        for (entry, units) in self.sent.drain(..).filter(|change| change.1 > 0) {
            add(&mut self.changes, entry, units);
        }
    }
}
