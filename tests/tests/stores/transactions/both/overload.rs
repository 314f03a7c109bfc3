//! More calls than the database can serve.

use std::cell::Cell;

use futures_util::future::join_all;
use resilience::idempotent;
use resilience_tests::{ms, secs};
use sqlx::Pool;
use tokio::time::{Instant, sleep, timeout};

use super::Db;
use super::fixture::{Database, note};
use crate::transactions::load::{assert_recovers, offer};
use crate::transactions::support::Failed;

#[idempotent(name = named!("slow"), key = key, scope = (), transaction(tx = pool))]
async fn slow(pool: &Pool<Db>, key: u32) -> Result<(), Failed> {
    note(tx, "slow").await?;
    sleep(ms(50)).await;
    Ok(())
}

/// The capacity is what one caller gets done meanwhile on a second database, on a machine that is just as busy.
async fn at_five_times_its_capacity_most_of_that_completes_and_it_recovers(db: Database) {
    let other = Database::fresh().await;
    let (pool, unhurried, capacity) = (db.pool_of(1).await, other.pool_of(1).await, Cell::new(0));
    let call = async |key| matches!(timeout(ms(500), slow(&pool, key)).await, Ok(Ok(())));
    let end = Instant::now() + secs(4);
    let measure = async {
        while Instant::now() < end {
            slow(&unhurried, capacity.replace(capacity.get() + 1)).await.unwrap();
        }
    };
    let (completed, ()) = tokio::join!(offer(0..400, ms(10), &call), Box::pin(measure));
    println!("{completed} completed, of a capacity of {}", capacity.get());
    assert!(completed * 10 >= capacity.get() as usize * 8, "{completed} of {capacity:?}");
    assert_recovers(call).await;
}

async fn a_new_call_does_not_wait_behind_the_backlog_of_a_burst(db: Database) {
    let pool = db.pool_of(1).await;
    let (arrived, start) = (Cell::new(0), Instant::now());
    let burst = offer(0..2000, ms(0), async |key| {
        arrived.set(arrived.get() + 1);
        slow(&pool, key).await.is_ok()
    });
    let newcomer = async {
        // A busy machine takes seconds to start the burst, and a call that started later would rightly go first.
        while arrived.get() < 2000 {
            sleep(ms(10)).await;
        }
        println!("the burst took {:?} to arrive", start.elapsed());
        sleep(ms(1000)).await;
        timeout(secs(3), slow(&pool, 2000)).await
    };
    tokio::select! {
        _ = burst => panic!("the burst went first"),
        result = Box::pin(newcomer) => assert_eq!(result, Ok(Ok(()))),
    }
}

#[idempotent(name = named!("brief"), key = key, scope = (), transaction(_tx = pool))]
async fn brief(pool: &Pool<Db>, key: (u32, u32)) -> Result<(), Failed> {
    sleep(ms(if key == (0, 0) { 1100 } else { 10 })).await;
    Ok(())
}

async fn workers_take_equal_turns_after_one_slow_call(db: Database) {
    let (pool, total) = (db.pool_of(1).await, Cell::new(0));
    let worker = async |worker| {
        let mut calls = 0;
        while total.replace(total.get() + 1) < 60 {
            brief(&pool, (worker, calls)).await.unwrap();
            calls += 1;
        }
        calls
    };
    let calls = join_all((0..6).map(worker)).await;
    assert!(calls.iter().all(|calls| (8..=12).contains(calls)), "{calls:?}");
}

cases!(
    workers_take_equal_turns_after_one_slow_call,
    at_five_times_its_capacity_most_of_that_completes_and_it_recovers,
    a_new_call_does_not_wait_behind_the_backlog_of_a_burst,
);
