//! Mistakes that a sweep could overlook, because they are slow, late, on another thread or only in the order of a value.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use resilience::store::MemoryStore;
use resilience::testing::{Effects, Sweep};
use resilience::{Idempotent, OnUnknown, idempotent, timeout};
use resilience_tests::secs;
use tokio::runtime::Handle;
use tokio::time::sleep;

use super::{assert_says, charge, finds};

#[tokio::test(start_paused = true)]
async fn a_replay_that_differs_only_in_its_order() {
    async fn handler(bank: Effects, wrong: bool) -> anyhow::Result<[u64; 2]> {
        let is_reversed = wrong && bank.stands("charge");
        let receipt = charge(bank).await?;
        Ok(if is_reversed { [0, receipt] } else { [receipt, 0] })
    }
    finds(&["different outcomes"], |wrong| Sweep::new(move |bank| handler(bank, wrong))).await;
}

#[tokio::test(start_paused = true)]
async fn release_when_on_a_timeout_that_is_longer_than_a_lease() {
    #[timeout("5m")]
    async fn annotated(bank: &Effects) -> anyhow::Result<u64> {
        Ok(bank.apply("charge").await?)
    }
    #[idempotent(name = "patient", key = "key", scope = (), skip(bank), on_unknown = refuse,
                 release_when = |error| wrong && !error.is::<resilience::testing::EffectError>())]
    async fn pay(bank: Effects, is_annotated: bool, wrong: bool) -> anyhow::Result<u64> {
        if is_annotated {
            return annotated(&bank).await;
        }
        Ok(tokio::time::timeout(secs(60), bank.apply("charge")).await??)
    }
    for is_annotated in [true, false] {
        let sweep = |wrong| Sweep::new(move |bank| pay(bank, is_annotated, wrong));
        finds(&["\"charge\" happened twice", "slow-reply"], sweep).await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_effect_in_a_task_that_each_call_leaves_behind() {
    let call = async |shop: Effects| {
        let (receipt, mail) = (charge(shop.clone()).await?, shop.apply("mail"));
        tokio::spawn(async {
            sleep(secs(45)).await;
            mail.await
        });
        anyhow::Ok(receipt)
    };
    let violation = Sweep::new(call).pairs(0).run().await.unwrap_err();
    assert_says(&violation, &["\"mail\" happened twice", "outside the idempotent function"]);
}

#[tokio::test(start_paused = true)]
async fn a_function_on_another_thread_whose_own_store_would_replay_it_in_every_case() {
    let tips = Idempotent::new("tip", MemoryStore::new(), |options| options).unwrap();
    let call = async |bank: Effects| {
        let (tips, other) = (tips.clone(), bank.clone());
        let tip = async move {
            let body = async |_| anyhow::Ok(other.apply("tip").await?);
            tips.call(&(), &"key", &()).run(OnUnknown::rerun(), body).await
        };
        tokio::task::spawn_blocking(|| Handle::current().block_on(tip)).await??;
        charge(bank).await
    };
    assert_says(&Sweep::new(call).pairs(0).run().await.unwrap_err(), &["\"tip\"", "another thread"]);
}

#[tokio::test(start_paused = true)]
async fn a_memory_that_outlasts_crashes_and_hides_one_effect_of_two() {
    static HAS_TIPPED: AtomicBool = AtomicBool::new(false);
    #[idempotent(name = "tipping", key = "key", scope = (), skip(bank), operation = op, on_unknown = rerun)]
    async fn pay(bank: Effects) -> anyhow::Result<u64> {
        if !HAS_TIPPED.swap(true, Relaxed) {
            bank.apply("tip").await?;
        }
        Ok(bank.apply_once("charge", op.derived_key("charge")).await?)
    }
    assert_says(&Sweep::new(pay).pairs(0).run().await.unwrap_err(), &["never reached", "Keep no state"]);
}
