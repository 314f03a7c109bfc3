//! What the bodies did. Each process writes a file of its own with no buffer, so a kill loses nothing.
//!
//! A process can be descheduled between its admission and its body. So a start counts in a span only if both the call and
//! the body's beginning lie in it.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;

use crate::per_second;
use crate::protocol::Quota;

/// On the system's clock, which all processes have in common.
pub(crate) type Micros = u64;

const ENTRY_BYTES: usize = 32;

pub(crate) fn micros(span: Duration) -> Micros {
    span.as_micros().try_into().unwrap()
}

pub(crate) fn now() -> Micros {
    micros(SystemTime::UNIX_EPOCH.elapsed().unwrap())
}

pub(crate) fn between(from: Micros, to: Micros) -> Duration {
    Duration::from_micros(to.saturating_sub(from))
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry {
    /// `MAX` while the body runs, and for a body that takes no time.
    pub(crate) ended: Micros,
    pub(crate) called: Micros,
    pub(crate) began: Micros,
    pub(crate) cost: u64,
}

pub(crate) struct Writer {
    file: File,
    length: AtomicU64,
    /// The entries of refused calls. They are saved only on request, so that a refusal stays cheap.
    refusals: Mutex<Vec<u8>>,
}

pub(crate) fn refusals_of(ledger: &Path) -> PathBuf {
    ledger.with_extension("refused")
}

impl Writer {
    pub(crate) fn create(path: &Path) -> Self {
        Self { file: File::create(path).unwrap(), length: 0.into(), refusals: Mutex::default() }
    }

    pub(crate) fn refuse(&self, called: Micros, cost: u64) {
        self.refusals.lock().extend([called, called, called, cost].map(u64::to_le_bytes).as_flattened());
    }

    pub(crate) fn save_refusals(&self, ledger: &Path) {
        fs::write(refusals_of(ledger), &*self.refusals.lock()).unwrap();
    }

    /// Gives the entry's place.
    pub(crate) fn begin(&self, called: Micros, began: Micros, cost: u64) -> u64 {
        let place = self.length.fetch_add(ENTRY_BYTES as u64, Relaxed);
        let entry = [Micros::MAX, called, began, cost].map(u64::to_le_bytes);
        self.file.write_all_at(entry.as_flattened(), place).unwrap();
        place
    }

    pub(crate) fn end(&self, place: u64, ended: Micros) {
        self.file.write_all_at(&ended.to_le_bytes(), place).unwrap();
    }
}

pub(crate) fn read(path: &Path) -> Vec<Entry> {
    let entry = |bytes: &[u8; ENTRY_BYTES]| {
        let [ended, called, began, cost] = std::array::from_fn(|at| u64::from_le_bytes(bytes.as_chunks().0[at]));
        Entry { ended, called, began, cost }
    };
    fs::read(path).unwrap().as_chunks().0.iter().map(entry).collect()
}

/// In the order of the calls.
pub(crate) struct Ledger(pub(crate) Vec<Entry>);

impl FromIterator<Entry> for Ledger {
    fn from_iter<I: IntoIterator<Item = Entry>>(entries: I) -> Self {
        let mut entries: Vec<_> = entries.into_iter().collect();
        entries.sort_by_key(|entry| entry.called);
        Self(entries)
    }
}

impl Ledger {
    pub(crate) fn within(&self, from: Micros, to: Micros) -> Self {
        Self(self.0.iter().copied().filter(|entry| from <= entry.called && entry.began < to).collect())
    }

    pub(crate) fn called_before(&self, time: Micros) -> Self {
        Self(self.0.iter().copied().filter(|entry| entry.called < time).collect())
    }

    /// What a perfect limiter would have let through, had it decided on each of these calls as it came.
    pub(crate) fn best_total(&self, quota: Quota) -> u64 {
        // In ticks of which the quota earns a unit in `unit`, so that nothing is rounded.
        let (ticks, unit) = (|time| u128::from(time) * u128::from(quota.calls), u128::from(micros(quota.period)));
        let (mut window, mut in_window, mut earned_at, mut total) = (VecDeque::<&Entry>::new(), 0, 0, 0);
        for entry in &self.0 {
            while let Some(oldest) = window.front().filter(|it| it.called + micros(quota.period) <= entry.called) {
                in_window -= oldest.cost;
                window.pop_front();
            }
            let with_it = ticks(entry.called).max(earned_at) + u128::from(entry.cost) * unit;
            let fits = match quota.burst {
                Some(burst) => with_it <= ticks(entry.called) + u128::from(burst) * unit,
                None => in_window + entry.cost <= quota.calls.into(),
            };
            if fits {
                window.push_back(entry);
                (in_window, earned_at, total) = (in_window + entry.cost, with_it, total + entry.cost);
            }
        }
        total
    }

    pub(crate) fn total(&self) -> u64 {
        self.0.iter().map(|entry| entry.cost).sum()
    }

    /// The figure that must not pass [`Quota::at_once`].
    pub(crate) fn peak(&self, quota: Quota) -> u64 {
        if quota.burst.is_some() { self.largest_burst(quota) } else { self.busiest(quota.period) }
    }

    /// The most that any span of this length holds.
    pub(crate) fn busiest(&self, span: Duration) -> u64 {
        // For each entry, the ends of the spans that hold it.
        most_overlapping(self.0.iter().map(|entry| (entry.began, entry.called + micros(span), entry.cost)))
    }

    pub(crate) fn most_running(&self) -> u64 {
        most_overlapping(self.0.iter().map(|entry| (entry.began, entry.ended, 1)))
    }

    /// The most by which any span holds more than the quota earns in it.
    ///
    /// That is the longest delay in a queue which serves at the quota's rate, where each entry arrives with its call and is
    /// due with its body, and the one that is due first is served.
    fn largest_burst(&self, quota: Quota) -> u64 {
        // In ticks of which the quota earns a unit in `unit`, so that nothing is rounded.
        let (ticks, unit) = (|time| u128::from(time) * u128::from(quota.calls), u128::from(micros(quota.period)));
        let (mut queue, mut longest) = (BinaryHeap::new(), 0);
        for (place, entry) in self.0.iter().enumerate() {
            queue.push((Reverse(ticks(entry.began)), u128::from(entry.cost) * unit));
            let mut time = ticks(entry.called);
            let next_arrival = self.0.get(place + 1).map_or(u128::MAX, |next| ticks(next.called));
            while let Some((due, work)) = queue.pop() {
                if time + work > next_arrival {
                    queue.push((due, time + work - next_arrival));
                    break;
                }
                time += work;
                longest = longest.max(time.saturating_sub(due.0));
            }
        }
        longest.div_ceil(unit).try_into().unwrap()
    }
}

/// Of ranges that include their start and not their end, each with a weight.
fn most_overlapping(ranges: impl Iterator<Item = (Micros, Micros, u64)>) -> u64 {
    let edges = |(from, to, weight): (_, _, u64)| [(from, weight.cast_signed()), (to, -weight.cast_signed())];
    let mut edges: Vec<_> = ranges.filter(|(from, to, _)| from < to).flat_map(edges).collect();
    edges.sort_unstable();
    let sums = edges.iter().scan(0, |sum, (_, change)| {
        *sum += change;
        Some(*sum)
    });
    sums.max().unwrap_or(0).cast_unsigned()
}

#[test]
fn a_start_counts_only_in_the_spans_that_surely_hold_it() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        let entry = |_| {
            let called = random.u64(0..30) * 100_000;
            Entry { called, began: called + random.u64(0..15) * 100_000, ended: 0, cost: random.u64(1..5) }
        };
        let ledger: Ledger = (0..12).map(entry).collect();
        let spans = || (0..45).flat_map(|from| (from..45).map(move |to| (from, to)));
        let held = |from: u64, to: u64| ledger.within(from * 100_000, to * 100_000 + 1).total();
        let busiest = spans().filter(|(from, to)| to - from < 10).map(|(from, to)| held(from, to)).max();
        let burst = spans().map(|(from, to)| held(from, to).saturating_sub(to - from)).max();
        assert_eq!(Some(ledger.peak(per_second(10))), busiest);
        assert_eq!(Some(ledger.peak(Quota { burst: Some(1), ..per_second(10) })), burst);
    }
}

#[test]
fn a_perfect_limiter_loses_what_a_pause_in_the_calls_loses() {
    // A call every 10 ms, for the first and the last of three seconds.
    let times = (0..100).chain(200..300).map(|tick| tick * 10_000);
    let ledger: Ledger = times.map(|called| Entry { called, began: called, ended: 0, cost: 1 }).collect();
    assert_eq!(ledger.best_total(per_second(10)), 20);
    assert_eq!(ledger.best_total(Quota { burst: Some(3), ..per_second(10) }), 24);
}
