//! The mistakes that the manual warns of, each beside its correction. `wrong` chooses between the two.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use resilience::testing::{EffectError, Effects, Sweep};
use resilience::{Classify, Uuid, fallback, idempotent, retry, timeout};
use resilience_tests::secs;
use serde::{Deserialize, Serialize};

use super::finds;

const TWICE: &str = "\"charge\" happened twice";

#[derive(Debug, PartialEq, thiserror::Error, Serialize, Deserialize)]
#[error("declined")]
struct Declined;

fn had_no_effect(error: &anyhow::Error) -> bool {
    error.downcast_ref::<EffectError>().is_some_and(|error| error.classify().no_effect())
}

#[tokio::test(start_paused = true)]
async fn rerun_with_an_effect_that_has_no_key() {
    #[idempotent(name = "no key", key = "key", scope = (), skip(bank), operation = op, on_unknown = rerun)]
    async fn pay(bank: Effects, wrong: bool) -> anyhow::Result<u64> {
        Ok(if wrong { bank.apply("charge").await } else { bank.apply_once("charge", op.derived_key("charge")).await }?)
    }
    finds(&[TWICE, "every effect must dedupe"], |wrong| Sweep::new(move |bank| pay(bank, wrong))).await;
}

#[tokio::test(start_paused = true)]
async fn a_random_key_in_place_of_a_derived_one() {
    #[idempotent(name = "random key", key = "key", scope = (), skip(bank), operation = op, on_unknown = rerun)]
    async fn pay(bank: Effects, wrong: bool) -> anyhow::Result<u64> {
        let key = if wrong { Uuid::new_v4() } else { op.derived_key("charge") };
        op.step("charge", async { Ok(bank.apply_once("charge", key).await?) }).await
    }
    let parts = [TWICE, "in step \"charge\"", "its key changed"];
    finds(&parts, |wrong| Sweep::new(move |bank| pay(bank, wrong))).await;
}

#[tokio::test(start_paused = true)]
async fn a_client_that_makes_a_new_key_for_each_try() {
    #[idempotent(name = "new keys", key = key, scope = (), skip(bank), on_unknown = refuse)]
    async fn pay(bank: Effects, key: Uuid) -> anyhow::Result<u64> {
        Ok(bank.apply("charge").await?)
    }
    let sweep = |wrong| Sweep::new(move |bank| pay(bank, if wrong { Uuid::new_v4() } else { Uuid::nil() }));
    finds(&[TWICE, "the same scope and key"], sweep).await;
}

#[tokio::test(start_paused = true)]
async fn looking_before_charging_in_place_of_reconcile() {
    #[idempotent(name = "looking", key = "key", scope = (), skip(bank), on_unknown = rerun)]
    async fn looking(bank: Effects) -> anyhow::Result<u64> {
        match bank.find("charge").await? {
            Some(receipt) => Ok(receipt),
            None => Ok(bank.apply("charge").await?),
        }
    }
    #[idempotent(name = "asking", key = "key", scope = (), skip(bank),
                 on_unknown = reconcile(Ok(bank.find("charge").await?)))]
    async fn asking(bank: Effects) -> anyhow::Result<u64> {
        Ok(bank.apply("charge").await?)
    }
    let sweep =
        |wrong| Sweep::new(move |bank| async move { if wrong { looking(bank).await } else { asking(bank).await } });
    finds(&[TWICE, "late-request"], sweep).await;
}

#[tokio::test(start_paused = true)]
async fn a_reconcile_that_takes_its_own_failure_for_no() {
    async fn ask(bank: &Effects, wrong: bool) -> anyhow::Result<Option<u64>> {
        let found = bank.find("charge").await;
        Ok(if wrong { found.unwrap_or(None) } else { found? })
    }
    #[idempotent(name = "careless", key = "key", scope = (), skip(bank), on_unknown = reconcile(ask(&bank, wrong).await))]
    async fn pay(bank: Effects, wrong: bool) -> anyhow::Result<u64> {
        Ok(bank.apply("charge").await?)
    }
    // Only a pair of faults shows it.
    Sweep::new(|bank| pay(bank, true)).pairs(0).run().await.unwrap();
    finds(&[TWICE, "only if the provider says", "+"], |wrong| Sweep::new(move |bank| pay(bank, wrong)).pairs(2000))
        .await;
}

