//! Which values are kept, for how long, and how many.

use std::collections::BTreeSet;
use std::sync::Arc;

use resilience::{
    Class, Classify, PolicyKind, Registry, bulkhead, cache, circuit_breaker, fallback, rate_limit, retry,
};
use resilience_tests::{AppError, isolated, ms, secs};
use tokio::time::{advance, sleep};

use super::status_of;
use crate::support::{Answer, Dependency, FAIL, HANG, REJECT, Script, Step, begin, timed, value};

#[cache(name = "prices", ttl = "10s", stale = "1m", skip(step))]
async fn price(item: u32, step: Step) -> Answer {
    let _ = item;
    step.answer().await
}

#[tokio::test(start_paused = true)]
async fn a_value_is_fresh_for_between_nine_tenths_of_its_ttl_and_all_of_it() {
    let _registry = isolated();
    assert_eq!(price(1, value(5)).await, Ok(5));
    advance(secs(9)).await;
    assert_eq!(price(1, value(6)).await, Ok(5));
    advance(secs(1)).await;
    assert_eq!([price(1, value(6)).await, price(1, value(7)).await], [Ok(6), Ok(6)]);
}

#[tokio::test(start_paused = true)]
async fn values_that_were_loaded_together_do_not_expire_together() {
    let _registry = isolated();
    for item in 0..200 {
        price(item, value(0)).await.unwrap();
    }
    advance(secs(9)).await;
    let mut reloaded_at = BTreeSet::new();
    for tenth in 1..=10 {
        advance(ms(100)).await;
        for item in 0..200 {
            reloaded_at.insert(price(item, value(tenth)).await.unwrap());
        }
    }
    assert!(reloaded_at.len() >= 9, "{reloaded_at:?}");
}

#[tokio::test(start_paused = true)]
async fn one_caller_refreshes_a_stale_value_while_the_others_get_it_at_once() {
    let _registry = isolated();
    price(1, value(5)).await.unwrap();
    advance(secs(20)).await;
    let refresh = begin(price(1, value(6).after(500)));
    assert_eq!(timed(price(1, value(7))).await, (Ok(5), 0));
    assert_eq!([refresh.await, price(1, value(7)).await], [Ok(6), Ok(6)]);
    let status = status_of("prices");
    assert_eq!((status.misses, status.stale_hits, status.hits, status.values), (2, 1, 1, 1));
}

#[tokio::test(start_paused = true)]
async fn past_its_stale_time_a_value_is_never_served() {
    let _registry = isolated();
    price(1, value(5)).await.unwrap();
    advance(secs(68)).await;
    let refresh = begin(price(1, value(6).after(5000)));
    assert_eq!(price(1, FAIL).await, Ok(5));
    advance(secs(2)).await;
    assert_eq!(tokio::join!(price(1, FAIL), refresh), (Ok(6), Ok(6)));
}

#[tokio::test(start_paused = true)]
async fn a_refresh_that_hangs_or_is_dropped_does_not_hold_its_key() {
    let _registry = isolated();
    price(1, value(5)).await.unwrap();
    advance(secs(10)).await;
    drop(begin(price(1, HANG)));
    let _hanging = begin(price(1, HANG));
    assert_eq!(price(1, value(6)).await, Ok(5));
    advance(secs(10)).await;
    assert_eq!([price(1, value(6)).await, price(1, value(7)).await], [Ok(6), Ok(6)]);
}

#[tokio::test(start_paused = true)]
async fn an_outage_leaves_the_stale_value_and_any_other_error_removes_it() {
    let _registry = isolated();
    for (item, failure, next) in [(1, FAIL, 5), (2, REJECT, 6)] {
        price(item, value(5)).await.unwrap();
        advance(secs(10)).await;
        price(item, failure).await.unwrap_err();
        let refresh = begin(price(item, value(6).after(100)));
        assert_eq!(tokio::join!(price(item, FAIL), refresh), (Ok(next), Ok(6)));
    }
}

