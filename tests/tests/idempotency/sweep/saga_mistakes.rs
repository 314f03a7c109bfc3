//! Sagas with mistakes in their steps and undos, each beside its correction.

use resilience::testing::{Effects, Sweep};
use resilience::{Saga, idempotent};
use serde::{Deserialize, Serialize};

use super::finds;

#[derive(Debug, PartialEq, thiserror::Error, Serialize, Deserialize)]
#[error("no courier")]
struct NoCourier;

#[derive(Clone, Copy, PartialEq, Serialize)]
enum Mistake {
    ForgetsUndo,
    RefundsEachTime,
    SkipsUndoInDoubt,
    SwallowsUndoError,
    SwallowsStepError,
    UndoesByHand,
    DoesNotRecordDecline,
}

async fn refund(shop: &Effects, receipt: Option<u64>, mistake: Option<Mistake>) -> anyhow::Result<()> {
    match mistake {
        Some(Mistake::ForgetsUndo) => return Ok(()),
        Some(Mistake::SkipsUndoInDoubt) if receipt.is_none() => return Ok(()),
        Some(Mistake::SwallowsUndoError) => return shop.undo("charge").await.or(Ok(())),
        Some(Mistake::RefundsEachTime) => drop(shop.apply("refund").await?),
        _ => {}
    }
    Ok(shop.undo("charge").await?)
}

async fn book(shop: &Effects, has_courier: bool, mistake: Option<Mistake>) -> anyhow::Result<()> {
    anyhow::ensure!(has_courier, NoCourier);
    match (shop.apply_once("booking", "key").await, mistake) {
        (Ok(_), _) | (Err(_), Some(Mistake::SwallowsStepError)) => Ok(()),
        (Err(error), Some(Mistake::UndoesByHand)) => Err(shop.undo("charge").await.err().unwrap_or(error).into()),
        (Err(error), _) => Err(error.into()),
    }
}

#[idempotent(name = "swept order", key = "key", scope = (), skip(shop), operation = op, effects = steps,
             on_unknown = rerun, undo_after = "30m",
             record_err = |error| (error.is::<NoCourier>() && mistake != Some(Mistake::DoesNotRecordDecline)).then_some(NoCourier))]
async fn order(shop: Effects, has_courier: bool, mistake: Option<Mistake>) -> anyhow::Result<()> {
    let shop = &shop;
    op.saga(|saga| async move {
        let charge = async { Ok(shop.apply_once("charge", saga.derived_key("charge")).await?) };
        saga.step("charge", charge, move |receipt| refund(shop, receipt, mistake)).await?;
        saga.step("book", book(shop, has_courier, mistake), move |_| async { Ok(shop.undo("booking").await?) }).await
    })
    .await
}

async fn finds_in_order(mistake: Mistake, has_courier: bool, parts: &[&str]) {
    finds(parts, |wrong| Sweep::new(move |shop| order(shop, has_courier, wrong.then_some(mistake)))).await;
}

const STANDS: &str = "The saga was undone, but \"charge\" in step \"charge\" still stands";

#[tokio::test(start_paused = true)]
async fn an_undo_that_does_nothing() {
    finds_in_order(Mistake::ForgetsUndo, false, &[STANDS]).await;
}

#[tokio::test(start_paused = true)]
async fn an_undo_that_does_not_dedupe() {
    finds_in_order(Mistake::RefundsEachTime, false, &["\"refund\" happened twice", "the undo of step \"charge\""])
        .await;
}

#[tokio::test(start_paused = true)]
async fn an_undo_that_needs_its_steps_value() {
    finds_in_order(Mistake::SkipsUndoInDoubt, true, &[STANDS, "outage-after", "`None`"]).await;
}

#[tokio::test(start_paused = true)]
async fn an_undo_that_swallows_its_error() {
    finds_in_order(Mistake::SwallowsUndoError, false, &[STANDS, "pass its error on"]).await;
}

#[tokio::test(start_paused = true)]
async fn a_step_that_swallows_its_error() {
    finds_in_order(Mistake::SwallowsStepError, true, &["The saga succeeded, but \"booking\""]).await;
}

#[tokio::test(start_paused = true)]
async fn an_undo_by_hand_after_any_error() {
    finds_in_order(Mistake::UndoesByHand, true, &["succeeded, but \"charge\" was undone", "`op.saga`"]).await;
}

#[tokio::test(start_paused = true)]
async fn a_decline_that_is_not_recorded() {
    finds_in_order(Mistake::DoesNotRecordDecline, false, &["has not ended", "no courier", "`record_err`"]).await;
}

async fn step<'a>(saga: &Saga<'a, anyhow::Error>, shop: &'a Effects, name: &'a str) -> anyhow::Result<u64> {
    let work = async { Ok(shop.apply_once(name, saga.derived_key(name)).await?) };
    saga.step(name, work, move |_| async move { Ok(shop.undo(name).await?) }).await
}

#[idempotent(name = "five steps", key = "key", scope = (), skip(shop), operation = op, effects = steps,
             on_unknown = rerun, record_err = |error| error.is::<NoCourier>().then_some(NoCourier))]
#[resilience::retry(attempts = 2)]
async fn five_steps(shop: Effects, is_declined: bool) -> anyhow::Result<()> {
    let shop = &shop;
    op.saga(|saga| async move {
        for name in ["reserve", "charge", "cook", "book", "mail"] {
            step(&saga, shop, name).await?;
        }
        anyhow::ensure!(!is_declined, NoCourier);
        Ok(())
    })
    .await
}

#[tokio::test(start_paused = true)]
async fn five_steps_pass_every_single_fault_and_a_thousand_pairs() {
    let report = Sweep::new(|shop| five_steps(shop, false)).pairs(1000).run().await.unwrap();
    // The claim, two writes and an effect for each step, and the outcome.
    assert_eq!((report.points, report.singles, report.pairs, report.left_unknown), (17, 12 * 8 + 5 * 10, 1000, 0));
}

#[tokio::test(start_paused = true)]
async fn five_undos_pass_every_single_fault() {
    let report = Sweep::new(|shop| five_steps(shop, true)).pairs(100).run().await.unwrap();
    assert!(report.points > 27 && report.left_unknown == 0, "{report:?}");
}

#[tokio::test(start_paused = true)]
async fn the_same_seed_gives_the_same_report_and_another_seed_another() {
    let sweep = async |seed| Sweep::new(|shop| order(shop, false, None)).pairs(50).seed(seed).run().await.unwrap();
    let first = sweep(1).await;
    fastrand::u64(..);
    assert_eq!(sweep(1).await, first);
    assert_ne!(sweep(2).await, first);
}

#[tokio::test(start_paused = true)]
async fn steps_may_run_at_once_and_in_any_order() {
    #[idempotent(name = "unordered", key = "key", scope = (), skip(shop), operation = op, effects = steps,
                 on_unknown = rerun, record_err = |error| error.is::<NoCourier>().then_some(NoCourier))]
    async fn unordered(shop: Effects) -> anyhow::Result<std::collections::HashMap<String, bool>> {
        let shop = &shop;
        op.saga(|saga| async move {
            tokio::try_join!(step(&saga, shop, "reserve"), step(&saga, shop, "charge"))?;
            for name in std::collections::HashSet::from(["soup", "cake"]) {
                step(&saga, shop, name).await?;
            }
            Ok(["a", "b", "c", "d"].map(|name| (name.to_owned(), true)).into())
        })
        .await
    }
    Sweep::new(unordered).pairs(50).run().await.unwrap();
}
