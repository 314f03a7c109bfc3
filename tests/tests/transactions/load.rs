//! Calls that arrive whether or not earlier ones have returned.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use resilience_tests::{ms, secs};
use tokio::time::{Instant, sleep, sleep_until};

/// One call each `gap`, with these numbers. Tells how many succeeded.
pub(crate) async fn offer(numbers: std::ops::Range<u32>, gap: Duration, call: impl AsyncFn(u32) -> bool) -> usize {
    let (start, first, call) = (Instant::now(), numbers.start, &call);
    let calls = numbers.map(|number| async move {
        sleep_until(start + gap * (number - first)).await;
        Box::pin(call(number)).await
    });
    calls.collect::<FuturesUnordered<_>>().filter(|succeeded| std::future::ready(*succeeded)).count().await
}

/// Within 5 s there begins a run of twenty calls that succeed.
pub(crate) async fn assert_recovers(call: impl AsyncFn(u32) -> bool) {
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
