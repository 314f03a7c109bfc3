//! The plain type, alone and around a pipeline.

use resilience::{Cache, ErrorKind, Failure, Pipeline, Retry, Timeout, Unclassified};
use resilience_tests::{AppError, ms, secs};

use crate::support::{Dependency, FAIL, HANG, Script, timed, value};

fn prices() -> Cache {
    Cache::new("prices", |c| c.ttl(secs(30)).capacity(10)).unwrap()
}

#[tokio::test(start_paused = true)]
async fn it_joins_calls_and_keeps_a_value_for_each_input_and_type() {
    let prices = prices();
    let price = |item: &'static str, n| prices.call(item, value(n).after(10).answer());
    assert_eq!(tokio::join!(price("tea", 1), price("tea", 2), price("soup", 3)), (Ok(1), Ok(1), Ok(3)));
    assert_eq!(prices.clone().call(&String::from("tea"), FAIL.answer()).await, Ok(1));
    assert_eq!(prices.errors(Unclassified).call("tea", async { "4".parse::<u8>() }).await, Ok(4));
    prices.remove("tea").unwrap();
    assert_eq!((price("tea", 5).await, prices.remove(&1).is_err()), (Ok(5), true));
}

#[test]
fn it_needs_a_ttl() {
    assert_eq!(Cache::new("prices", |c| c).unwrap_err().problems(), ["cache `prices`: it needs a `ttl`"]);
}

#[tokio::test(start_paused = true)]
async fn errors_are_shared_only_on_request() {
    let (prices, pipeline) = (prices(), Pipeline::new());
    for (shares, requests) in [(false, 2), (true, 1)] {
        let script = Script::new([FAIL.after(10)]);
        let entry = || if shares { prices.entry("tea").share_errors() } else { prices.entry("tea") };
        let call = || pipeline.call_cached(entry(), || script.answer());
        let failed = Err(Failure::Body(AppError::Transient));
        assert_eq!((tokio::join!(call(), call()), script.requests()), ((failed.clone(), failed), requests));
    }
}

#[tokio::test(start_paused = true)]
async fn an_entry_chooses_and_weighs_its_value() {
    let (prices, pipeline) = (prices(), Pipeline::new());
    let price = |n| {
        pipeline.call_cached(prices.entry("tea").when_ok(|n| *n > 0).weight(|n| *n as usize), move || value(n).answer())
    };
    assert_eq!([price(0).await, price(11).await, price(10).await, price(9).await], [0, 11, 10, 10].map(Ok));
}

#[tokio::test(start_paused = true)]
async fn in_a_pipeline_it_is_outside_the_retry_and_inside_the_total() {
    let (prices, script) = (prices(), Script::new([FAIL.after(10), value(5), HANG]));
    let pipeline = Pipeline::new()
        .retry(Retry::new("prices", |r| r.delay(ms(10))).unwrap())
        .timeout(Timeout::new("prices", |t| t.total(secs(1))).unwrap());
    let price = |item: &'static str| pipeline.call_cached(prices.entry(item), || script.answer());
    assert_eq!((tokio::join!(price("tea"), price("tea")), script.requests()), ((Ok(5), Ok(5)), 2));
    let _leader = crate::support::begin(price("soup"));
    let (answer, took) = timed(price("soup")).await;
    assert_eq!((answer.unwrap_err().kind(), took), (Some(ErrorKind::Timeout), 1000));
}