#[tokio::test(start_paused = true)]
async fn release_when_on_a_broken_connection() {
    #[idempotent(name = "releasing", key = "key", scope = (), skip(bank), on_unknown = refuse,
                 release_when = |error| wrong || had_no_effect(error))]
    async fn pay(bank: Effects, wrong: bool) -> anyhow::Result<u64> {
        Ok(bank.apply("charge").await?)
    }
    finds(&[TWICE, "release_when", "lost-reply"], |wrong| Sweep::new(move |bank| pay(bank, wrong))).await;
}

#[tokio::test(start_paused = true)]
async fn release_when_on_a_timeout() {
    #[timeout("2s")]
    async fn charge(bank: &Effects) -> anyhow::Result<u64> {
        Ok(bank.apply("charge").await?)
    }
    #[idempotent(name = "impatient", key = "key", scope = (), skip(bank), on_unknown = refuse,
                 release_when = |error| wrong && error.is::<resilience::Error>())]
    async fn pay(bank: Effects, wrong: bool) -> anyhow::Result<u64> {
        charge(&bank).await
    }
    finds(&[TWICE, "release_when", "slow-reply"], |wrong| Sweep::new(move |bank| pay(bank, wrong))).await;
}

#[tokio::test(start_paused = true)]
async fn a_retry_inside_a_body_that_refuses() {
    #[retry(attempts = 3, when = |error| wrong || had_no_effect(error))]
    async fn charge(bank: &Effects, wrong: bool) -> anyhow::Result<u64> {
        Ok(bank.apply("charge").await?)
    }
    #[idempotent(name = "retrying", key = "key", scope = (), skip(bank), on_unknown = refuse)]
    async fn pay(bank: Effects, wrong: bool) -> anyhow::Result<u64> {
        charge(&bank, wrong).await
    }
    finds(&[TWICE, "retry inside the body"], |wrong| Sweep::new(move |bank| pay(bank, wrong))).await;
}

#[tokio::test(start_paused = true)]
async fn an_effect_between_the_steps() {
    #[idempotent(name = "between", key = "key", scope = (), skip(shop), operation = op, effects = steps, on_unknown = refuse)]
    async fn pay(shop: Effects, wrong: bool) -> anyhow::Result<u64> {
        let mail = async { Ok(shop.apply("mail").await?) };
        if wrong { mail.await } else { op.step("mail", mail).await }?;
        op.step("charge", async { Ok(shop.apply("charge").await?) }).await
    }
    finds(&["\"mail\" happened twice", "a step of its own"], |wrong| Sweep::new(move |shop| pay(shop, wrong))).await;
}

#[tokio::test(start_paused = true)]
async fn two_requests_in_one_step() {
    #[idempotent(name = "two in one", key = "key", scope = (), skip(shop), operation = op, effects = steps, on_unknown = refuse)]
    async fn pay(shop: Effects, wrong: bool) -> anyhow::Result<u64> {
        let send = async |name| anyhow::Ok(shop.apply(name).await?);
        if wrong {
            return op.step("both", async { Ok(send("charge").await? + send("mail").await?) }).await;
        }
        op.step("charge", send("charge")).await?;
        op.step("mail", send("mail")).await
    }
    finds(&[TWICE, "refusal@", "a step of its own"], |wrong| Sweep::new(move |shop| pay(shop, wrong))).await;
}

#[tokio::test(start_paused = true)]
async fn an_effect_outside_the_function() {
    #[idempotent(name = "outside", key = "key", scope = (), skip(shop), on_unknown = refuse)]
    async fn pay(shop: &Effects, mails: bool) -> anyhow::Result<u64> {
        let receipt = shop.apply("charge").await?;
        if mails { Ok(shop.apply("mail").await?) } else { Ok(receipt) }
    }
    async fn handler(shop: Effects, wrong: bool) -> anyhow::Result<u64> {
        let receipt = pay(&shop, !wrong).await?;
        if wrong { Ok(shop.apply("mail").await?) } else { Ok(receipt) }
    }
    let parts = ["\"mail\" happened twice", "outside the idempotent function"];
    finds(&parts, |wrong| Sweep::new(move |shop| handler(shop, wrong))).await;
}

#[tokio::test(start_paused = true)]
async fn a_timestamp_in_the_fingerprint() {
    static CLOCK: AtomicU64 = AtomicU64::new(1);
    #[idempotent(name = "stamped", key = "key", scope = (), fingerprint = wrong.then_some(sent_at), on_unknown = refuse)]
    async fn pay(bank: Effects, sent_at: u64, wrong: bool) -> anyhow::Result<u64> {
        Ok(bank.apply("charge").await?)
    }
    let sweep = |wrong| Sweep::new(move |bank| pay(bank, CLOCK.fetch_add(1, Relaxed), wrong));
    finds(&["different outcomes", "used with other input", "`skip`"], sweep).await;
}

