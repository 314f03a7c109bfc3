//! Deadlines that a call inherits, from an outer `#[timeout]` or from a client.

use std::time::Duration;

use resilience::{circuit_breaker, fallback, remaining, retry, timeout, with_deadline};
use resilience_tests::{AppError, ms, secs};
use tokio::time::sleep;

use crate::support::{Answer, Dependency, HANG, OK, Script, error_of, guarded, in_ms, timed, times_out_after};

#[timeout("1s", name = "outer second")]
async fn outer<T>(inner: impl Future<Output = Result<T, AppError>>) -> Result<T, AppError> {
    inner.await
}

#[timeout("2s")]
async fn left_within_two_seconds() -> Result<Option<Duration>, AppError> {
    Ok(remaining())
}

guarded!(
    #[timeout("2s")]
    patient
);

#[tokio::test(start_paused = true)]
async fn remaining_counts_down_inside_the_body_only() {
    let seen = outer(async {
        let first = remaining();
        sleep(ms(300)).await;
        Ok([first, remaining()])
    });
    assert_eq!(seen.await, Ok([Some(secs(1)), Some(ms(700))]));
    assert_eq!(remaining(), None);
}

#[tokio::test(start_paused = true)]
async fn the_nearest_deadline_holds() {
    assert_eq!(outer(left_within_two_seconds()).await, Ok(Some(secs(1))));
    assert_eq!(with_deadline(in_ms(500), left_within_two_seconds()).await, Ok(Some(ms(500))));
    assert_eq!(with_deadline(in_ms(9000), left_within_two_seconds()).await, Ok(Some(secs(2))));
    assert_eq!(outer(with_deadline(in_ms(9000), async { Ok(remaining()) })).await, Ok(Some(secs(1))));
}

#[tokio::test(start_paused = true)]
async fn a_deadline_reaches_neither_a_sibling_nor_a_spawned_task() {
    let spawning = outer(async { Ok(tokio::spawn(async { remaining() }).await.unwrap()) });
    assert_eq!(tokio::join!(spawning, async { remaining() }), (Ok(None), None));
}

#[tokio::test(start_paused = true)]
async fn an_outer_timeout_is_reported_by_its_own_call() {
    let swallowing = outer(async { patient(HANG).await.or(Ok(7)) });
    let (error, took) = timed(error_of(swallowing)).await;
    assert_eq!((error.policy(), took), ("outer second", 1000));
}

#[tokio::test(start_paused = true)]
async fn a_shorter_inner_timeout_is_the_outer_bodys_to_handle() {
    guarded!(
        #[timeout("200ms")]
        hasty
    );
    assert_eq!(timed(outer(async { hasty(HANG).await.or(Ok(7)) })).await, (Ok(7), 200));
}

#[tokio::test(start_paused = true)]
async fn an_inner_fallback_answers_at_the_outer_deadline_if_it_takes_timeouts() {
    guarded!(
        #[fallback(Ok(7))]
        takes_timeouts
    );
    guarded!(
        #[fallback(Ok(7), on = [error])]
        takes_errors
    );
    assert_eq!(timed(outer(takes_timeouts(HANG))).await, (Ok(7), 1000));
    assert_eq!(times_out_after(outer(takes_errors(HANG))).await, 1000);
}

#[tokio::test(start_paused = true)]
async fn a_clients_deadline_is_enforced_by_the_outermost_annotated_call() {
    guarded!(
        #[retry]
        untimed
    );
    assert_eq!(times_out_after(with_deadline(in_ms(300), untimed(HANG))).await, 300);

    let swallowing = outer(async { patient(HANG).await.or(Ok(7)) });
    assert_eq!(times_out_after(with_deadline(in_ms(300), swallowing)).await, 300);
}

#[tokio::test(start_paused = true)]
async fn a_clients_deadline_can_be_set_inside_a_body() {
    let call = outer(async { with_deadline(in_ms(300), patient(HANG)).await.or(Ok(7)) });
    assert_eq!(timed(call).await, (Ok(7), 300));
}

#[tokio::test(start_paused = true)]
async fn a_clients_deadline_does_not_interrupt_other_code() {
    let (answer, took): (Answer, _) = timed(with_deadline(in_ms(100), OK.after(400).answer())).await;
    assert_eq!((answer, took), (Ok(1), 400));
}

#[tokio::test(start_paused = true)]
async fn no_body_begins_after_the_deadline() {
    let script = Script::new([OK]);
    let error = error_of(with_deadline(in_ms(0), patient(&script))).await;
    assert_eq!((error.kind(), error.may_have_run(), script.requests()), (resilience::ErrorKind::Timeout, false, 0));
}