#[tokio::test(start_paused = true)]
async fn failed_responses_are_never_kept_and_a_permanent_one_removes_the_old_value() {
    #[derive(Clone, Copy, Debug, PartialEq)]
    struct Response(u16);
    impl Classify for Response {
        fn classify(&self) -> Class {
            match self.0 {
                404 => Class::PERMANENT,
                503 => Class::TRANSIENT,
                _ => Class::NONE,
            }
        }
    }
    #[cache(ttl = "10s", stale = "1m", skip(status))]
    #[circuit_breaker(when_ok = |response| response.0 == 299)]
    async fn page(status: u16) -> Result<Response, AppError> {
        sleep(ms(10)).await;
        Ok(Response(status))
    }
    for status in [503, 404, 299, 200] {
        assert_eq!(page(status).await, Ok(Response(status)));
    }
    assert_eq!(page(201).await, Ok(Response(200)));
    advance(secs(10)).await;
    assert_eq!(page(404).await, Ok(Response(404)));
    assert_eq!(tokio::join!(page(202), page(203)), (Ok(Response(202)), Ok(Response(202))));
}

#[tokio::test(start_paused = true)]
async fn errors_and_a_fallbacks_answers_are_never_kept() {
    #[cache(ttl = "10s", skip(step))]
    #[fallback(0)]
    async fn stock(step: Step) -> u32 {
        step.answer().await.unwrap()
    }
    #[cache(ttl = "10s", skip(step))]
    #[fallback(Ok(0))]
    async fn eta(step: Step) -> Answer {
        step.answer().await
    }
    assert_eq!([eta(FAIL).await, eta(value(5)).await, eta(FAIL).await], [Ok(0), Ok(5), Ok(5)]);
    assert_eq!(resilience::with_deadline(crate::support::in_ms(5), stock(HANG)).await, 0);
    assert_eq!([stock(value(5)).await, stock(value(6)).await], [5, 5]);
}

#[tokio::test(start_paused = true)]
async fn a_value_that_when_ok_declines_is_shared_and_not_kept_and_removes_the_old_one() {
    #[cache(ttl = "10s", stale = "1m", skip(step), when_ok = |stock| *stock > 0)]
    async fn stock(step: Step) -> Answer {
        step.answer().await
    }
    assert_eq!(tokio::join!(stock(value(0).after(10)), stock(value(4))), (Ok(0), Ok(0)));
    assert_eq!([stock(value(5)).await, stock(value(6)).await], [Ok(5), Ok(5)]);
    advance(secs(10)).await;
    assert_eq!(stock(value(0)).await, Ok(0));
    assert_eq!(tokio::join!(stock(value(7).after(10)), stock(value(8))), (Ok(7), Ok(7)));
}

#[tokio::test(start_paused = true)]
async fn a_ttl_of_zero_only_joins_concurrent_calls() {
    #[cache(name = "joining", ttl = "0s", skip(step))]
    async fn stock(step: Step) -> Answer {
        step.answer().await
    }
    let _registry = isolated();
    assert_eq!(tokio::join!(stock(value(5).after(10)), stock(value(6))), (Ok(5), Ok(5)));
    assert_eq!((stock(value(7)).await, status_of("joining").values), (Ok(7), 0));
}

#[tokio::test(start_paused = true)]
async fn a_hit_takes_no_permit_and_tells_no_breaker() {
    #[cache(ttl = "1m", skip(step))]
    #[circuit_breaker(name = "behind a cache")]
    #[rate_limit(rate = "2/h")]
    #[bulkhead(limit = 1)]
    async fn stock(item: u32, step: Step) -> Answer {
        let _ = item;
        step.answer().await
    }
    let _registry = isolated();
    stock(1, value(5)).await.unwrap();
    let _last_permit = begin(stock(2, HANG));
    let before = Registry::current().snapshot().get(PolicyKind::CircuitBreaker, "behind a cache").cloned();
    assert_eq!(stock(1, FAIL).await, Ok(5));
    assert_eq!(Registry::current().snapshot().get(PolicyKind::CircuitBreaker, "behind a cache").cloned(), before);
    Registry::current().circuit_breaker("behind a cache").unwrap().force_open();
    assert_eq!(stock(1, FAIL).await, Ok(5));
}

#[tokio::test(start_paused = true)]
async fn hits_and_waiters_earn_no_retries() {
    #[cache(ttl = "1m", skip(script))]
    #[retry(attempts = 100, delay = "1ms", multiplier = 1)]
    async fn stock(item: u32, script: &Script) -> Answer {
        let _ = item;
        script.answer().await
    }
    let mut requests = Vec::new();
    for crowd in [1, 300] {
        let (_registry, slow, down) = (isolated(), Script::new([value(5).after(1)]), Script::new([FAIL]));
        for _ in 0..2 {
            futures_util::future::join_all((0..crowd).map(|_| stock(1, &slow))).await;
        }
        for _ in 0..10 {
            stock(2, &down).await.unwrap_err();
        }
        requests.push(down.requests());
    }
    assert!(requests[0] == requests[1] && (11..500).contains(&requests[0]), "{requests:?}");
}

