//! Many callers of one key.

use futures_util::future::join_all;
use resilience::{ErrorKind, cache, fallback, retry, timeout};
use resilience_tests::{AppError, isolated, kind_of};

use super::status_of;
use crate::support::{Answer, Dependency, FAIL, HANG, Script, begin, timed, value};

#[cache(name = "menus", ttl = "30s", skip(script))]
async fn menu(script: &Script) -> Answer {
    script.answer().await
}

#[tokio::test(start_paused = true)]
async fn ten_thousand_callers_make_one_call_and_one_past_the_cap_is_refused_at_once() {
    let (_registry, script) = (isolated(), Script::new([value(5).after(100)]));
    let crowd: Vec<_> = (0..10_001).map(|_| begin(tokio::task::unconstrained(menu(&script)))).collect();
    let (refused, took) = timed(menu(&script)).await;
    assert_eq!((kind_of(&refused), took), (Some(ErrorKind::Overloaded), 0));
    assert_eq!((status_of("menus").loading, status_of("menus").waiting), (1, 10_000));
    assert!(join_all(crowd).await.iter().all(|answer| *answer == Ok(5)));
    let status = status_of("menus");
    assert_eq!((script.requests(), status.misses, status.joined, status.loading), (1, 1, 10_000, 0));
}

#[tokio::test(start_paused = true)]
async fn a_full_crowd_at_one_key_refuses_nobody_at_another() {
    #[cache(ttl = "30s", max_waiters = 1, skip(script))]
    async fn stock(item: u32, script: &Script) -> Answer {
        let _ = item;
        script.answer().await
    }
    let script = Script::new([HANG, value(5).after(10)]);
    let _full = [begin(stock(1, &script)), begin(stock(1, &script))];
    assert_eq!(kind_of(&stock(1, &script).await), Some(ErrorKind::Overloaded));
    assert_eq!(tokio::join!(stock(2, &script), stock(2, &script)), (Ok(5), Ok(5)));
}

#[tokio::test(start_paused = true)]
async fn waiters_get_a_clone_of_the_error() {
    let (_registry, script) = (isolated(), Script::new([FAIL.after(100), value(5)]));
    assert_eq!(join_all([(); 3].map(|()| menu(&script))).await, vec![Err(AppError::Transient); 3]);
    assert_eq!((script.requests(), menu(&script).await), (1, Ok(5)));
}

#[tokio::test(start_paused = true)]
async fn waiters_run_side_by_side_if_the_error_is_not_clone() {
    #[cache(ttl = "30s", skip(script))]
    async fn stock(script: &Script) -> anyhow::Result<u32> {
        Ok(script.answer().await?)
    }
    let script = Script::new([FAIL.after(100), value(5).after(100), value(6).after(200)]);
    let answers = join_all([(); 3].map(|()| stock(&script))).await;
    assert_eq!((answers.iter().flatten().count(), script.starts()), (2, vec![0, 100, 100]));
    assert_eq!(stock(&script).await.unwrap(), 5);
}

#[tokio::test(start_paused = true)]
async fn the_leader_retries_for_all_and_its_last_timeout_is_shared() {
    #[cache(ttl = "30s", skip(script))]
    #[retry(attempts = 2, delay = "100ms", jitter = 0)]
    #[timeout("1s")]
    async fn stock(script: &Script) -> Answer {
        script.answer().await
    }
    let script = Script::new([HANG, HANG, FAIL, value(5)]);
    let (answers, took) = timed(join_all([(); 3].map(|()| stock(&script)))).await;
    assert!(answers.iter().all(|answer| kind_of(answer) == Some(ErrorKind::Timeout)));
    assert_eq!((script.requests(), took), (2, 2100));
    assert_eq!((join_all([(); 3].map(|()| stock(&script))).await, script.requests()), (vec![Ok(5); 3], 4));
}

#[tokio::test(start_paused = true)]
async fn each_waiter_gets_its_own_fallbacks_answer() {
    #[cache(ttl = "30s", skip(script, usual))]
    #[fallback(Ok(usual))]
    async fn eta(script: &Script, usual: u32) -> Answer {
        script.answer().await
    }
    let script = Script::new([FAIL.after(100)]);
    assert_eq!((tokio::join!(eta(&script, 30), eta(&script, 45)), script.requests()), ((Ok(30), Ok(45)), 1));
}

#[tokio::test(start_paused = true)]
async fn a_waiter_gets_the_latest_success_only_if_the_shared_error_is_an_outage() {
    #[cache(ttl = "0s", skip(script))]
    #[fallback(last_good = "1m", skip(script))]
    async fn balance(script: &Script) -> Answer {
        script.answer().await
    }
    let script = Script::new([value(5), FAIL.after(10), crate::support::REJECT.after(10)]);
    balance(&script).await.unwrap();
    assert_eq!(tokio::join!(balance(&script), balance(&script)), (Ok(5), Ok(5)));
    let denied = Err(AppError::Rejected);
    assert_eq!(tokio::join!(balance(&script), balance(&script)), (denied.clone(), denied));
}
