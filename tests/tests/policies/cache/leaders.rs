//! What waiters do not inherit from a leader.

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use futures_util::future::join_all;
use resilience::{
    ErrorKind, Priority, bulkhead, cache, rate_limit, remaining, retry, timeout, with_deadline, with_priority,
};
use resilience_tests::{isolated, kind_of, ms, secs};
use tokio::time::sleep;

use super::status_of;
use crate::support::{
    Answer, Dependency, FAIL, HANG, PANIC, REJECT, Script, Step, begin, in_ms, timed, times_out_after, value,
};

#[cache(name = "stock", ttl = "30s", skip(script))]
async fn stock(script: &Script) -> Answer {
    script.answer().await
}

async fn after<F: Future>(millis: u64, call: F) -> F::Output {
    sleep(ms(millis)).await;
    call.await
}

#[tokio::test(start_paused = true)]
async fn one_waiter_takes_over_from_a_leader_that_is_dropped() {
    let (_registry, script) = (isolated(), Script::new([HANG, value(5).after(10)]));
    let (leader, waiters) = (begin(stock(&script)), [(); 3].map(|()| begin(stock(&script))));
    drop(leader);
    assert_eq!((join_all(waiters).await, script.starts()), (vec![Ok(5); 3], vec![0, 0]));
}

