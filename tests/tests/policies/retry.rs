//! Which failures are tried again, and when.

use std::time::Duration;

use resilience::{ErrorKind, bulkhead, circuit_breaker, rate_limit, retry, timeout, with_deadline};
use resilience_tests::{AppError, kind_of, ms};

use crate::support::{Answer, FAIL, HANG, OK, REJECT, Script, begin, guarded, in_ms, timed, value};

guarded!(
    #[retry(attempts = 5, jitter = 0.0)]
    steady
);

#[tokio::test(start_paused = true)]
async fn it_stops_at_the_first_success() {
    let script = Script::new([FAIL, FAIL, value(9), FAIL]);
    assert_eq!(steady(&script).await, Ok(9));
    assert_eq!(script.starts(), [0, 100, 300]);
}

#[tokio::test(start_paused = true)]
async fn three_attempts_end_with_the_last_failure_and_no_further_pause() {
    guarded!(
        #[retry(jitter = 0.0)]
        call
    );
    assert_eq!(timed(call(&Script::new([FAIL, FAIL, REJECT, OK]))).await, (Err(AppError::Rejected), 300));
}

#[tokio::test(start_paused = true)]
async fn one_attempt_means_no_retry() {
    guarded!(
        #[retry(attempts = 1)]
        call
    );
    assert_eq!(call(&Script::new([FAIL, OK])).await, Err(AppError::Transient));
}

#[tokio::test(start_paused = true)]
async fn pauses_grow_by_the_multiplier_up_to_the_cap_from_the_end_of_an_attempt() {
    guarded!(
        #[retry(attempts = 6, delay = "10ms", multiplier = 3.0, max_delay = "200ms", jitter = 0.0)]
        call
    );
    let script = Script::new([FAIL.after(1000), FAIL]);
    call(&script).await.unwrap_err();
    assert_eq!(script.starts(), [0, 1010, 1040, 1130, 1330, 1530]);
}

#[tokio::test(start_paused = true)]
async fn jitter_takes_up_to_half_off_even_at_the_cap() {
    guarded!(
        #[retry(attempts = 80, delay = "1s", max_delay = "1s")]
        call
    );
    fastrand::seed(1);
    let script = Script::new([FAIL]);
    call(&script).await.unwrap_err();
    let mut pauses: Vec<_> = script.starts().array_windows().map(|[earlier, later]| later - earlier).collect();
    pauses.sort_unstable();
    assert!((500..550).contains(&pauses[0]) && (950..=1000).contains(&pauses[78]), "{pauses:?}");
}

#[tokio::test(start_paused = true)]
async fn when_chooses_among_errors_and_timeouts_are_retried_anyway() {
    guarded!(
        #[retry(attempts = 9, when = AppError::is_transient)]
        #[timeout("1s")]
        call
    );
    assert_eq!(call(&Script::new([FAIL, HANG, REJECT, OK])).await, Err(AppError::Rejected));
}

#[tokio::test(start_paused = true)]
async fn on_chooses_among_kinds() {
    guarded!(
        #[retry(on = [timeout])]
        #[timeout("1s")]
        timeouts
    );
    guarded!(
        #[retry(on = [error])]
        #[timeout("1s")]
        errors
    );
    assert_eq!(timeouts(&Script::new([HANG, FAIL, OK])).await, Err(AppError::Transient));
    assert_eq!(kind_of(&errors(&Script::new([FAIL, HANG, OK])).await), Some(ErrorKind::Timeout));
}

#[tokio::test(start_paused = true)]
async fn refusals_are_not_retried_by_default() {
    guarded!(
        #[retry(attempts = 9, jitter = 0.0)]
        #[circuit_breaker(window = 1, cooldown = "1s")]
        tripping
    );
    guarded!(
        #[retry]
        #[bulkhead(limit = 1)]
        full
    );
    guarded!(
        #[retry]
        #[rate_limit(rate = "1/s")]
        limited
    );
    let ending = |(answer, took): (Answer, u128)| (kind_of(&answer), took);

    assert_eq!(ending(timed(tripping(FAIL)).await), (Some(ErrorKind::CircuitOpen), 100));
    let _running = begin(full(HANG));
    assert_eq!(ending(timed(full(OK)).await), (Some(ErrorKind::Overloaded), 0));
    limited(OK).await.unwrap();
    assert_eq!(ending(timed(limited(OK)).await), (Some(ErrorKind::RateLimited), 0));
}

