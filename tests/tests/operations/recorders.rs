//! The facade's version, and a recorder that is missing, late or forgetful.

use std::any::Any;
use std::cell::RefCell;
use std::future::pending;
use std::io::{Read, Seek};
use std::sync::{Arc, LazyLock, Mutex};

use futures_util::FutureExt;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle, PrometheusRecorder};
use metrics_util::MetricKindMask;
use resilience::Registry;
use resilience::metrics::{
    Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit, set_default_local_recorder,
    set_global_recorder,
};
use resilience_tests::{isolated, ms, secs};
use tokio::time::sleep;

use crate::own_process::{is_own_process, run_in_own_process};
use crate::support::{in_flight, pay, pooled, trip_payments};

/// The lines about a missing recorder that `work` logs.
async fn warnings(work: impl Future<Output = ()>) -> Vec<String> {
    let file = Arc::new(tempfile::tempfile().unwrap());
    let _logging = tracing::subscriber::set_default(tracing_subscriber::fmt().with_writer(file.clone()).finish());
    work.await;
    let mut log = String::new();
    (&*file).rewind().and_then(|()| (&*file).read_to_string(&mut log)).unwrap();
    log.lines().filter(|line| line.contains("WARN") && line.contains("no_recorder")).map(str::to_owned).collect()
}

async fn traffic() {
    let _entered = isolated();
    trip_payments().await;
    pay(Ok(())).await.unwrap_err();
}

/// As the workspace requires it, to two places.
fn version() -> String {
    let manifest: toml::Table = include_str!("../../../Cargo.toml").parse().unwrap();
    let required = manifest["workspace"]["dependencies"]["metrics"].as_str().unwrap();
    format!("`metrics` {}", required.split('.').take(2).collect::<Vec<_>>().join("."))
}

#[tokio::test]
async fn a_missing_recorder_is_logged_once_with_the_version_that_it_needs() {
    if !is_own_process() {
        return run_in_own_process(&[]);
    }
    let start_up = async { drop(Registry::builder().build().unwrap().circuit_breaker("payments").unwrap()) };
    assert_eq!(warnings(start_up).await, [""; 0]);
    let recorder = PrometheusBuilder::new().build_recorder();
    let recording = set_default_local_recorder(&recorder);
    assert_eq!(warnings(traffic()).await, [""; 0]);
    drop(recording);

    let [warning] = &warnings(traffic()).await[..] else { panic!("not one warning") };
    assert!(warning.contains(&version()), "{warning}");
    assert_eq!(warnings(traffic()).await, [""; 0]);
}

#[tokio::test]
async fn a_recorder_with_no_state_is_not_taken_for_missing() {
    if !is_own_process() {
        return run_in_own_process(&[]);
    }
    set_global_recorder(Forgetful).unwrap();
    assert_eq!(warnings(traffic()).await, [""; 0]);
}

#[test]
fn the_manual_states_the_version() {
    assert!(include_str!("../../../docs/operations/monitoring.md").contains(&version()));
}

/// The value of the one series whose line starts with `name` and holds `label`.
fn read(page: &str, name: &str, label: &str) -> Option<u32> {
    let line = page.lines().find(|line| line.starts_with(&format!("resilience_{name}{{")) && line.contains(label))?;
    line.rsplit_once(' ')?.1.parse().ok()
}

/// The calls that run in the bulkhead, and the bodies that have succeeded.
fn running_and_done(prometheus: &PrometheusHandle) -> [Option<u32>; 2] {
    let page = prometheus.render();
    [read(&page, "bulkhead_calls", "running"), read(&page, "attempt_duration_seconds_count", "success")]
}

#[tokio::test(start_paused = true)]
async fn a_global_recorder_that_comes_late_sees_every_later_call_at_once_and_a_local_one_goes_before_it() {
    if !is_own_process() {
        return run_in_own_process(&[]);
    }
    pooled(async {}).await.unwrap();
    let earlier = in_flight(pooled(pending::<()>()));
    let global = PrometheusBuilder::new().install_recorder().unwrap();
    for done in 1..=3 {
        assert_eq!(pooled(async { running_and_done(&global)[0] }).await.unwrap(), Some(1));
        assert_eq!(running_and_done(&global), [Some(0), Some(done)]);
    }
    drop(earlier);
    assert!(global.render().contains("# HELP resilience_bulkhead_calls "));

    // Both have one address.
    for _ in 0..2 {
        let local = PrometheusBuilder::new().build_recorder();
        let _recording = set_default_local_recorder(&local);
        pooled(async {}).await.unwrap();
        assert_eq!(running_and_done(&local.handle()), [Some(0), Some(1)]);
    }
    assert_eq!(running_and_done(&global), [Some(0), Some(3)]);
}

/// Has no state of its own, and forgets its series when `SERIES` is replaced.
struct Forgetful;

static SERIES: LazyLock<Mutex<PrometheusRecorder>> =
    LazyLock::new(|| Mutex::new(PrometheusBuilder::new().build_recorder()));

impl Recorder for Forgetful {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, metadata: &Metadata<'_>) -> Counter {
        SERIES.lock().unwrap().register_counter(key, metadata)
    }

    fn register_gauge(&self, key: &Key, metadata: &Metadata<'_>) -> Gauge {
        SERIES.lock().unwrap().register_gauge(key, metadata)
    }

    fn register_histogram(&self, key: &Key, metadata: &Metadata<'_>) -> Histogram {
        SERIES.lock().unwrap().register_histogram(key, metadata)
    }
}