#[tokio::test(start_paused = true)]
async fn a_successor_that_is_dropped_before_it_starts_hands_on_its_turn() {
    let (_registry, script) = (isolated(), Script::new([HANG, value(5)]));
    let [leader, waiter, successor] = [(); 3].map(|()| begin(stock(&script)));
    drop((leader, successor));
    assert_eq!(timed(waiter).await, (Ok(5), 0));
    assert_eq!(status_of("stock").loading, 0);
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_the_leader_strands_nobody() {
    let (_registry, script) = (isolated(), Script::new([PANIC.after(10), value(5).after(10)]));
    let leader = AssertUnwindSafe(stock(&script)).catch_unwind();
    let ((leader, first, second), took) = timed(async { tokio::join!(leader, stock(&script), stock(&script)) }).await;
    assert_eq!((leader.is_err(), first, second, took, script.requests()), (true, Ok(5), Ok(5), 20, 2));
}

#[tokio::test(start_paused = true)]
async fn a_leaders_deadline_fails_only_the_leader() {
    let (_registry, script) = (isolated(), Script::new([value(4).after(100), value(5).after(100)]));
    let answers = tokio::join!(times_out_after(with_deadline(in_ms(30), stock(&script))), timed(stock(&script)));
    assert_eq!(answers, (30, (Ok(5), 130)));
}

#[tokio::test(start_paused = true)]
async fn so_does_one_that_comes_back_as_the_bodys_error() {
    #[cache(ttl = "30s")]
    async fn client() -> Answer {
        remaining().map_or(value(5), |left| FAIL.after(left.as_millis().try_into().unwrap())).answer().await
    }
    let (leader, waiter) = tokio::join!(with_deadline(in_ms(30), client()), client());
    assert_eq!((leader.is_err(), waiter), (true, Ok(5)));
}

#[tokio::test(start_paused = true)]
async fn so_does_one_that_leaves_no_time_for_a_retry() {
    #[cache(ttl = "30s", skip(script))]
    #[retry(delay = "1s")]
    async fn retried(script: &Script) -> Answer {
        script.answer().await
    }
    let script = Script::new([FAIL.after(10), value(5)]);
    let (leader, waiter) = tokio::join!(with_deadline(in_ms(11), retried(&script)), retried(&script));
    assert_eq!((leader.is_err(), waiter), (true, Ok(5)));
}

#[tokio::test(start_paused = true)]
async fn a_waiter_keeps_its_own_deadline() {
    let (_registry, script) = (isolated(), Script::new([value(5).after(100)]));
    let answers = tokio::join!(stock(&script), times_out_after(with_deadline(in_ms(30), stock(&script))));
    assert_eq!((answers, script.requests()), ((Ok(5), 30), 1));
}

#[cache(ttl = "30s", skip(script))]
#[timeout("2s")]
async fn limited(script: &Script) -> Answer {
    script.answer().await
}

#[tokio::test(start_paused = true)]
async fn a_timeout_covers_the_wait_and_the_load_after_it() {
    #[cache(ttl = "30s", skip(script))]
    #[retry]
    #[timeout(total = "2s")]
    async fn total(script: &Script) -> Answer {
        script.answer().await
    }
    let (_registry, script) = (isolated(), Script::new([HANG]));
    let took = tokio::join!(times_out_after(limited(&script)), after(500, times_out_after(limited(&script))));
    assert_eq!((took, script.starts()), ((2000, 2000), vec![0, 2000]));
    assert_eq!(
        tokio::join!(times_out_after(total(&script)), after(500, times_out_after(total(&script)))),
        (2000, 2000)
    );
}

/// In order of arrival, each successor would have 10 ms left, and no load would ever finish.
#[tokio::test(start_paused = true)]
async fn under_steady_traffic_the_waiter_with_the_most_time_takes_over() {
    let (_registry, script) = (isolated(), Script::new([HANG, value(5).after(100)]));
    let answers = join_all((0..300).map(|n| after(n * 10, limited(&script)))).await;
    assert_eq!(script.starts(), [0, 2000]);
    assert!(answers[11..].iter().all(|answer| *answer == Ok(5)));
}

#[tokio::test(start_paused = true)]
async fn a_load_that_hangs_or_is_never_polled_gets_one_rival() {
    let (_registry, script) = (isolated(), Script::new([HANG, value(5).after(10)]));
    let _leader = begin(stock(&script));
    assert_eq!(timed(join_all([(); 3].map(|()| stock(&script)))).await, (vec![Ok(5); 3], 10_010));
    assert_eq!((stock(&script).await, script.requests()), (Ok(5), 2));
}

#[tokio::test(start_paused = true)]
async fn a_slow_load_still_answers_its_waiters_and_is_kept() {
    let (_registry, script) = (isolated(), Script::new([value(5).after(15_000), value(6).after(15_000)]));
    let mut answers = join_all([(); 4].map(|()| stock(&script))).await;
    answers.sort_by_key(|answer| answer.clone().ok());
    assert_eq!((answers, stock(&script).await), (vec![Ok(5), Ok(5), Ok(5), Ok(6)], Ok(5)));
}

#[tokio::test(start_paused = true)]
async fn a_slow_load_is_kept_after_its_rivals_outage_and_not_after_a_denial() {
    for (failure, next) in [(FAIL, 5), (REJECT, 6)] {
        let (_registry, script) = (isolated(), Script::new([value(5).after(15_000), failure, value(6)]));
        let answers = join_all([(); 3].map(|()| stock(&script))).await;
        assert_eq!((answers.iter().flatten().count(), script.requests()), (1, 2));
        assert_eq!(stock(&script).await, Ok(next));
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_load_is_kept_after_its_rivals_refusal() {
    let _registry = isolated();
    let (slow, rival) = tokio::join!(biased; queued(7, value(5).after(15_000)), queued(7, value(6)));
    assert_eq!((slow, kind_of(&rival)), (Ok(5), Some(ErrorKind::Overloaded)));
    assert_eq!(queued(7, value(7)).await, Ok(5));
}

#[tokio::test(start_paused = true)]
async fn after_a_rivals_failure_nobody_waits_for_the_load_that_hangs() {
    let (_registry, script) = (isolated(), Script::new([HANG, FAIL, value(5)]));
    let _leader = begin(stock(&script));
    stock(&script).await.unwrap_err();
    assert_eq!(timed(stock(&script)).await, (Ok(5), 0));
}

/// Each leader is dropped before its attempts are used up, and there is always a newer waiter.
#[tokio::test(start_paused = true)]
async fn callers_that_give_up_do_not_pass_a_patient_one_for_ever() {
    #[cache(ttl = "30s", skip(script))]
    #[retry(attempts = 2, delay = "100ms", jitter = 0)]
    #[timeout("1s")]
    async fn retried(script: &Script) -> Answer {
        script.answer().await
    }
    let script = Script::new([HANG]);
    let impatient = async || tokio::time::timeout(ms(500), retried(&script)).await;
    let others = join_all((0..200).map(|n| after(n * 300, impatient())));
    let (_, took) = tokio::join!(others, after(100, times_out_after(retried(&script))));
    assert!(took < 23_000, "{took}");
}

#[tokio::test(start_paused = true)]
async fn one_tenants_timeout_in_its_own_queue_reaches_no_other() {
    #[cache(ttl = "30s", skip(tenant))]
    #[retry(attempts = 1)]
    #[timeout("1s")]
    #[bulkhead(limit = 1, queue = 5, max_wait = "1m", per = tenant)]
    async fn menu(tenant: u32, restaurant: u32) -> Answer {
        sleep(ms(10)).await;
        Ok(restaurant)
    }
    let _busy = begin(menu(1, 0));
    let (bad, good) = tokio::join!(biased; menu(1, 7), menu(2, 7));
    assert_eq!((bad.is_err(), good), (true, Ok(7)));
}

#[tokio::test(start_paused = true)]
async fn one_tenants_refusal_reaches_no_other() {
    #[cache(ttl = "30s", skip(tenant, step))]
    #[bulkhead(limit = 1, queue = 5, max_wait = "100ms", per = tenant)]
    async fn menu(tenant: u32, restaurant: u32, step: Step) -> Answer {
        let _ = restaurant;
        step.answer().await
    }
    let _busy = begin(menu(1, 0, HANG));
    let (bad, good) = tokio::join!(menu(1, 7, value(4)), menu(2, 7, value(5)));
    assert_eq!((kind_of(&bad), good), (Some(ErrorKind::Overloaded), Ok(5)));
}

#[tokio::test(start_paused = true)]
async fn a_tenant_that_queues_for_its_quota_holds_up_another_only_until_a_takeover() {
    #[cache(ttl = "30s", takeover_after = "1s", skip(tenant))]
    #[rate_limit(rate = "1/m", max_wait = "5m", per = tenant)]
    async fn menu(tenant: u32, restaurant: u32) -> Answer {
        Ok(restaurant)
    }
    menu(1, 0).await.unwrap();
    let _queued = begin(menu(1, 7));
    assert_eq!(timed(menu(2, 7)).await, (Ok(7), 1000));
}

#[cache(ttl = "30s", skip(step))]
#[bulkhead(limit = 1, queue = 100, max_wait = "1s")]
async fn queued(item: u32, step: Step) -> Answer {
    let _ = item;
    step.answer().await
}

#[tokio::test(start_paused = true)]
async fn a_critical_caller_does_not_wait_behind_an_optional_leader() {
    let _registry = isolated();
    let (busy, optional) = (queued(0, value(0).after(10)), with_priority(Priority::Optional, queued(7, value(4))));
    let (other, critical) = (queued(1, value(1).after(500)), with_priority(Priority::Critical, queued(7, value(5))));
    assert_eq!(tokio::join!(biased; busy, optional, other, timed(critical)).3, (Ok(5), 10));
}

#[tokio::test(start_paused = true)]
async fn slow_refusals_do_not_add_up_for_the_last_waiter() {
    let _registry = isolated();
    let _busy = begin(queued(0, HANG));
    let (answers, took) = timed(join_all([(); 50].map(|()| queued(7, value(5))))).await;
    assert!(answers.iter().all(|answer| kind_of(answer) == Some(ErrorKind::Overloaded)));
    assert!(took <= secs(11).as_millis(), "{took}");
}

#[tokio::test(start_paused = true)]
async fn a_refresh_runs_in_its_callers_task_with_its_context_and_borrows() {
    tokio::task_local!(static REQUEST: u32);
    #[cache(ttl = "1s", stale = "1m", skip(connection))]
    async fn read(connection: &mut Vec<u32>) -> Result<Option<std::time::Duration>, resilience::Error> {
        connection.push(REQUEST.get());
        Ok(remaining())
    }
    let mut connection = Vec::new();
    assert_eq!(REQUEST.scope(1, read(&mut connection)).await, Ok(None));
    sleep(secs(1)).await;
    assert_eq!(REQUEST.scope(2, with_deadline(in_ms(50), read(&mut connection))).await, Ok(Some(ms(50))));
    assert_eq!(connection, [1, 2]);
}
