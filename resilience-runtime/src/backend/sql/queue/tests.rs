use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::*;
use crate::backend::key_store::STORE_WAIT;

const MAX_WAITERS: usize = 20_000;

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// The order in which waiters of these ranks get a permit, after `event` has happened to the first holder.
async fn order(name: &str, ranks: &[Rank], event: impl AsyncFnOnce(&Permit)) -> Vec<usize> {
    let (resource, mut waiters) = (Resource::File(name.into()), JoinSet::new());
    let first = resource.clone().take().unwrap();
    for (number, rank) in ranks.iter().enumerate() {
        let permit = resource.clone().wait(1, *rank, ms(60_000));
        waiters.spawn(async move { permit.await.map(|_| number) });
    }
    sleep(ms(1)).await;
    event(&first).await;
    drop(first);
    let order = waiters.join_all().await.into_iter().flatten().collect();
    assert!(SCHEDULERS.lock().get(&resource).and_then(Weak::upgrade).is_none());
    order
}

#[tokio::test(start_paused = true)]
async fn services_go_first_and_then_the_oldest_call_unless_its_time_is_nearly_up() {
    let ranks = [Rank::Direct, Rank::Direct, Rank::Owner];
    assert_eq!(order("calm", &ranks, async |_| ()).await, [2, 0, 1]);
    assert_eq!(order("slow", &ranks, async |_| sleep(ms(2000)).await).await, [2, 0, 1]);
    assert_eq!(order("abandoned", &ranks, async |permit| permit.abandon()).await, [2, 1, 0]);
}

#[tokio::test(start_paused = true)]
async fn services_let_a_call_through() {
    let ranks = [vec![Rank::Direct], vec![Rank::Owner; 5]].concat();
    assert_eq!(order("services", &ranks, async |_| ()).await, [1, 2, 3, 4, 0, 5]);
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_refuses_calls_and_still_takes_a_service() {
    let ranks = [vec![Rank::Direct; MAX_WAITERS + 1], vec![Rank::Owner]].concat();
    let served = order("full", &ranks, async |_| ()).await;
    assert_eq!((served.len(), served[0]), (MAX_WAITERS + 1, MAX_WAITERS + 1));
}

/// Whether a call that needs a permit for `work` is done within `limit`.
async fn call(name: &'static str, capacity: u32, work: Duration, limit: Duration) -> bool {
    let deadline = Instant::now() + limit;
    let wait = Resource::File(name.into()).wait(capacity, Rank::Direct, STORE_WAIT);
    let Ok(Some(permit)) = timeout(limit, wait).await else { return false };
    let finished = tokio::time::timeout_at(deadline, sleep(work)).await;
    finished.inspect_err(|_| permit.abandon()).is_ok()
}

/// Workers that call for 30 s, with a hiccup at the start. Gives the longest call that began after 5 s.
async fn closed_loop(name: &'static str, capacity: u32, workers: u32, limit: Duration) -> Duration {
    let start = Instant::now();
    let worker = |number| async move {
        call(name, capacity, ms(if number < capacity { 1100 } else { 10 }), limit).await;
        let mut longest = Duration::ZERO;
        while start.elapsed() < ms(30_000) {
            let began = Instant::now();
            let succeeded = call(name, capacity, ms(10), limit).await;
            if began - start > ms(5000) {
                assert!(succeeded);
                longest = longest.max(began.elapsed());
            }
        }
        longest
    };
    (0..workers).map(worker).collect::<JoinSet<_>>().join_all().await.into_iter().max().unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_closed_loop_is_served_in_order_after_a_hiccup() {
    assert_eq!(closed_loop("six", 1, 6, ms(60_000)).await, ms(60));
    assert_eq!(closed_loop("pool", 10, 32, ms(60_000)).await, ms(40));
    assert_eq!(closed_loop("long", 1, 300, ms(60_000)).await, ms(3000));
    assert_eq!(closed_loop("hurried", 1, 30, ms(500)).await, ms(300));
}

#[tokio::test(start_paused = true)]
async fn callers_who_keep_leaving_early_starve_nobody() {
    tokio::spawn(async {
        for _ in 0..300 {
            sleep(ms(100)).await;
            call("mixed", 1, ms(10), ms(5)).await;
        }
    });
    assert!(closed_loop("mixed", 1, 6, ms(60_000)).await < ms(100));
}

#[tokio::test(start_paused = true)]
async fn under_overload_most_of_the_capacity_completes_whatever_the_timeouts() {
    for (gap, limits) in [10, 25, 40].into_iter().flat_map(|gap| [100..=100, 500..=500, 200..=800].map(|l| (gap, l))) {
        let (mut calls, mut random) = (JoinSet::new(), fastrand::Rng::with_seed(1));
        for _ in 0..20_000 / gap {
            calls.spawn(call("overload", 1, ms(50), ms(random.u64(limits.clone()))));
            sleep(ms(gap)).await;
        }
        let completed = calls.join_all().await.into_iter().filter(|done| *done).count();
        println!("one each {gap} ms, with {limits:?} ms: {completed} of a capacity of 400");
        assert!(completed >= 320);
    }
}