#[fallback(0)]
async fn degraded_at_the_deadline() -> u32 {
    std::future::pending().await
}

#[tokio::test(start_paused = true)]
async fn on_timeout_takes_the_deadline_when_a_late_inner_call_brings_it_as_an_error() {
    #[resilience::idempotent(name = "too late", key = 1, scope = (), on_unknown = refuse)]
    async fn keyed() -> Answer {
        Ok(1)
    }
    #[timeout("1s")]
    #[fallback(Ok(99), on = [timeout])]
    async fn page(then: impl Future<Output = Answer>) -> Answer {
        Ok(degraded_at_the_deadline().await + then.await?)
    }
    let _registry = resilience_tests::isolated();
    assert_eq!(timed(page(patient(OK))).await, (Ok(99), 1000));
    assert_eq!(Box::pin(timed(page(keyed()))).await, (Ok(99), 1000));
}

#[tokio::test(start_paused = true)]
async fn on_timeout_takes_the_deadline_when_an_inner_call_reports_it_first() {
    guarded!(
        #[timeout("1s")]
        as_patient
    );
    #[fallback(last_good = "1m")]
    async fn with_nothing_remembered() -> Answer {
        std::future::pending().await
    }
    #[timeout("1s")]
    #[fallback(Ok(99), on = [timeout])]
    async fn page(inner: impl Future<Output = Answer>) -> Answer {
        inner.await
    }
    assert_eq!(timed(page(as_patient(HANG))).await, (Ok(99), 1000));
    assert_eq!(timed(page(with_nothing_remembered())).await, (Ok(99), 1000));
}

#[tokio::test(start_paused = true)]
async fn an_inner_fallback_can_call_an_annotated_function_at_the_outer_deadline() {
    guarded!(
        #[fallback(patient(OK).await.or(Ok(45)))]
        degrading
    );
    assert_eq!(timed(outer(degrading(HANG))).await, (Ok(45), 1000));
}

#[tokio::test(start_paused = true)]
async fn a_clients_deadline_that_a_fallback_answered_excuses_no_later_failure() {
    #[circuit_breaker(window = 1)]
    async fn handler() -> Answer {
        with_deadline(in_ms(2), degraded_at_the_deadline()).await;
        Err(AppError::Transient)
    }
    assert_eq!(handler().await, Err(AppError::Transient));
    assert_eq!(error_of(handler()).await.kind(), resilience::ErrorKind::CircuitOpen);
}

#[tokio::test(start_paused = true)]
async fn a_future_keeps_no_deadline_from_the_scope_that_first_polled_it() {
    #[retry]
    async fn job() -> Answer {
        sleep(secs(3)).await;
        patient(OK).await
    }
    let mut job = Box::pin(job());
    outer(async { Ok(futures_util::FutureExt::now_or_never(&mut job)) }).await.unwrap();
    assert_eq!(timed(job).await, (Ok(1), 3000));
}

#[tokio::test(start_paused = true)]
async fn a_future_that_is_under_way_takes_on_a_nearer_deadline() {
    let mut call = Box::pin(patient(HANG));
    assert_eq!(futures_util::FutureExt::now_or_never(&mut call), None);
    assert_eq!(times_out_after(with_deadline(in_ms(300), call)).await, 300);
}

#[tokio::test(start_paused = true)]
async fn a_clients_deadline_inside_a_body_does_not_open_its_breaker() {
    #[circuit_breaker(window = 4)]
    async fn handler(patience: u64, step: impl Dependency) -> Answer {
        let answer = with_deadline(in_ms(patience), patient(step)).await;
        sleep(ms(1)).await;
        answer
    }
    for patience in [0, 5].repeat(10) {
        assert_eq!(error_of(handler(patience, HANG)).await.kind(), resilience::ErrorKind::Timeout);
    }
    for _ in 0..4 {
        assert_eq!(error_of(handler(5000, HANG)).await.kind(), resilience::ErrorKind::Timeout);
    }
    assert_eq!(error_of(handler(5000, OK)).await.kind(), resilience::ErrorKind::CircuitOpen);
}

#[tokio::test(start_paused = true)]
async fn an_inner_calls_own_timeout_is_no_clients_deadline() {
    #[timeout("1s")]
    #[fallback(last_good = "1m")]
    async fn with_nothing_remembered() -> Answer {
        std::future::pending().await
    }
    #[circuit_breaker(window = 1)]
    async fn handler() -> Answer {
        with_nothing_remembered().await
    }
    assert_eq!(error_of(handler()).await.kind(), resilience::ErrorKind::Timeout);
    assert_eq!(error_of(handler()).await.kind(), resilience::ErrorKind::CircuitOpen);
}
