//! One time series, and the thread that keeps every live one from looking idle to its exporter.
//!
//! Values go to the current recorder at once, so a scrape is never behind, and a recorder that is installed late, or for
//! one test, is used.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicI64, AtomicUsize};
use std::sync::{Arc, Once, Weak, mpsc};
use std::thread;
use std::time::Duration;

use metrics::{Counter, Gauge, Histogram, Key, Level, Metadata, Recorder, Unit, with_recorder};
use parking_lot::Mutex;

use crate::util::clock::{Timestamp, nanos};
use crate::util::stripe::Striped;

/// How often each counter and gauge is touched.
const REFRESH: Duration = Duration::from_secs(1);
/// How long a handle is kept. A recorder may drop an idle histogram, whose old handles then lead nowhere.
const KEEP: Duration = Duration::from_millis(100);

static METADATA: Metadata<'static> = Metadata::new("resilience", Level::INFO, None);
static LIVE: Mutex<Vec<Weak<Series>>> = Mutex::new(Vec::new());
/// The address of the recorder that the refreshing thread sees. That thread has no local one, so this one never moves.
static GLOBAL_RECORDER: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Counter,
    /// A gauge whose value we keep.
    Level,
    /// A gauge that calls raise and lower in the recorder.
    UpDown,
    Histogram,
}

/// A metric's kind, name and help.
pub(super) type Metric = (Kind, &'static str, &'static str);

#[derive(Debug)]
pub(super) struct Series {
    metric: Metric,
    key: Key,
    /// The address of the recorder that was last given the help.
    described_to: AtomicUsize,
    level: AtomicI64,
}

impl Series {
    pub(super) fn new(metric: Metric, key: Key) -> Arc<Self> {
        static START: Once = Once::new();
        START.call_once(start_refreshing);
        let series = Arc::new(Self { metric, key, described_to: 0.into(), level: 0.into() });
        LIVE.lock().push(Arc::downgrade(&series));
        series
    }

    pub(super) fn count(&self, events: u64) {
        self.counter().increment(events);
    }

    pub(super) fn counter(&self) -> Counter {
        self.register(|recorder, key| recorder.register_counter(key, &METADATA))
    }

    pub(super) fn gauge(&self) -> Gauge {
        self.register(|recorder, key| recorder.register_gauge(key, &METADATA))
    }

    pub(super) fn histogram(&self) -> Histogram {
        self.register(|recorder, key| recorder.register_histogram(key, &METADATA))
    }

    pub(super) fn set_level(&self, level: impl TryInto<i64>) {
        self.level.store(level.try_into().unwrap_or(i64::MAX), SeqCst);
        self.add_to_level(0);
    }

    pub(super) fn add_to_level(&self, change: i64) {
        self.level.fetch_add(change, SeqCst);
        // Until it holds, because another thread's older value can land after ours.
        let (gauge, mut shown) = (self.gauge(), None);
        while let Some(level) = Some(self.level.load(SeqCst)).filter(|level| shown != Some(*level)) {
            gauge.set(u32::try_from(level.max(0)).unwrap_or(u32::MAX));
            shown = Some(level);
        }
    }

    fn register<H>(&self, register: impl FnOnce(&dyn Recorder, &Key) -> H) -> H {
        with_recorder(|recorder| {
            if self.described_to.swap(address(recorder), Relaxed) != address(recorder) {
                let (name, help) = (self.metric.1.into(), self.metric.2.into());
                match self.metric.0 {
                    Kind::Counter => recorder.describe_counter(name, None, help),
                    Kind::Level | Kind::UpDown => recorder.describe_gauge(name, None, help),
                    Kind::Histogram => recorder.describe_histogram(name, Some(Unit::Seconds), help),
                }
            }
            register(recorder, &self.key)
        })
    }
}

/// Where no thread can start, nothing is refreshed, and no handle is kept.
fn start_refreshing() {
    let (started, has_started) = mpsc::channel();
    drop(thread::Builder::new().name("resilience-metrics".into()).spawn(move || keep_refreshing(&started)));
    // Until the thread has found the global recorder, every call would register its series anew.
    let _ = has_started.recv_timeout(REFRESH);
}

fn keep_refreshing(started: &mpsc::Sender<()>) {
    loop {
        GLOBAL_RECORDER.store(with_recorder(address), Relaxed);
        let _ = started.send(());
        thread::sleep(REFRESH);
        let mut live = Vec::new();
        LIVE.lock().retain(|series| series.upgrade().map(|series| live.push(series)).is_some());
        for series in live {
            match series.metric.0 {
                Kind::Counter => series.count(0),
                // A recorder that came late has yet to hear the value.
                Kind::Level if series.described_to.load(Relaxed) != with_recorder(address) => series.add_to_level(0),
                Kind::Level | Kind::UpDown => series.gauge().increment(0),
                Kind::Histogram => {}
            }
        }
    }
}

#[inline]
fn address(recorder: &dyn Recorder) -> usize {
    std::ptr::from_ref(recorder).addr()
}

/// A series that every call reports to. Registering costs more than a call does, so its handle is kept for a moment.
#[derive(Debug)]
pub(super) struct Cached<H> {
    series: Arc<Series>,
    register: fn(&Series) -> H,
    kept: Striped<Mutex<Option<Kept<H>>>>,
}

#[derive(Debug)]
struct Kept<H> {
    /// In an `Arc` of this stripe's own, so that threads which clone it share no count.
    handle: Arc<H>,
    /// Zero for a local recorder, as another can take its address at any time.
    recorder: usize,
    since: Timestamp,
}

impl<H> Cached<H> {
    pub(super) fn new(series: Arc<Series>, register: fn(&Series) -> H) -> Box<Self> {
        Box::new(Self { series, register, kept: Striped::default() })
    }

    /// Gives `report` the current recorder's handle.
    #[inline]
    pub(super) fn with<R>(&self, now: Timestamp, report: impl FnOnce(&Arc<H>) -> R) -> R {
        // It is locked already if another thread has this stripe, or the recorder itself makes a call.
        let (mut own, mut spare, recorder) = (self.kept.mine().try_lock(), None, with_recorder(address));
        match own.as_deref_mut().unwrap_or(&mut spare) {
            // Either way in time, as another runtime's paused clock can be behind.
            Some(kept) if kept.recorder == recorder && now.0.abs_diff(kept.since.0) < nanos(KEEP) => {
                report(&kept.handle)
            }
            slot => report(self.renew(slot, recorder, now)),
        }
    }

    #[cold]
    fn renew<'a>(&self, slot: &'a mut Option<Kept<H>>, recorder: usize, since: Timestamp) -> &'a Arc<H> {
        let (fresh, mut earlier) = ((self.register)(&self.series), slot.take().map(|kept| kept.handle));
        let handle = match earlier.as_mut().and_then(Arc::get_mut) {
            Some(unused) => {
                *unused = fresh;
                earlier.expect("it was just written")
            }
            None => Arc::new(fresh),
        };
        let recorder = if recorder == GLOBAL_RECORDER.load(Relaxed) { recorder } else { 0 };
        &slot.insert(Kept { handle, recorder, since }).handle
    }
}
