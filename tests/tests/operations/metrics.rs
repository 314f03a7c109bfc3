use std::collections::BTreeSet;
use std::future::pending;
use std::panic::AssertUnwindSafe;

use futures_util::{FutureExt, Stream, StreamExt, stream};
use metrics::set_default_local_recorder;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};
use resilience::{Error, Registry, circuit_breaker, fallback, timeout};
use resilience_tests::{isolated, secs};
use tokio::time::sleep;

use crate::support::{Answer, FAIL, charge, in_flight, lookup, paced, pay, pooled, trip_payments, visit};

struct Exporter(PrometheusRecorder);

impl Exporter {
    fn new() -> Self {
        Self(PrometheusBuilder::new().set_buckets(&[0.1, 10.0]).unwrap().build_recorder())
    }

    fn page(&self) -> String {
        self.0.handle().render()
    }

    /// The value of the one series of this name that has all these labels.
    #[track_caller]
    fn read(&self, name: &str, labels: &[&str]) -> String {
        let (page, start) = (self.page(), format!("resilience_{name}{{"));
        let fits = |line: &&str| line.starts_with(&start) && labels.iter().all(|label| line.contains(label));
        let [line] = page.lines().filter(fits).collect::<Vec<_>>()[..] else { panic!("{name} {labels:?} in\n{page}") };
        line.rsplit_once(' ').unwrap().1.to_owned()
    }

    fn breakers(&self) -> [String; 3] {
        ["\"closed\"", "\"open\"", "\"half_open\""].map(|state| self.read("circuit_breakers", &[state]))
    }

    fn occupancy(&self) -> [String; 2] {
        ["running", "waiting"].map(|state| self.read("bulkhead_calls", &[state]))
    }
}

#[fallback(Ok(()), name = "degraded")]
async fn degraded() -> Answer {
    FAIL
}

async fn a_bit_of_everything() {
    trip_payments().await;
    let _ = [pay(Ok(())).await, lookup(5000).await, lookup(50).await, degraded().await, pooled(async {}).await];
    let _ = [charge("a", Ok(())).await, charge("a", Ok(())).await, charge("b", FAIL).await];
}

