//! What reporting to the Prometheus recorder allocates.

use std::process::Command;

use allocation_counter::measure;
use futures_util::FutureExt;
use metrics_exporter_prometheus::PrometheusBuilder;
use resilience::{Error, bulkhead};

const OWN_PROCESS: &str = "RESILIENCE_TEST_OWN_PROCESS";

#[tokio::test(start_paused = true)]
async fn a_success_allocates_only_the_recorders_blocks_of_samples() {
    #[bulkhead]
    async fn call() -> Result<(), Error> {
        Ok(())
    }
    // The recorder is global, and the other tests must have none.
    if std::env::var_os(OWN_PROCESS).is_none() {
        let mut again = Command::new(std::env::current_exe().unwrap());
        let output = again.args(["--exact", std::thread::current().name().unwrap()]).env(OWN_PROCESS, "").output();
        let report = String::from_utf8(output.unwrap().stdout).unwrap();
        return assert!(report.contains("ok. 1 passed"), "{report}");
    }
    let prometheus = PrometheusBuilder::new().install_recorder().unwrap();
    call().await.unwrap();
    let ours = measure(|| (0..1000).for_each(|_| call().now_or_never().unwrap().unwrap()));

    let samples = metrics::histogram!("by_hand");
    samples.record(0);
    assert_eq!(ours.count_total, measure(|| (0..1000).for_each(|_| samples.record(0))).count_total);
    assert!(prometheus.render().contains("outcome=\"success\"} 1001"));
}
