//! Calls that a sweep cannot judge. Each gets a violation that says why, and none hangs.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use resilience::idempotent;
use resilience::testing::{Effects, Sweep};
use resilience_tests::{ms, secs};
use tokio::time::sleep;

use super::{assert_says, charge};

#[derive(Clone, Copy, serde::Serialize)]
enum Body {
    Hangs,
    Sleeps,
    Spins,
    Panics,
    PanicsAtAnError,
    Queries,
    HasNoEffect,
}

async fn run(bank: &Effects, body: Body) -> anyhow::Result<()> {
    loop {
        match body {
            Body::Hangs => std::future::pending().await,
            Body::Sleeps => sleep(secs(1)).await,
            Body::Spins => tokio::task::yield_now().await,
            Body::Panics => panic!("the client broke"),
            Body::PanicsAtAnError => {
                bank.apply_once("charge", "key").await.expect("it is up");
                return Ok(());
            }
            Body::Queries => drop(bank.find("charge").await),
            Body::HasNoEffect => return Ok(()),
        }
    }
}

#[idempotent(name = "in place", key = "key", scope = (), skip(bank), on_unknown = rerun)]
async fn in_place(bank: Effects, body: Body) -> anyhow::Result<()> {
    run(&bank, body).await
}

#[idempotent(name = "in a task", key = "key", scope = (), skip(bank), on_unknown = rerun, detach)]
async fn in_a_task(bank: Effects, body: Body) -> anyhow::Result<()> {
    run(&bank, body).await
}

#[tokio::test(start_paused = true)]
async fn a_body_that_goes_wrong_gets_a_clear_violation_even_in_a_task_of_its_own() {
    let bodies = [
        (Body::Hangs, "Call 1 has not ended after an hour"),
        (Body::Sleeps, "Call 1 has not ended after an hour"),
        (Body::Panics, "The call panicked: the client broke"),
        (Body::PanicsAtAnError, "The call panicked: it is up"),
        (Body::Queries, "more than 1000 points"),
        (Body::HasNoEffect, "No effect was reached"),
    ];
    for (body, says) in bodies {
        assert_says(&Sweep::new(|bank| in_place(bank, body)).run().await.unwrap_err(), &[says]);
        assert_says(&Sweep::new(|bank| in_a_task(bank, body)).run().await.unwrap_err(), &[says]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_loop_that_never_sleeps_is_ended_by_the_real_clock() {
    let says = ["has not ended after 50ms of real time", "`case_timeout`"];
    assert_says(&Sweep::new(|bank| in_place(bank, Body::Spins)).case_timeout(ms(50)).run().await.unwrap_err(), &says);
    assert_says(&Sweep::new(|bank| in_a_task(bank, Body::Spins)).case_timeout(ms(50)).run().await.unwrap_err(), &says);
}

#[tokio::test(start_paused = true)]
async fn a_call_with_no_idempotent_function_fails() {
    let violation = Sweep::new(|bank| bank.apply_once("charge", "key")).run().await.unwrap_err();
    assert_says(&violation, &["No idempotent function was reached"]);
}

#[tokio::test(start_paused = true)]
async fn a_fake_that_remembers_an_earlier_case_cannot_make_the_others_pass() {
    static HAS_CHARGED: AtomicBool = AtomicBool::new(false);
    #[idempotent(name = "remembering", key = "key", scope = (), skip(bank), on_unknown = rerun)]
    async fn pay(bank: Effects) -> anyhow::Result<()> {
        if !HAS_CHARGED.swap(true, Relaxed) {
            bank.apply("charge").await?;
        }
        Ok(())
    }
    assert_says(&Sweep::new(pay).run().await.unwrap_err(), &["No effect was reached", "keep no state"]);
}

#[tokio::test(start_paused = true)]
async fn a_fake_that_keeps_its_first_effects_is_told_so() {
    let first = std::cell::OnceCell::new();
    let violation = Sweep::new(|bank| charge(first.get_or_init(|| bank).clone())).run().await.unwrap_err();
    assert_says(&violation, &["kept the `Effects` of an earlier call"]);
}

#[tokio::test(start_paused = true)]
async fn a_case_that_does_not_exist_fails() {
    for case in ["", "crash", "crash@x", "fire@1"] {
        assert_says(&Sweep::new(charge).only(case).run().await.unwrap_err(), &["There is no case"]);
    }
    for case in ["crash@0", "crash@99", "refusal@1", "crash@1+crash@1"] {
        assert_says(&Sweep::new(charge).only(case).run().await.unwrap_err(), &[case, "never reached its fault"]);
    }
    assert_eq!(Sweep::new(charge).only("crash@2+lost-reply@4").run().await.unwrap().pairs, 1);
}

#[tokio::test]
async fn a_running_clock_is_refused() {
    assert_says(&Sweep::new(charge).run().await.unwrap_err(), &["paused clock", "start_paused = true"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_runtime_with_several_threads_is_refused() {
    assert_says(&Sweep::new(charge).run().await.unwrap_err(), &["paused clock"]);
}

#[tokio::test(start_paused = true)]
async fn a_second_sweep_on_the_thread_is_refused() {
    let (first, second) = tokio::join!(Sweep::new(charge).pairs(0).run(), Sweep::new(charge).run());
    first.unwrap();
    assert_says(&second.unwrap_err(), &["Another sweep is running"]);
}

#[tokio::test(start_paused = true)]
async fn transactions_are_refused_before_they_reach_the_database() {
    #[idempotent(name = "swept debit", key = "key", scope = (), transaction(tx = pool))]
    async fn debit(pool: &sqlx::SqlitePool) -> anyhow::Result<()> {
        sqlx::query("SELECT 1").execute(&mut *tx).await?;
        Ok(())
    }
    #[idempotent(name = "swept save", key = "key", scope = (), skip(pool), operation = op, on_unknown = rerun)]
    async fn save(pool: &sqlx::SqlitePool) -> anyhow::Result<()> {
        op.transaction_step("save", pool, |_tx| async { Ok(()) }).await
    }
    let (pool, says) = (sqlx::SqlitePool::connect_lazy("sqlite::memory:").unwrap(), ["which a sweep cannot run"]);
    assert_says(&Sweep::new(|_| debit(&pool)).run().await.unwrap_err(), &says);
    assert_says(&Sweep::new(|_| save(&pool)).run().await.unwrap_err(), &says);
    assert_eq!(pool.size(), 0);
}
