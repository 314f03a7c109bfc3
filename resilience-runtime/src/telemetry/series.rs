//! A series that every call reports to. Registering costs more than a call does, so its handle is kept for a moment.
//!
//! Values go to the recorder at once, so a scrape is never behind, and nothing runs in the background.

use std::cell::{Cell, RefCell};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use metrics::{Key, Recorder, with_recorder};
use thread_local::ThreadLocal;

use crate::util::clock::{Timestamp, nanos};

/// A recorder may drop a series that has been idle, and its old handles then lead nowhere.
const KEEP: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub(super) struct Series<H: Send + Sync> {
    key: Key,
    describe: fn(&dyn Recorder),
    register: fn(&dyn Recorder, &Key) -> H,
    kept: ThreadLocal<RefCell<Option<Kept<H>>>>,
}

#[derive(Debug)]
struct Kept<H> {
    /// In an `Arc` of this thread's own, so that threads which clone it share no count.
    handle: Arc<H>,
    recorder: usize,
    /// `NEVER` for a local recorder, as another can take its address at any time.
    since: Timestamp,
}

impl<H: Send + Sync> Series<H> {
    pub(super) fn new(key: Key, describe: fn(&dyn Recorder), register: fn(&dyn Recorder, &Key) -> H) -> Self {
        Self { key, describe, register, kept: ThreadLocal::new() }
    }

    /// Gives `report` the current recorder's handle.
    #[inline]
    pub(super) fn with<R>(&self, now: Timestamp, report: impl FnOnce(&Arc<H>) -> R) -> R {
        // It is borrowed already if the recorder itself makes a call.
        let (mut own, mut spare) = (self.kept.get_or_default().try_borrow_mut().ok(), None);
        let slot = own.as_deref_mut().unwrap_or(&mut spare);
        let recorder = with_recorder(address);
        match slot {
            Some(kept) if kept.recorder == recorder && is_recent(kept.since, now) => report(&kept.handle),
            _ => report(with_recorder(|recorder| self.renew(slot, recorder, now))),
        }
    }

    /// The current recorder's handle, for a thread that may be ending: `kept` panics while its locals are dropped.
    #[cold]
    pub(super) fn fresh(&self) -> H {
        with_recorder(|recorder| {
            (self.describe)(recorder);
            (self.register)(recorder, &self.key)
        })
    }

    #[cold]
    fn renew<'a>(&self, slot: &'a mut Option<Kept<H>>, recorder: &dyn Recorder, now: Timestamp) -> &'a Arc<H> {
        if slot.as_ref().is_none_or(|kept| kept.recorder != address(recorder)) {
            (self.describe)(recorder);
        }
        let fresh = (self.register)(recorder, &self.key);
        let mut earlier = slot.take().map(|kept| kept.handle);
        let handle = match earlier.as_mut().and_then(Arc::get_mut) {
            Some(unused) => {
                *unused = fresh;
                earlier.expect("it was just written")
            }
            None => Arc::new(fresh),
        };
        let since = if is_missing(recorder) || is_global(recorder, now) { now } else { Timestamp::NEVER };
        &slot.insert(Kept { handle, recorder: address(recorder), since }).handle
    }
}

/// Either way, as another runtime's paused clock can be behind.
#[inline]
fn is_recent(then: Timestamp, now: Timestamp) -> bool {
    now.0.abs_diff(then.0) < nanos(KEEP)
}

#[inline]
fn address(recorder: &dyn Recorder) -> usize {
    std::ptr::from_ref(recorder).addr()
}

/// The facade does not tell. Its stand-in is a static of no size, and an installed recorder of no size
/// is in a box, whose address is its alignment.
pub(super) fn is_missing(recorder: &dyn Recorder) -> bool {
    size_of_val(recorder) == 0 && address(recorder) != align_of_val(recorder)
}

/// The facade does not tell this either, but a new thread has no local recorder. One is asked once for each recorder,
/// and after a pause, as local ones may take turns at every call.
fn is_global(recorder: &dyn Recorder, now: Timestamp) -> bool {
    static GLOBAL: OnceLock<usize> = OnceLock::new();
    thread_local!(static ASKED: Cell<(usize, Timestamp)> = const { Cell::new((0, Timestamp::MIN)) });
    let (asked_about, asked_at) = ASKED.get();
    if GLOBAL.get().is_none() && asked_about != address(recorder) && !is_recent(asked_at, now) {
        ASKED.set((address(recorder), now));
        let look = || with_recorder(|global| (!is_missing(global)).then(|| GLOBAL.set(address(global))));
        // Where no thread can start, nothing is kept.
        let _ = std::thread::Builder::new().spawn(look).map(std::thread::JoinHandle::join);
    }
    GLOBAL.get() == Some(&address(recorder))
}