#[tokio::test(start_paused = true)]
async fn series_that_the_recorder_dropped_while_idle_come_back_with_the_next_call() {
    if !is_own_process() {
        return run_in_own_process(&[]);
    }
    set_global_recorder(Forgetful).unwrap();
    pooled(async {}).await.unwrap();
    sleep(secs(1)).await;
    *SERIES.lock().unwrap() = PrometheusBuilder::new().build_recorder();
    let prometheus = SERIES.lock().unwrap().handle();
    assert_eq!(pooled(async { running_and_done(&prometheus) }).await.unwrap(), [Some(1), None]);
    assert_eq!(running_and_done(&prometheus), [Some(0), Some(1)]);
}

#[test]
fn a_call_that_is_dropped_with_its_threads_locals_counts_as_cut_off() {
    thread_local!(static CALL: RefCell<Option<Box<dyn Any>>> = const { RefCell::new(None) });
    if !is_own_process() {
        return run_in_own_process(&[]);
    }
    let global = PrometheusBuilder::new().install_recorder().unwrap();
    // As a runtime in a thread-local is, it is used before the library's own, and so dropped after them.
    let keep = || CALL.with_borrow_mut(|call| *call = Some(Box::new(in_flight(pooled(pending::<()>())))));
    std::thread::spawn(keep).join().unwrap();
    let page = global.render();
    assert_eq!(read(&page, "attempt_duration_seconds_count", "cut_off"), Some(1));
    assert_eq!(read(&page, "bulkhead_calls", "running"), Some(0));
}

#[tokio::test(start_paused = true)]
async fn local_recorders_that_take_turns_get_their_own_calls_and_start_no_thread_for_each() {
    if !is_own_process() {
        return run_in_own_process(&[]);
    }
    let next_thread = || -> u32 {
        let id = format!("{:?}", std::thread::spawn(|| ()).thread().id());
        id.trim_matches(|c: char| !c.is_ascii_digit()).parse().unwrap()
    };
    let (recorders, before) = ([(); 2].map(|()| PrometheusBuilder::new().build_recorder()), next_thread());
    for recorder in recorders.iter().cycle().take(40) {
        let _recording = set_default_local_recorder(recorder);
        pooled(async {}).await.unwrap();
    }
    assert_eq!(next_thread() - before, 2);
    assert_eq!(recorders.map(|recorder| running_and_done(&recorder.handle())), [[Some(0), Some(20)]; 2]);
}

#[test]
fn a_call_can_be_made_while_its_threads_locals_are_dropped() {
    struct CallsOnDrop;
    impl Drop for CallsOnDrop {
        fn drop(&mut self) {
            pooled(async {}).now_or_never().unwrap().unwrap();
        }
    }
    thread_local!(static LAST: CallsOnDrop = const { CallsOnDrop });
    if !is_own_process() {
        return run_in_own_process(&[]);
    }
    let global = PrometheusBuilder::new().install_recorder().unwrap();
    // The first local that is used is the last to be dropped.
    std::thread::spawn(|| LAST.with(|_| drop(CallsOnDrop))).join().unwrap();
    assert_eq!(running_and_done(&global), [Some(0), Some(1)], "the histogram leaves out the second call");
}

#[test]
fn a_call_can_correct_its_cost_and_fail_while_its_threads_locals_are_dropped() {
    #[resilience::rate_limit(rate = "100/s", cost = 10)]
    #[resilience::circuit_breaker]
    async fn weighed_at_exit() -> anyhow::Result<()> {
        assert!(resilience::correct_cost(1));
        anyhow::bail!("declined")
    }
    struct CallsOnDrop;
    impl Drop for CallsOnDrop {
        fn drop(&mut self) {
            assert_eq!(weighed_at_exit().now_or_never().unwrap().unwrap_err().to_string(), "declined");
        }
    }
    thread_local!(static LAST: CallsOnDrop = const { CallsOnDrop });
    if !is_own_process() {
        return run_in_own_process(&[]);
    }
    std::thread::spawn(|| LAST.with(|_| drop(CallsOnDrop))).join().unwrap();
}

#[test]
fn gauges_and_counters_outlast_an_idle_timeout_and_reach_a_recorder_that_comes_late() {
    if !is_own_process() {
        return run_in_own_process(&[]);
    }
    let registry = Registry::builder().build().unwrap();
    registry.circuit_breaker("payments").unwrap().force_open();
    let global = PrometheusBuilder::new().idle_timeout(MetricKindMask::ALL, Some(secs(2))).install_recorder().unwrap();
    resilience::metrics::gauge!("idle").set(1);
    let shown = |page: &str| [read(page, "circuit_breakers", "\"open"), read(page, "refusals_total", "circuit_open")];
    let is_back = (0..100).any(|_| {
        std::thread::sleep(ms(100));
        shown(&global.render()) == [Some(1), Some(0)]
    });
    assert!(is_back, "{}", global.render());
    for _ in 0..25 {
        std::thread::sleep(ms(100));
        assert_eq!(shown(&global.render()), [Some(1), Some(0)]);
    }
    assert!(!global.render().contains("\nidle "));
}