#[tokio::test(start_paused = true)]
async fn an_outcome_that_does_not_survive_serialization() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Receipt(u64, #[serde(skip)] u64);
    #[idempotent(name = "skipped", key = "key", scope = (), skip(bank), on_unknown = refuse)]
    async fn pay(bank: Effects, wrong: bool) -> anyhow::Result<Receipt> {
        Ok(Receipt(bank.apply("charge").await?, wrong.into()))
    }
    finds(&["different outcomes", "serialization"], |wrong| Sweep::new(move |bank| pay(bank, wrong))).await;
}

#[tokio::test(start_paused = true)]
async fn a_fallback_that_answers_for_a_payment() {
    #[fallback(Ok(0), when = |_| wrong)]
    async fn pay(bank: Effects, wrong: bool) -> anyhow::Result<u64> {
        super::charge(bank.clone()).await
    }
    finds(&["different outcomes", "fallback"], |wrong| Sweep::new(move |bank| pay(bank, wrong))).await;
}

#[tokio::test(start_paused = true)]
async fn validating_in_the_body_under_refuse() {
    #[idempotent(name = "validating", key = "key", scope = (), skip(bank), on_unknown = refuse,
                 record_err = |error| (!wrong && error.is::<Declined>()).then_some(Declined))]
    async fn pay(bank: Effects, wrong: bool) -> anyhow::Result<u64> {
        bank.apply("audit").await?;
        Err(Declined.into())
    }
    finds(&["left unknown, although nothing went wrong"], |wrong| Sweep::new(move |bank| pay(bank, wrong))).await;
}

#[tokio::test(start_paused = true)]
async fn record_err_on_a_broken_connection() {
    #[idempotent(name = "recording", key = "key", scope = (), skip(bank), operation = op, on_unknown = rerun,
                 record_err = |error| (wrong || error.is::<Declined>()).then_some(Declined))]
    async fn pay(bank: Effects, wrong: bool) -> anyhow::Result<u64> {
        Ok(bank.apply_once("charge", op.derived_key("charge")).await?)
    }
    finds(&["recorded as failed, but \"charge\" stands"], |wrong| Sweep::new(move |bank| pay(bank, wrong))).await;
}

#[tokio::test(start_paused = true)]
async fn a_path_that_depends_on_the_clock() {
    static RUNS: AtomicU64 = AtomicU64::new(0);
    #[idempotent(name = "branching", key = "key", scope = (), skip(bank), operation = op, effects = steps, on_unknown = rerun)]
    async fn pay(bank: Effects, wrong: bool) -> anyhow::Result<u64> {
        let is_day = RUNS.fetch_add(1, Relaxed) == 0 || !wrong;
        let charge = async { Ok(bank.apply_once("charge", op.derived_key("charge")).await?) };
        if is_day { op.step("by day", charge).await } else { op.step("by night", charge).await }
    }
    let parts = ["has not ended after calls in 10 processes", "reaches the same steps", "more lines"];
    finds(&parts, |wrong| Sweep::new(move |bank| pay(bank, wrong)).check(|_, _| RUNS.store(0, Relaxed))).await;
}

#[tokio::test(start_paused = true)]
async fn a_ttl_that_a_crash_outlasts() {
    let sweep = |wrong| {
        let ttl = secs(if wrong { 10 } else { 3600 });
        let settings = move || resilience::Registry::builder().idempotent("swept charge", |options| options.ttl(ttl));
        Sweep::new(super::charge).registry(settings)
    };
    finds(&["has not ended", "too old", "`rerun_within`"], sweep).await;
}

#[tokio::test(start_paused = true)]
async fn a_lost_effect_is_for_the_users_own_check() {
    #[idempotent(name = "best effort", key = "key", scope = (), skip(shop), operation = op, on_unknown = rerun)]
    async fn pay(shop: Effects, wrong: bool) -> anyhow::Result<u64> {
        let receipt = shop.apply_once("charge", op.derived_key("charge")).await?;
        let mailed = shop.apply_once("mail", op.derived_key("mail")).await;
        Ok(if wrong { receipt } else { mailed.map(|_| receipt)? })
    }
    let sweep = |wrong| Sweep::new(move |shop| pay(shop, wrong));
    sweep(true).pairs(0).run().await.unwrap();
    let checked = |wrong| sweep(wrong).check(|shop, _| assert!(shop.stands("mail"), "no mail"));
    finds(&["Your check failed: no mail"], checked).await;
}
