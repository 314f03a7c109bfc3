//! When a closed breaker opens, and for how long.

use std::time::Duration;

use futures_util::FutureExt;
use resilience::options::Window;
use resilience::{BreakerState, CircuitBreaker, circuit_breaker};
use resilience_tests::{isolated, ms, secs};
use tokio::time::advance;

use crate::support::{FAIL, OK, Script, error_of, guarded, play};

guarded!(
    #[circuit_breaker]
    by_default
);

#[tokio::test(start_paused = true)]
async fn by_default_it_needs_twenty_calls() {
    let _registry = isolated();
    assert_eq!(play(by_default, &"f".repeat(21)).await, "f".repeat(20) + "x");
}

#[tokio::test(start_paused = true)]
async fn by_default_half_of_the_windows_calls_open_it() {
    guarded!(
        #[circuit_breaker(window = 100)]
        call
    );
    play(call, &"s".repeat(500)).await;
    assert_eq!(play(call, &"f".repeat(51)).await, "f".repeat(50) + "x");
}

#[tokio::test(start_paused = true)]
async fn the_rate_is_checked_after_a_success_too() {
    guarded!(
        #[circuit_breaker(window = 100, min_calls = 4)]
        call
    );
    assert_eq!(play(call, "ffsss").await, "ffssx");
}

#[tokio::test(start_paused = true)]
async fn a_small_window_is_its_own_minimum_and_forgets_older_calls() {
    guarded!(
        #[circuit_breaker(window = 4, failure_rate = 0.75)]
        call
    );
    assert_eq!(play(call, "ffssffssfsffs").await, "ffssffssfsffx");
}

#[tokio::test(start_paused = true)]
async fn a_rate_is_reached_exactly_whatever_floats_make_of_it() {
    guarded!(
        #[circuit_breaker(window = 100, min_calls = 100, failure_rate = 0.07)]
        call
    );
    play(call, &"s".repeat(93)).await;
    assert_eq!(play(call, "fffffffs").await, "fffffffx");
}

#[tokio::test(start_paused = true)]
async fn a_count_window_never_ages() {
    guarded!(
        #[circuit_breaker(window = 2)]
        call
    );
    play(call, "f").await;
    advance(secs(86_400)).await;
    assert_eq!(play(call, "fs").await, "fx");
}

guarded!(
    #[circuit_breaker(window = "10s", min_calls = 3)]
    ten_seconds
);

#[tokio::test(start_paused = true)]
async fn a_time_window_forgets_old_failures() {
    let _registry = isolated();
    play(ten_seconds, "ff").await;
    advance(secs(10)).await;
    assert_eq!(play(ten_seconds, "ff").await, "ff");
    advance(ms(9800)).await;
    assert_eq!(play(ten_seconds, "fs").await, "fx");
}

#[tokio::test(start_paused = true)]
async fn a_time_window_forgets_old_successes() {
    let _registry = isolated();
    play(ten_seconds, "ssssssssss").await;
    advance(secs(6)).await;
    assert_eq!(play(ten_seconds, "fffs").await, "fffs");
    advance(secs(6)).await;
    assert_eq!(play(ten_seconds, "ss").await, "sx");
}

#[tokio::test(start_paused = true)]
async fn slow_calls_open_it_at_their_own_rate() {
    guarded!(
        #[circuit_breaker(window = 4, slow_call = "1s", slow_rate = 0.75)]
        call
    );
    for millis in [999, 999, 999, 999, 1000, 1000, 0, 1000] {
        assert_eq!(call(OK.after(millis)).await, Ok(1));
    }
    assert_eq!(play(call, "s").await, "x");
}

#[tokio::test(start_paused = true)]
async fn slow_and_failed_calls_are_not_added_up() {
    guarded!(
        #[circuit_breaker(window = 4, slow_call = "1s")]
        call
    );
    call(OK.after(1000)).await.unwrap();
    assert_eq!(play(call, "fsss").await, "fsss");
}

#[tokio::test(start_paused = true)]
async fn it_refuses_without_running_the_body_until_the_cooldown_ends() {
    guarded!(
        #[circuit_breaker(window = 1, cooldown = "10s", jitter = 0.0)]
        call
    );
    let script = Script::new([FAIL, OK]);
    call(&script).await.unwrap_err();
    advance(ms(9999)).await;
    assert_eq!(error_of(call(&script)).await.retry_after(), Some(ms(1)));
    advance(ms(1)).await;
    assert_eq!(call(&script).await, Ok(1));
    assert_eq!(script.starts(), [0, 10_000]);
}

#[tokio::test(start_paused = true)]
async fn by_default_jitter_adds_up_to_a_fifth_to_each_cooldown() {
    guarded!(
        #[circuit_breaker(window = 1, cooldown = "30s")]
        call
    );
    fastrand::seed(3);
    let mut cooldowns = Vec::new();
    for _ in 0..100 {
        assert_eq!(play(call, "f").await, "f");
        let cooldown = error_of(call(OK)).await.retry_after().unwrap();
        advance(cooldown).await;
        cooldowns.push(cooldown.as_millis());
    }
    cooldowns.sort_unstable();
    assert!((30_000..30_500).contains(&cooldowns[0]) && (35_500..=36_000).contains(&cooldowns[99]), "{cooldowns:?}");
}

#[tokio::test(start_paused = true)]
async fn a_huge_cooldown_saturates() {
    guarded!(
        #[circuit_breaker(window = 1, cooldown = Duration::MAX)]
        call
    );
    play(call, "f").await;
    advance(secs(86_400)).await;
    assert_eq!(play(call, "s").await, "x");
}

#[tokio::test(start_paused = true)]
async fn a_run_of_successes_takes_no_room_in_a_count_window_however_often_it_is_looked_at() {
    let breaker = CircuitBreaker::new("watched", |b| b.window(Window::Calls(1000))).unwrap();
    let succeed_and_look = || {
        assert!(matches!(breaker.call(async { Ok::<_, ()>(()) }).now_or_never(), Some(Ok(()))));
        assert_eq!(breaker.state(), BreakerState::Closed);
    };
    succeed_and_look();
    assert_eq!(allocation_counter::measure(|| (0..100).for_each(|_| succeed_and_look())).count_total, 0);
}
