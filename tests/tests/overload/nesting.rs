//! A call inside a body borrows that body's permit.

use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures_util::FutureExt;
use futures_util::future::join_all;
use resilience::ErrorKind::Overloaded;
use resilience::{Bulkhead, bulkhead};
use resilience_tests::{isolated, kind_of, ms, secs};
use tokio::time::{Instant, sleep, timeout};

use crate::support::{Answer, at_once, begin, together, work};

fn bulkhead(limit: usize, queue: usize) -> Bulkhead {
    Bulkhead::new("nested", |b| b.limit(limit).queue(queue).max_wait(secs(60))).unwrap()
}

#[tokio::test(start_paused = true)]
async fn recursion_runs_on_one_permit_and_lets_no_other_call_in() {
    #[bulkhead(limit = 1)]
    async fn descend(depth: u32) -> Answer {
        work(ms(1)).await?;
        if depth > 0 { Box::pin(descend(depth - 1)).await } else { Ok(()) }
    }
    let _registry = isolated();
    let mut first = Box::pin(descend(40));
    assert!(timeout(ms(20), &mut first).await.is_err());
    assert_eq!(kind_of(&descend(0).await), Some(Overloaded));
    assert_eq!((first.await, descend(0).await), (Ok(()), Ok(())));
}

#[tokio::test(start_paused = true)]
async fn functions_of_one_name_nest_under_load_and_through_another_bulkhead() {
    #[bulkhead(name = "pool", limit = 2)]
    async fn outer() -> Answer {
        work(ms(10)).await?;
        between().await?;
        inner().await
    }
    #[bulkhead]
    async fn between() -> Answer {
        inner().await
    }
    #[bulkhead(name = "pool")]
    async fn inner() -> Answer {
        work(ms(10)).await
    }
    let _registry = isolated();
    assert_eq!(together([(); 3].map(|()| outer())).await, [(None, 30), (None, 30), (Some(Overloaded), 0)]);
}

#[tokio::test(start_paused = true)]
async fn only_the_same_value_lends() {
    let tenants = bulkhead(1, 0);
    let [a, b] = ["a", "b"].map(|tenant| tenants.per(tenant).unwrap());
    let _running = begin(b.call(sleep(secs(1))));
    let inner = a.call(async { [a.call(async {}).await.is_ok(), b.call(async {}).await.is_ok()] });
    assert_eq!(inner.await, Ok([true, false]));
}

#[tokio::test(start_paused = true)]
async fn joined_calls_borrow_one_at_a_time() {
    let cases = [
        (1, 0, [Some(10), None, None]),
        (2, 0, [Some(10), Some(10), None]),
        (1, 5, [Some(10), Some(20), Some(30)]),
        (2, 5, [Some(10), Some(10), Some(20)]),
    ];
    for (limit, queue, endings) in cases {
        let (pool, began) = (bulkhead(limit, queue), Instant::now());
        let inner =
            |()| pool.call(async { sleep(ms(10)).await }).map(|ran| ran.ok().map(|()| began.elapsed().as_millis()));
        assert_eq!(pool.call(join_all([(); 3].map(inner))).await.unwrap(), endings, "limit {limit}, queue {queue}");
        assert_eq!((pool.running(), pool.waiting()), (0, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_loan_that_comes_back_passes_the_calls_from_outside() {
    let pool = bulkhead(1, 5);
    let outer = pool.call(async {
        sleep(ms(1)).await;
        join_all([(); 2].map(|()| pool.call(async { sleep(ms(10)).await }))).await
    });
    let began = Instant::now();
    let (inner, outside) = tokio::join!(begin(outer), pool.call(async { began.elapsed() }));
    assert_eq!((inner, outside), (Ok(vec![Ok(()); 2]), Ok(ms(21))));
}

#[tokio::test(start_paused = true)]
async fn an_inner_call_that_outlives_its_body_keeps_the_permit() {
    let pool = bulkhead(1, 0);
    let middle = async { [begin(pool.call(sleep(ms(10))))] };
    let [inner] = pool.call(pool.call(middle)).await.unwrap().unwrap();
    assert_eq!((pool.running(), at_once(pool.call(async {})).is_ok()), (1, false));
    inner.await.unwrap();
    assert_eq!(pool.running(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_spawned_call_needs_its_own_permit() {
    let pool = bulkhead(1, 0);
    let spawned = pool.clone();
    let ran = pool.call(async { tokio::spawn(async move { spawned.call(async {}).await }).await }).await;
    assert_eq!(ran.unwrap().unwrap().unwrap_err().kind(), Overloaded);
}

#[tokio::test(start_paused = true)]
async fn a_panic_inside_gives_everything_back() {
    let pool = bulkhead(1, 0);
    AssertUnwindSafe(pool.call(pool.call(async { panic!("inside") }))).catch_unwind().await.unwrap_err();
    assert_eq!(pool.running(), 0);
    let _running = begin(pool.call(sleep(secs(1))));
    at_once(pool.call(async {})).unwrap_err();
}

#[tokio::test(start_paused = true)]
async fn a_nested_success_allocates_nothing() {
    let pool = bulkhead(1, 0);
    let nested = || at_once(pool.call(pool.call(pool.call(async {})))).unwrap().unwrap().unwrap();
    (0..10).for_each(|_| nested());
    assert_eq!(allocation_counter::measure(|| (0..1000).for_each(|_| nested())).count_total, 0);
}

static WORKING: AtomicUsize = AtomicUsize::new(0);
static MOST_WORKING: AtomicUsize = AtomicUsize::new(0);

struct Working;

impl Drop for Working {
    fn drop(&mut self) {
        WORKING.fetch_sub(1, Relaxed);
    }
}

/// A body that works, and then makes inner calls: joined, cut off, or left to another task as it ends.
fn tree(pool: Bulkhead, depth: u32, mut rng: fastrand::Rng) -> Pin<Box<dyn Future<Output = ()> + Send>> {
    Box::pin(async move {
        let body = async {
            MOST_WORKING.fetch_max(WORKING.fetch_add(1, Relaxed) + 1, Relaxed);
            let working = Working;
            sleep(ms(rng.u64(1..5))).await;
            drop(working);
            let calls = (0..rng.u32(..=depth)).map(|_| tree(pool.clone(), depth - 1, rng.fork()));
            let mut inner = Box::pin(join_all(calls));
            match rng.u8(..3) {
                0 => drop(inner.await),
                1 => drop(timeout(ms(rng.u64(..10)), inner).await),
                _ if inner.as_mut().now_or_never().is_none() => drop(tokio::spawn(inner)),
                _ => {}
            }
        };
        drop(pool.call(body).await);
    })
}

#[tokio::test(start_paused = true)]
async fn no_tree_of_calls_exceeds_the_limit_or_loses_a_permit() {
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let limit = rng.usize(1..4);
        let (pool, began) = (bulkhead(limit, [0, 3, 1000][rng.usize(..3)]), Instant::now());
        join_all((0..6).map(|_| tree(pool.clone(), 3, rng.fork()))).await;
        assert!(began.elapsed() < secs(60), "seed {seed}: a call waited out `max_wait`");
        sleep(secs(10)).await;
        assert_eq!((MOST_WORKING.swap(0, Relaxed), pool.running(), pool.waiting()), (limit, 0, 0), "seed {seed}");
    }
}
