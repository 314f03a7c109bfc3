//! The facade's version, and a recorder that is missing.

use std::io::{Read, Seek};
use std::sync::Arc;

use metrics_exporter_prometheus::PrometheusBuilder;
use resilience::Registry;
use resilience::metrics::{NoopRecorder, set_default_local_recorder, set_global_recorder};
use resilience_tests::isolated;

use crate::own_process::{is_own_process, run_in_own_process};
use crate::support::{pay, trip_payments};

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
    set_global_recorder(NoopRecorder).unwrap();
    assert_eq!(warnings(traffic()).await, [""; 0]);
}

#[test]
fn the_manual_states_the_version() {
    assert!(include_str!("../../../docs/operations/monitoring.md").contains(&version()));
}
