//! Plain types, pipelines and layers read the classes that attributes do, with no classifier named.

use std::sync::Arc;

use axum::http::{Request, Response};
use resilience::options::Rate;
use resilience::tower::PolicyLayer;
use resilience::{
    ByCause, ByClass, Class, Classifier, Classify, Displayed, ErrorKind, Failure, Fallback, Hedge, Inferred, Pipeline,
    RateLimit, Registry, Retry, Unclassified,
};
use resilience_tests::{isolated, ms, secs};
use tokio::time::{Instant, sleep};
use tower::{BoxError, Layer, ServiceExt};

use crate::classes::policies::{always, response, table};
use crate::classes::support::{Problem, Script, counted};

/// Each status, the attempts that it gets, and what the breaker counts of them.
const STATUSES: [(u16, usize, (u64, u64)); 4] =
    [(200, 1, (1, 0)), (404, 1, (1, 0)), (429, 3, (0, 0)), (503, 3, (3, 3))];

fn retry() -> Retry {
    Retry::new("classes", |retry| retry).unwrap()
}

fn breaker() -> resilience::CircuitBreaker {
    Registry::current().circuit_breaker("classes").unwrap()
}

fn pipeline() -> Pipeline {
    Pipeline::new().retry(retry()).circuit_breaker(breaker())
}

/// Checks `$call` against the attributes' table, with each error wrapped by `$wrap`.
macro_rules! follows_the_table {
    (|$work:ident| $call:expr, $($wrap:expr),*) => {$(
        for (problem, attempts, window) in table() {
            let (_registry, script) = (isolated(), always(problem.clone()));
            let $work = || async { script.next().map_err($wrap) };
            $call.await.unwrap_err();
            assert_eq!((script.calls().len(), counted("classes")), (attempts, window), "{}: {problem}", stringify!($wrap));
        }
    )*};
}

#[tokio::test(start_paused = true)]
async fn a_pipeline_reads_errors() {
    let shared = |problem| Arc::new(anyhow::Error::from(problem));
    follows_the_table!(
        |work| pipeline().call(work),
        Problem::from,
        anyhow::Error::from,
        BoxError::from,
        Arc::new,
        shared
    );
}

#[tokio::test(start_paused = true)]
async fn a_retry_around_a_breaker_reads_errors() {
    follows_the_table!(
        |work| retry().call(|| async { breaker().call(work()).await }),
        Problem::from,
        anyhow::Error::from
    );
}

#[tokio::test(start_paused = true)]
async fn a_retry_stops_at_the_refusal_of_a_breaker_inside_it() {
    let (_registry, start) = (isolated(), Instant::now());
    let breaker = breaker();
    breaker.force_open();
    let refused = retry().call(|| breaker.call(async { Err::<(), _>("down") })).await;
    assert!(matches!(refused, Err(Failure::Body(inner)) if inner.kind() == Some(ErrorKind::CircuitOpen)));
    assert_eq!(start.elapsed(), secs(0));
}

#[tokio::test(start_paused = true)]
async fn responses_are_read_whichever_way_errors_are() {
    macro_rules! check {
        (|$work:ident| $call:expr, $wrap:expr) => {
            for (status, attempts, window) in STATUSES {
                let (_registry, script) = (isolated(), Script::new([status]));
                let $work = || async { anyhow::Ok($wrap(response(script.next()))) };
                assert_eq!($call.await.unwrap().status(), status);
                assert_eq!((script.calls().len(), counted("classes")), (attempts, window), "{status}");
            }
        };
    }
    let of_reqwest = |response: Response<()>| reqwest::Response::from(response.map(|()| ""));
    check!(|work| pipeline().call(work), Response::from);
    check!(|work| pipeline().call(work), of_reqwest);
    check!(|work| pipeline().errors(ByCause).call(work), Arc::new);
    check!(|work| retry().call(|| async { breaker().call(work()).await }), of_reqwest);
    check!(
        |work| retry().call_when(|_| true, |_| None, || async { breaker().call_when(|_| true, work()).await }),
        of_reqwest
    );
}

#[tokio::test(start_paused = true)]
async fn plain_data_needs_no_word_even_if_it_borrows() {
    #[derive(Debug, PartialEq)]
    struct Menu<'a>(Vec<&'a str>);

    let (_registry, dish) = (isolated(), String::from("soup"));
    let menu = pipeline().call(|| async { anyhow::Ok(Menu(vec![&dish])) }).await;
    assert_eq!((menu.unwrap(), counted("classes")), (Menu(vec!["soup"]), (1, 0)));
}

#[tokio::test(start_paused = true)]
async fn a_named_classifier_goes_before_the_inferred_one() {
    #[derive(Clone, Debug, Classify)]
    #[classify(transient)]
    struct Busy;

    let (_registry, script) = (isolated(), always(Problem::Forbidden));
    retry().errors(Unclassified).call(|| async { script.next() }).await.unwrap_err();
    assert_eq!(script.calls().len(), 3);

    breaker().values(ByClass).call(async { anyhow::Ok(Busy) }).await.unwrap();
    breaker().values(Unclassified).call(async { anyhow::Ok(response(503)) }).await.unwrap();
    breaker().errors(|(): &()| Class::PERMANENT).call(async { Err::<(), _>(()) }).await.unwrap_err();
    assert_eq!(counted("classes"), (3, 1));
}