#[tokio::test(start_paused = true)]
async fn counters_and_the_histogram_tell_what_happened() {
    let exporter = Exporter::new();
    let _entered = (set_default_local_recorder(&exporter.0), isolated());
    a_bit_of_everything().await;
    for (name, labels, value) in [
        ("refusals_total", r#"{policy="payments",policy_kind="circuit_breaker",kind="circuit_open"}"#, "1"),
        ("circuit_breaker_transitions_total", r#"{policy="payments",to="open"}"#, "1"),
        ("timeouts_total", r#"{policy="lookup"}"#, "2"),
        ("retries_total", r#"{policy="lookup",cause="timeout"}"#, "1"),
        ("retries_abandoned_total", r#"{policy="lookup"}"#, "1"),
        ("fallbacks_total", r#"{policy="degraded",cause="error"}"#, "1"),
        ("replays_total", r#"{policy="charge"}"#, "1"),
        ("unknown_outcomes_total", r#"{policy="charge"}"#, "1"),
        ("attempt_duration_seconds_count", r#"::pay",outcome="failure""#, "4"),
        ("attempt_duration_seconds_sum", r#"::lookup",outcome="cut_off""#, "2"),
        ("attempt_duration_seconds_sum", r#"::lookup",outcome="success""#, "0.05"),
    ] {
        assert_eq!(exporter.read(name, &[labels]), value, "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn every_metric_is_named_by_convention_and_has_help_and_a_row_in_the_manual() {
    let exporter = Exporter::new();
    let _entered = (set_default_local_recorder(&exporter.0), isolated());
    a_bit_of_everything().await;
    let page = exporter.page();
    let metrics: Vec<_> = page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' ')).collect();
    assert_eq!(metrics.len(), 19, "{page}");
    for (name, kind) in metrics {
        assert!(name.starts_with("resilience_") && name.bytes().all(|b| b.is_ascii_lowercase() || b == b'_'), "{name}");
        assert_eq!((name.ends_with("_total"), name.ends_with("_seconds")), (kind == "counter", kind == "histogram"));
        assert!(page.contains(&format!("# HELP {name} ")), "{name}");
        assert!(
            include_str!("../../../docs/operations/monitoring.md").contains(&format!("| `{name}` | {kind} |")),
            "{name}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn more_keys_and_per_values_make_no_more_series() {
    let exporter = Exporter::new();
    let _entered = (set_default_local_recorder(&exporter.0), isolated());
    let mut series = BTreeSet::new();
    for value in (0..30).map(|number| format!("secret-{number}")) {
        for _ in 0..2 {
            let _ = [visit(&value, FAIL).await, charge(&value, FAIL).await];
        }
        series.insert(exporter.page().lines().count());
    }
    assert!(series.len() == 1 && !exporter.page().contains("secret"), "{}", exporter.page());
    assert_eq!(exporter.read("circuit_breakers", &["\"open\""]), "30");
}

#[tokio::test(start_paused = true)]
async fn a_bulkheads_gauges_return_to_zero_after_drops_and_panics() {
    let exporter = Exporter::new();
    let _entered = (set_default_local_recorder(&exporter.0), isolated());
    let panicking = in_flight(pooled(async {
        sleep(secs(1)).await;
        panic!("the body broke");
    }));
    let [running, mut next, last] = [(); 3].map(|()| in_flight(pooled(pending::<()>())));
    assert_eq!(exporter.occupancy(), ["2", "2"]);

    assert!(AssertUnwindSafe(panicking).catch_unwind().await.is_err());
    assert!(next.as_mut().now_or_never().is_none());
    assert_eq!(exporter.occupancy(), ["2", "1"]);
    drop((running, next, last));
    assert_eq!(exporter.occupancy(), ["0", "0"]);
}

#[tokio::test(start_paused = true)]
async fn a_breakers_gauge_follows_its_state_and_ends_at_zero() {
    let exporter = Exporter::new();
    let (_recorder, registry) = (set_default_local_recorder(&exporter.0), isolated());
    trip_payments().await;
    assert_eq!(exporter.breakers(), ["0", "1", "0"]);
    sleep(secs(10)).await;
    pay(Ok(())).await.unwrap();
    assert_eq!(exporter.breakers(), ["1", "0", "0"]);
    drop(registry);
    assert_eq!(exporter.breakers(), ["0", "0", "0"]);
}

#[tokio::test(start_paused = true)]
async fn a_recorder_that_comes_after_the_breaker_gets_its_state_and_help() {
    let (exporter, _registry) = (Exporter::new(), isolated());
    Registry::current().circuit_breaker("payments").unwrap();
    let _recorder = set_default_local_recorder(&exporter.0);
    trip_payments().await;
    assert_eq!(exporter.breakers(), ["0", "1", "0"]);
    assert!(exporter.page().contains("# HELP resilience_circuit_breakers "));
}

#[tokio::test(start_paused = true)]
async fn the_breakers_of_a_generic_impl_add_up_under_their_one_path() {
    struct Client<T>(T);
    impl<T> Client<T> {
        #[circuit_breaker(window = 1)]
        async fn send(&self, answer: Answer) -> Answer {
            answer
        }
    }
    let exporter = Exporter::new();
    let _entered = (set_default_local_recorder(&exporter.0), isolated());
    assert_eq!([Client(1).send(FAIL).await, Client("a").send(Ok(())).await], [FAIL, Ok(())]);
    assert_eq!(exporter.breakers(), ["1", "1", "0"]);
}

#[tokio::test(start_paused = true)]
async fn a_detached_body_is_timed_once() {
    #[resilience::idempotent(name = "detached", key = key, scope = (), on_unknown = refuse, detach)]
    async fn detached(key: u32) -> Answer {
        FAIL
    }
    let exporter = Exporter::new();
    let _entered = (set_default_local_recorder(&exporter.0), isolated());
    detached(1).await.unwrap_err();
    assert_eq!(exporter.read("attempt_duration_seconds_count", &[]), "1");
}

#[tokio::test(start_paused = true)]
async fn a_stream_counts_as_it_ends_and_with_the_time_that_it_took_to_open() {
    #[timeout(idle = "1s")]
    async fn watch(stalls: bool) -> Result<impl Stream<Item = Result<u8, Error>>, Error> {
        sleep(secs(2)).await;
        Ok(stream::iter([Ok(1)]).chain(stream::pending()).take(if stalls { 2 } else { 1 }))
    }
    let exporter = Exporter::new();
    let _entered = (set_default_local_recorder(&exporter.0), isolated());
    for stalls in [true, true, false] {
        watch(stalls).await.unwrap().count().await;
    }
    let read = |name| ["failure", "success"].map(|outcome| exporter.read(name, &[outcome]));
    assert_eq!(read("attempt_duration_seconds_count"), ["2", "1"]);
    assert_eq!(read("attempt_duration_seconds_sum"), ["4", "2"]);
}

#[tokio::test(start_paused = true)]
async fn a_breaker_with_per_counts_only_its_values() {
    let exporter = Exporter::new();
    let _entered = (set_default_local_recorder(&exporter.0), isolated());
    visit("a", Ok(())).await.unwrap();
    assert_eq!(exporter.breakers(), ["1", "0", "0"]);
    Registry::current().circuit_breaker("eu-hosts").unwrap().force_open();
    assert_eq!(exporter.breakers(), ["0", "1", "0"]);
}

#[tokio::test(start_paused = true)]
async fn every_counter_is_there_at_zero_before_its_first_event() {
    let exporter = Exporter::new();
    let _entered = (set_default_local_recorder(&exporter.0), isolated());
    let counters = || -> BTreeSet<String> {
        let page = exporter.page();
        let lines = page.lines().filter(|line| line.contains("_total{"));
        lines.map(|line| line.rsplit_once(' ').unwrap().0.to_owned()).collect()
    };
    let registry = Registry::current();
    registry.fallback("degraded").unwrap();
    let _ = [pay(Ok(())).await, lookup(1).await, pooled(async {}).await, paced().await, charge("c", Ok(())).await];
    resilience::Hedge::new("eta", |h| h).unwrap();
    resilience::Cache::new("menus", |c| c.ttl(std::time::Duration::ZERO)).unwrap();
    assert!(exporter.page().lines().filter(|line| line.contains("_total{")).all(|line| line.ends_with(" 0")));

    registry.circuit_breaker("payments").unwrap().reset();
    let before = counters();
    let rows = include_str!("../../../docs/operations/monitoring.md").lines().filter(|row| row.contains("| counter |"));
    for name in rows.map(|row| row.split('`').nth(1).unwrap()).filter(|name| !name.contains("fleet")) {
        assert!(before.iter().any(|series| series.starts_with(name)), "{name}");
    }
    a_bit_of_everything().await;
    let after = counters();
    // That function has not been called before.
    let new: Vec<_> = after.difference(&before).filter(|series| !series.contains("::degraded")).collect();
    assert!(new.is_empty(), "{new:?}");
}
