//! An adaptive limit refuses nothing for a trouble that concurrency does not cause.

use std::future::pending;
use std::ops::Range;
use std::time::Duration;

use futures_util::FutureExt;
use resilience::ErrorKind::Overloaded;
use resilience::{Bulkhead, Class, Pipeline, Timeout};
use resilience_tests::{ms, secs};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use crate::adaptive::support::offer;

/// What the dependency does with a call. It has room for any number.
enum Body {
    /// It takes from half to one and a half of this time.
    Takes(Duration),
    IsThrottled,
    Hangs,
}

/// The greatest share of the calls in the `measured` seconds that is refused, for any of several seeds. Calls arrive at
/// random, and `body` gets each one's time in seconds and a number from 0 to 1.
async fn refused(seeds: u64, calls_a_second: f64, measured: Range<f64>, body: impl Fn(f64, f64) -> Body) -> f64 {
    let mut worst = 0.0_f64;
    for seed in 0..seeds {
        let pipeline = Pipeline::new()
            .timeout(Timeout::new("dependency", |t| t.limit(secs(10))).unwrap())
            .bulkhead(Bulkhead::new("dependency", |b| b.adaptive(true)).unwrap())
            .errors(|class: &Class| *class);
        let (mut rng, start, mut at, mut calls) = (fastrand::Rng::with_seed(seed), Instant::now(), 0.0, JoinSet::new());
        while at < measured.end {
            sleep_until(start + Duration::from_secs_f64(at)).await;
            let (pipeline, body, spread) = (pipeline.clone(), body(at, rng.f64()), 0.5 + rng.f64());
            let counts = measured.contains(&at);
            calls.spawn(async move {
                let work = || async {
                    match body {
                        Body::Takes(time) => sleep(time.mul_f64(spread)).await,
                        Body::IsThrottled => return Err(Class::THROTTLED),
                        Body::Hangs => pending().await,
                    }
                    Ok(())
                };
                let is_refused = pipeline.call(work).await.is_err_and(|failure| failure.kind() == Some(Overloaded));
                counts.then_some(f64::from(is_refused))
            });
            at -= (1.0 - rng.f64()).ln() / calls_a_second;
        }
        let counted = calls.join_all().await.into_iter().flatten();
        let (refused, all) = counted.fold((0.0, 0.0), |(refused, all), one| (refused + one, all + 1.0));
        worst = worst.max(refused / all);
    }
    worst
}

#[tokio::test(start_paused = true)]
async fn a_cold_start_with_160_calls_in_flight() {
    let share = refused(2, 40.0, 0.0..60.0, |_, _| Body::Takes(secs(4))).await;
    assert!(share < 0.01, "{share}");
}

#[tokio::test(start_paused = true)]
async fn one_tenant_that_is_throttled_at_any_concurrency() {
    for part in [0.05, 0.1, 0.5] {
        let body = |_, lot| if lot < part { Body::IsThrottled } else { Body::Takes(ms(200)) };
        let share = refused(1, 50.0, 0.0..60.0, body).await;
        assert!(share < 0.01, "{part}: {share}");
    }
}

/// The tenant's own calls are then in flight whenever it is throttled, as if concurrency were the cause.
#[tokio::test(start_paused = true)]
async fn one_tenant_that_is_throttled_and_calls_in_bursts() {
    let bulkhead = Bulkhead::new("dependency", |b| b.adaptive(true)).unwrap();
    let pipeline = Pipeline::new().bulkhead(bulkhead).errors(|class: &Class| *class);
    let call = |took, answer: Result<(), Class>| {
        let pipeline = pipeline.clone();
        async move { pipeline.call(|| sleep(took).map(|()| answer)).await.is_ok() }
    };
    let tenant = async {
        for _ in 0..12 {
            sleep(secs(4)).await;
            offer(ms(10), secs(2), |_| call(ms(200), Err(Class::THROTTLED))).await;
        }
    };
    let others = async {
        let healthy = |number| call(ms(100 + u64::from(number) * 37 % 200), Ok(()));
        offer(ms(50), secs(30), healthy).await;
        offer(ms(50), secs(42), healthy).await
    };
    let ((), served) = tokio::join!(tenant, others);
    assert!(served > 0.95, "{served}");
}

#[tokio::test(start_paused = true)]
async fn a_hang_of_100_seconds_with_little_traffic() {
    let body = |at, _| if (20.0..120.0).contains(&at) { Body::Hangs } else { Body::Takes(secs(1)) };
    let share = refused(12, 2.0, 150.0..210.0, body).await;
    assert!(share < 0.01, "{share}");
}

#[tokio::test(start_paused = true)]
async fn latency_that_goes_from_200_ms_to_3_s_at_any_concurrency() {
    let share = refused(2, 50.0, 20.0..60.0, |at, _| Body::Takes(if at < 20.0 { ms(200) } else { secs(3) })).await;
    assert!(share < 0.01, "{share}");
}
