//! What a breaker does when `window` and `cooldown` are not set.

use std::time::Duration;

use resilience::{PolicyKind, Registry, circuit_breaker};
use resilience_tests::{isolated, ms, secs};
use tokio::time::advance;

use crate::support::{FAIL, OK, error_of, guarded, play};

guarded!(
    #[circuit_breaker(name = "unset", jitter = 0.0)]
    call
);

/// Repeats `letters`, one call in each `gap`. Tells when a call was first refused, if one was within `span`.
async fn first_refusal(letters: &str, gap: Duration, span: Duration) -> Option<Duration> {
    let mut elapsed = Duration::ZERO;
    for letter in letters.chars().cycle() {
        if elapsed >= span {
            break;
        }
        if play(call, &letter.to_string()).await == "x" {
            return Some(elapsed);
        }
        advance(gap).await;
        elapsed += gap;
    }
    None
}

async fn succeed_for_a_whole_window() {
    assert_eq!(play(call, &"s".repeat(100)).await, "s".repeat(100));
}

async fn cooldown_left() -> Duration {
    error_of(call(OK)).await.retry_after().unwrap()
}

async fn fail_a_probe() {
    advance(cooldown_left().await).await;
    assert_eq!(play(call, "f").await, "f");
}

#[tokio::test(start_paused = true)]
async fn blips_among_successes_do_not_open_it_however_many_calls_they_fail() {
    let _registry = isolated();
    let half_a_second = "s".repeat(400) + &"f".repeat(100);
    assert_eq!(first_refusal(&half_a_second, ms(1), secs(5)).await, None);
}

#[tokio::test(start_paused = true)]
async fn a_success_long_after_a_blip_does_not_open_it() {
    let _registry = isolated();
    play(call, &("s".to_owned() + &"f".repeat(200))).await;
    advance(secs(60)).await;
    assert_eq!(play(call, "ssfs").await, "ssfs");
}

#[tokio::test(start_paused = true)]
async fn a_second_without_a_success_opens_it() {
    let _registry = isolated();
    succeed_for_a_whole_window().await;
    assert_eq!(first_refusal("f", ms(1), secs(5)).await, Some(ms(1001)));
}

#[tokio::test(start_paused = true)]
async fn old_successes_do_not_hide_twenty_failures_in_a_row() {
    let _registry = isolated();
    succeed_for_a_whole_window().await;
    advance(secs(600)).await;
    assert_eq!(first_refusal("f", ms(500), secs(600)).await, Some(secs(10)));
}

#[tokio::test(start_paused = true)]
async fn a_low_min_calls_does_not_let_a_few_failures_outweigh_the_window() {
    guarded!(
        #[circuit_breaker(min_calls = 2)]
        call
    );
    play(call, &"s".repeat(100)).await;
    for _ in 0..10 {
        assert_eq!(play(call, "f").await, "f");
        advance(secs(1)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_rate_that_lasts_a_second_opens_it_though_some_calls_succeed() {
    for (letters, gap, reached) in [("fffss", ms(1), ms(82)), ("fffffffffs", ms(50), ms(2700))] {
        let _registry = isolated();
        succeed_for_a_whole_window().await;
        let refused = first_refusal(letters, gap, secs(10)).await.unwrap();
        assert!((reached + ms(1000)..reached + ms(1500)).contains(&refused), "{letters}: {refused:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_rate_that_a_few_calls_barely_reach_must_hold_for_two_hundred_more() {
    let _registry = isolated();
    assert_eq!(first_refusal("sf", ms(100), secs(60)).await, Some(ms(22_400)));
}

#[tokio::test(start_paused = true)]
async fn slow_calls_must_last_too() {
    guarded!(
        #[circuit_breaker(slow_call = "10ms")]
        call
    );
    call(OK).await.unwrap();
    let mut passed = 0;
    while passed < 1000 && call(OK.after(10)).await.is_ok() {
        passed += 1;
    }
    assert_eq!(passed, 101);
}

#[tokio::test(start_paused = true)]
async fn the_probes_that_closed_it_are_recent_successes() {
    let _registry = isolated();
    play(call, &"f".repeat(20)).await;
    advance(secs(1)).await;
    let letters = "sss".to_owned() + &"f".repeat(200);
    assert_eq!(play(call, &letters).await, letters);
    advance(secs(1)).await;
    assert_eq!(play(call, "ff").await, "fx");
}

#[tokio::test(start_paused = true)]
async fn the_cooldown_is_a_fifth_of_the_outage_from_one_second_to_thirty() {
    let _registry = isolated();
    play(call, &"f".repeat(20)).await;
    assert_eq!(cooldown_left().await, secs(1));
    for (wait, cooldown) in [(1, 1), (9, 2), (40, 10), (100, 30), (3600, 30)] {
        advance(secs(wait)).await;
        call(FAIL).await.unwrap_err();
        assert_eq!(cooldown_left().await, secs(cooldown));
    }
    advance(secs(12)).await;
    assert_eq!(cooldown_left().await, secs(18));
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_succeeds_starts_the_cooldown_afresh() {
    let _registry = isolated();
    play(call, &"f".repeat(20)).await;
    for _ in 0..30 {
        fail_a_probe().await;
    }
    assert_eq!(cooldown_left().await, secs(30));
    advance(secs(30)).await;
    assert_eq!(play(call, "sf").await, "sf");
    assert_eq!(cooldown_left().await, secs(1));
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_shows_no_value_for_them() {
    let _registry = isolated();
    call(OK).await.unwrap();
    let snapshot = Registry::current().snapshot();
    let settings = &snapshot.get(PolicyKind::CircuitBreaker, "unset").unwrap().settings;
    let unset: Vec<_> = settings.iter().filter(|it| it.value.is_none()).map(|it| it.option).collect();
    assert_eq!(unset, ["window", "cooldown", "slow_call"]);
}

#[tokio::test(start_paused = true)]
async fn two_blips_a_minute_apart_are_not_one_lasting_failure() {
    let _registry = isolated();
    succeed_for_a_whole_window().await;
    for _ in 0..2 {
        let blip = format!("s{}", "f".repeat(150));
        assert_eq!(play(call, &blip).await, blip);
        assert_eq!(first_refusal("s", secs(1), secs(61)).await, None);
    }
}