#[tokio::test(start_paused = true)]
async fn a_listed_refusal_is_retried_when_the_policy_says() {
    guarded!(
        #[retry(on = [error, circuit_open], jitter = 0.0)]
        #[circuit_breaker(window = 1, cooldown = "5s", jitter = 0.0)]
        call
    );
    let script = Script::new([FAIL, OK]);
    assert_eq!(call(&script).await, Ok(1));
    assert_eq!(script.starts(), [0, 5000]);
}

#[tokio::test(start_paused = true)]
async fn a_hint_is_a_minimum_and_one_above_the_cap_ends_the_retries() {
    #[retry(attempts = 2, jitter = 0.0, max_delay = "1s", retry_after = |_| hint)]
    async fn call(hint: Option<Duration>) -> Answer {
        Err(AppError::Transient)
    }
    for (hint, pause) in [(None, 100), (Some(20), 100), (Some(700), 700), (Some(1000), 1000), (Some(1001), 0)] {
        assert_eq!(timed(call(hint.map(ms))).await, (Err(AppError::Transient), pause), "{hint:?}");
    }
    assert_eq!(timed(call(Some(Duration::MAX))).await.1, 0);
}

#[tokio::test(start_paused = true)]
async fn jitter_never_shortens_a_hint() {
    guarded!(
        #[retry(attempts = 21, multiplier = 1.0, jitter = 1.0, retry_after = |_| Some(ms(100)))]
        call
    );
    fastrand::seed(2);
    let script = Script::new([FAIL; 21]);
    call(&script).await.unwrap_err();
    assert!(script.starts().windows(2).all(|pair| (100..=201).contains(&(pair[1] - pair[0]))), "{:?}", script.starts());
}

#[tokio::test(start_paused = true)]
async fn when_ok_retries_an_ok_and_returns_the_last() {
    guarded!(
        #[retry(when_ok = |status| *status >= 500)]
        call
    );
    assert_eq!(call(&Script::new([value(503), value(404), OK])).await, Ok(404));
    assert_eq!(call(&Script::new([value(503), FAIL, value(502), OK])).await, Ok(502));
}

#[tokio::test(start_paused = true)]
async fn retry_after_ok_reads_the_hint_from_an_ok() {
    guarded!(
        #[retry(jitter = 0.0, when_ok = |wait| *wait > 1, retry_after_ok = |wait| Some(ms((*wait).into())))]
        call
    );
    assert_eq!(timed(call(&Script::new([value(700), OK]))).await, (Ok(1), 700));
    assert_eq!(timed(call(&Script::new([value(10_001), OK]))).await, (Ok(10_001), 0));
}

#[tokio::test(start_paused = true)]
async fn no_pause_starts_that_would_outlast_a_deadline() {
    guarded!(
        #[retry(attempts = 5, jitter = 0.0)]
        #[timeout(total = "700ms")]
        own
    );
    #[timeout("650ms")]
    async fn outer() -> Answer {
        steady(FAIL).await
    }
    let after_three_attempts = (Err(AppError::Transient), 300);
    assert_eq!(timed(own(FAIL)).await, after_three_attempts);
    assert_eq!(timed(outer()).await, after_three_attempts);
    assert_eq!(timed(with_deadline(in_ms(650), steady(FAIL))).await, after_three_attempts);
}

#[tokio::test(start_paused = true)]
async fn a_pause_holds_no_permit() {
    guarded!(
        #[retry]
        #[bulkhead(limit = 1)]
        call
    );
    let _pausing = begin(call(FAIL));
    assert_eq!(call(OK).await, Ok(1));
}
