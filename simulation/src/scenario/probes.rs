//! Many breakers open in one instant, and each is then asked ten times a second.

use std::time::Duration;

use resilience::{Registry, circuit_breaker};
use tokio::time::{Instant, sleep};

use super::faults::Failed;
use crate::traffic::simulate;

/// How many breakers open.
pub const BREAKERS: u32 = 1000;

const STEP: Duration = Duration::from_millis(100);

#[circuit_breaker(name = "hosts", cooldown = "30s", per = host)]
async fn call_dead(host: u32) -> Result<(), Failed> {
    Err(Failed::AtTheHost)
}

async fn reaches(host: u32) -> bool {
    matches!(call_dead(host).await, Err(Failed::AtTheHost))
}

/// How many breakers sent their first probe in each 100 ms from the 29th second until all had.
/// `jitter` replaces the default.
pub fn first_probes(jitter: Option<f64>, seed: u64) -> Vec<(Duration, u32)> {
    let settings =
        Registry::builder().circuit_breaker("hosts", |breaker| jitter.map_or(breaker, |j| breaker.jitter(j)));
    simulate(seed, settings, async {
        let opened = Instant::now();
        for host in 0..BREAKERS {
            while reaches(host).await {}
        }
        sleep(Duration::from_secs(29)).await;
        let mut silent: Vec<_> = (0..BREAKERS).collect();
        let mut steps = Vec::new();
        while !silent.is_empty() {
            let mut probes = 0;
            for host in std::mem::take(&mut silent) {
                if reaches(host).await {
                    probes += 1;
                } else {
                    silent.push(host);
                }
            }
            steps.push((opened.elapsed(), probes));
            sleep(STEP).await;
        }
        steps
    })
}
