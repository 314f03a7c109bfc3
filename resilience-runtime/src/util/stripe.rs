//! Counters that threads can write without sharing a cache line.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const STRIPES: usize = 8;

#[derive(Debug, Default)]
pub(crate) struct Striped<T>([Line<T>; STRIPES]);

#[derive(Debug, Default)]
#[repr(align(64))]
struct Line<T>(T);

impl<T> Striped<T> {
    /// The stripe of this thread, which a few others may share.
    #[inline]
    pub(crate) fn mine(&self) -> &T {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static INDEX: Cell<usize> = const { Cell::new(STRIPES) });
        if INDEX.get() == STRIPES {
            INDEX.set(THREADS.fetch_add(1, Relaxed) % STRIPES);
        }
        &self.0[INDEX.get() % STRIPES].0
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().map(|line| &line.0)
    }
}
