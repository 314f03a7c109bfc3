//! The least that a token bucket has owed since any moment, which bounds what it can give back.
//!
//! Had a call cost less, the bucket would have been that much fuller ever since, but never more than full. So a refund is
//! at most the least that was owed since the call. Any more would be taken off what later calls owe.

/// Past this many marks, the two that differ least become one. That only makes a refund smaller.
const MAX_MARKS: usize = 32;

/// Times, each with the least that was owed from then on. Both rise.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct LowWater(pub(crate) Vec<(u64, u64)>);

impl LowWater {
    /// Just before more is owed.
    pub(crate) fn note(&mut self, now: u64, owed: u64) {
        self.0.truncate(self.0.partition_point(|mark| mark.1 < owed));
        self.0.push((now, owed));
        let closest = (1..self.0.len()).min_by_key(|&place| self.0[place].1 - self.0[place - 1].1);
        if let Some(place) = closest.filter(|_| self.0.len() > MAX_MARKS) {
            self.0[place - 1].0 = self.0.remove(place).0;
        }
    }

    /// How many of `units`, which were counted `at` this time, can be given back while so many are `owed`.
    pub(crate) fn refund(&mut self, at: u64, units: u64, owed: u64) -> u64 {
        let since = self.0.partition_point(|mark| mark.0 <= at);
        let units = units.min(owed).min(self.0.get(since).map_or(u64::MAX, |mark| mark.1));
        for mark in &mut self.0[since..] {
            mark.1 -= units;
        }
        if let Some(&(_, lowest)) = self.0.get(since) {
            self.0.drain(self.0[..since].partition_point(|mark| mark.1 < lowest)..since);
        }
        units
    }
}