#[tokio::test(start_paused = true)]
async fn a_closure_that_says_no_makes_an_error_permanent_and_a_value_a_success() {
    let (_registry, script) = (isolated(), always(Problem::Down));
    retry().errors(|_: &Problem| false).call(|| async { script.next() }).await.unwrap_err();
    assert_eq!(script.calls().len(), 1);

    let fallback = Fallback::new("classes", |fallback| fallback.last_good(secs(60))).unwrap();
    for stock in [7, 0] {
        let sold_out = fallback.values(|stock: &u32| *stock == 0);
        assert_eq!(sold_out.call(&(), async { Ok::<_, Problem>(stock) }, |_| async { 0 }).await, 7);
    }
}

#[tokio::test(start_paused = true)]
async fn a_permanent_error_ends_every_copy_of_a_hedge() {
    let hedge = Hedge::new("classes", |hedge| hedge.after(ms(10))).unwrap();
    for (problem, answer) in [(Problem::Down, Ok(1)), (Problem::Forbidden, Err(Failure::Body(Problem::Forbidden)))] {
        let copies = Script::new([(secs(1), Ok(1)), (ms(1), Err(problem))]);
        let copy = || async {
            let (takes, answer) = copies.next();
            sleep(takes).await;
            answer
        };
        assert_eq!(hedge.call(copy).await, answer);
    }
}

#[tokio::test(start_paused = true)]
async fn a_fallback_serves_the_latest_success_only_in_an_outage() {
    let fallback = Fallback::new("classes", |fallback| fallback.last_good(secs(60))).unwrap();
    for denial in [Problem::Forbidden, Problem::Other] {
        for (answer, expected) in [(Ok(7), 7), (Err(Problem::Down), 7), (Err(denial), 0), (Err(Problem::Down), 0)] {
            assert_eq!(fallback.call(&(), async { answer }, |_| async { 0 }).await, expected);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_throttled_answer_pauses_a_rate_limit_that_reads_it() {
    let limit = RateLimit::new("classes", |limit| limit.rate(Rate::new(100, secs(1)))).unwrap();
    limit.errors(Inferred).call(async { Err::<(), _>(Problem::Busy(Some(secs(5)))) }).await.unwrap_err();
    assert_eq!(limit.call(async {}).await.unwrap_err().kind(), ErrorKind::RateLimited);
}

#[tokio::test(start_paused = true)]
async fn a_layer_reads_errors_and_responses() {
    macro_rules! through_a_layer {
        ($script:ident, $answer:expr) => {{
            let script = Arc::clone(&$script);
            let service = tower::service_fn(move |_: Request<()>| std::future::ready($answer(script.next())));
            PolicyLayer::new().retry(retry()).circuit_breaker(breaker()).layer(service).oneshot(Request::new(())).await
        }};
    }
    for (problem, attempts, window) in table() {
        let (_registry, script) = (isolated(), Arc::new(Script::new([problem.clone()])));
        through_a_layer!(script, Err::<(), _>).unwrap_err();
        assert_eq!((script.calls().len(), counted("classes")), (attempts, window), "{problem}");

        let (_registry, script) = (isolated(), Arc::new(Script::new([problem.clone()])));
        through_a_layer!(script, |problem| Err::<(), _>(BoxError::from(problem))).unwrap_err();
        assert_eq!((script.calls().len(), counted("classes")), (attempts, window), "boxed {problem}");
    }
    for (status, attempts, window) in STATUSES {
        let (_registry, script) = (isolated(), Arc::new(Script::new([status])));
        through_a_layer!(script, |status| Ok::<_, BoxError>(response(status))).unwrap();
        assert_eq!((script.calls().len(), counted("classes")), (attempts, window), "{status}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_layer_that_is_told_to_read_nothing_counts_every_error_and_no_response() {
    let _registry = isolated();
    let layer = PolicyLayer::new().circuit_breaker(breaker()).when(Unclassified).when_ok(Unclassified);
    let service = layer.layer(tower::service_fn(std::future::ready));
    service.clone().oneshot(Ok(response(503))).await.unwrap();
    assert_eq!(counted("classes"), (1, 0));
    service.oneshot(Err(Problem::Forbidden)).await.unwrap_err();
    assert_eq!(counted("classes"), (2, 1));
}

#[test]
fn displayed_keeps_what_its_closure_means_for_an_ok_value() {
    let is_busy = Displayed(|status: &u16| *status == 503);
    assert_eq!([is_busy.class_of_ok(&200), is_busy.class_of_ok(&503)], [Class::NONE, Class::TRANSIENT]);
    assert_eq!(is_busy.class_of(&404), Class::PERMANENT);
}
