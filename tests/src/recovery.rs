//! How soon calls are served again after an outage.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::{ms, secs};

/// Within 5 s there begins a run of twenty calls that succeed.
pub async fn assert_recovers(call: impl AsyncFn(u32) -> bool) {
    let (start, mut since, mut streak) = (Instant::now(), Duration::ZERO, 0);
    for number in 1_000_000.. {
        if Box::pin(call(number)).await {
            streak += 1;
        } else {
            streak = 0;
            sleep(ms(20)).await;
        }
        if streak <= 1 {
            since = start.elapsed();
        }
        assert!(since < secs(5), "calls still fail");
        if streak == 20 {
            return println!("served again after {since:?}");
        }
    }
}