#[tokio::test(start_paused = true)]
async fn serving_a_value_does_not_make_it_younger_for_last_good() {
    #[cache(ttl = "30s", skip(step))]
    #[fallback(Ok(0), last_good = "1m", skip(step))]
    async fn stock(step: Step) -> Answer {
        step.answer().await
    }
    stock(value(5)).await.unwrap();
    for (pause, expected) in [(20, 5), (39, 5), (2, 0)] {
        advance(secs(pause)).await;
        assert_eq!(stock(FAIL).await, Ok(expected));
    }
}

#[cache(name = "small", ttl = "1m", capacity = 100, skip(value))]
async fn small(key: u32, value: &Arc<u32>) -> Result<Arc<u32>, AppError> {
    let _ = key;
    Ok(Arc::clone(value))
}

#[tokio::test(start_paused = true)]
async fn distinct_keys_never_hold_more_values_than_the_capacity_and_spare_a_hot_one() {
    let (_registry, hot, cold, other) = (isolated(), Arc::new(0), Arc::new(1), Arc::new(2));
    small(0, &hot).await.unwrap();
    for key in 1..2000 {
        small(key, &cold).await.unwrap();
        // A new value is never declined for being new.
        assert_eq!([*small(key, &other).await.unwrap(), *small(0, &other).await.unwrap()], [1, 0]);
        assert_eq!(Arc::strong_count(&cold) - 1, key.min(99) as usize);
    }
    assert_eq!((status_of("small").values, status_of("small").loading), (100, 0));
}

#[tokio::test(start_paused = true)]
async fn expired_values_are_freed_with_no_further_call() {
    let (_registry, value) = (isolated(), Arc::new(0));
    small(0, &value).await.unwrap();
    sleep(secs(76)).await;
    assert_eq!((Arc::strong_count(&value), status_of("small").values), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn with_weight_the_capacity_bounds_the_sum() {
    #[cache(name = "weighed", ttl = "1m", capacity = 100, weight = String::len, skip(length))]
    async fn page(key: u32, length: usize) -> Result<String, AppError> {
        let _ = key;
        Ok("a".repeat(length))
    }
    let _registry = isolated();
    let mut kept = Vec::new();
    for (key, length) in [(1, 60), (2, 40), (3, 101), (4, 1), (5, 100)] {
        assert_eq!(page(key, length).await.unwrap().len(), length);
        kept.push(status_of("weighed").values);
    }
    assert_eq!(kept, [1, 2, 2, 2, 1]);
    for key in 10..300 {
        page(key, 0).await.unwrap();
    }
    assert_eq!(status_of("weighed").values, 100);
}

#[tokio::test(start_paused = true)]
async fn a_refreshed_value_counts_with_its_new_weight() {
    #[cache(name = "reweighed", ttl = "10s", stale = "1m", capacity = 100, weight = String::len, skip(length))]
    async fn page(key: u32, length: usize) -> Result<String, AppError> {
        let _ = key;
        Ok("a".repeat(length))
    }
    let _registry = isolated();
    page(1, 10).await.unwrap();
    page(2, 10).await.unwrap();
    for (length, values) in [(10, 2), (90, 2), (91, 1)] {
        advance(secs(10)).await;
        page(2, length).await.unwrap();
        assert_eq!((page(2, 0).await.unwrap().len(), status_of("reweighed").values), (length, values));
    }
}

#[tokio::test(start_paused = true)]
async fn each_answer_of_last_good_counts_as_a_use() {
    #[fallback(Ok(0), last_good = "1h", capacity = 8, skip(step))]
    async fn stock(item: u32, step: Step) -> Answer {
        let _ = item;
        step.answer().await
    }
    for item in 1..=15 {
        stock(item, value(item)).await.unwrap();
        if item == 8 {
            assert_eq!(stock(7, FAIL).await, Ok(7));
        }
    }
    assert_eq!([stock(7, FAIL).await, stock(8, FAIL).await], [Ok(7), Ok(0)]);
}
