//! What a person can say of a saga, and that no answer loses an effect.

use std::sync::Arc;

use resilience::{ErrorKind, Recovery, Registry};
use resilience_tests::{isolated, secs};
use tokio::time::sleep;

use crate::sagas::support::{Act, Decline, Failed, Shop, checkout, refusal, refusing, undeclared, unknown};

#[tokio::test(start_paused = true)]
async fn fail_is_the_decision_to_undo() {
    let (_entered, shop) = (isolated(), Shop::with(&[("book", Act::LoseReply)]));
    assert_eq!(refusing(&shop).await, Err(Failed::NoReply));
    unknown("refusing").await.unwrap().fail(&Decline).await.unwrap();
    let record = unknown("refusing").await.unwrap();
    assert_eq!(record.step_to_undo(), Some("book"));
    assert_eq!(record.fail(&Decline).await.unwrap_err().kind(), ErrorKind::Config);

    assert_eq!(refusing(&shop).await, Err(Failed::Declined));
    assert_eq!(shop.requests()[3..], ["undo book None", "undo charge Some(6)", "undo reserve Some(7)"]);
}

#[tokio::test(start_paused = true)]
async fn a_step_that_happened_is_not_repeated_and_the_rest_follow() {
    let (_entered, shop) = (isolated(), Shop::with(&[("charge", Act::LoseReply)]));
    assert_eq!(refusing(&shop).await, Err(Failed::NoReply));
    let record = async || unknown("refusing").await.unwrap();
    assert_eq!(record().await.step_done("book", &4_usize).await.unwrap_err().kind(), ErrorKind::Config);
    assert_eq!(record().await.undo_done().await.unwrap_err().kind(), ErrorKind::Config);
    record().await.step_done("charge", &6_usize).await.unwrap();
    assert_eq!(refusing(&shop).await, Ok(4));
    assert_eq!(shop.requests(), ["reserve", "charge", "book"]);
}

#[tokio::test(start_paused = true)]
async fn without_effects_in_steps_a_step_that_happened_still_needs_a_release() {
    let (_entered, shop) = (isolated(), Shop::with(&[("charge", Act::LoseReply)]));
    assert_eq!(undeclared(&shop).await, Err(Failed::NoReply));
    unknown("undeclared").await.unwrap().step_done("charge", &6_usize).await.unwrap();
    refusal(undeclared(&shop).await, ErrorKind::OutcomeUnknown);
    unknown("undeclared").await.unwrap().release().await.unwrap();
    assert_eq!(undeclared(&shop).await, Ok(4));
    assert_eq!(shop.requests(), ["reserve", "charge", "book"]);
}

#[tokio::test(start_paused = true)]
async fn recovery_starts_afresh_after_a_release() {
    let (_entered, shop) = (isolated(), Shop::with(&[("book", Act::Decline), ("undo charge", Act::LoseReply)]));
    assert_eq!(refusing(&shop).await, Err(Failed::NoReply));
    let kept = Arc::clone(&shop);
    let recovery = Recovery::new(Registry::current().idempotent("refusing").unwrap(), move |()| {
        let shop = Arc::clone(&kept);
        async move { refusing(&shop).await }
    });
    let recovery = recovery.max_attempts(1);
    for tried in [1, 0] {
        sleep(secs(600)).await;
        assert_eq!(recovery.run_once().await, Ok(tried));
    }
    unknown("refusing").await.unwrap().release().await.unwrap();
    sleep(secs(61)).await;
    assert_eq!(recovery.run_once().await, Ok(1));
    assert_eq!(shop.effects(), ["reserve", "charge", "undo charge", "undo reserve"]);
}

#[tokio::test(start_paused = true)]
async fn a_saga_that_was_undone_cannot_be_forgotten() {
    let (_entered, shop) = (isolated(), Shop::with(&[("book", Act::Decline)]));
    assert_eq!(checkout(&shop).await, Err(Failed::Declined));
    let policy = Registry::current().idempotent("checkout").unwrap();
    let record = policy.finished_record(&(), "key").await.unwrap().unwrap();
    assert_eq!(record.error(), Ok(Some(Decline)));
    assert_eq!(record.forget().await.unwrap_err().kind(), ErrorKind::Config);
    assert_eq!(checkout(&shop).await, Err(Failed::Declined));
}

#[tokio::test(start_paused = true)]
async fn an_operator_who_insists_can_forget_it() {
    let (_entered, shop) = (isolated(), Shop::with(&[("book", Act::Decline)]));
    assert_eq!(checkout(&shop).await, Err(Failed::Declined));
    let policy = Registry::current().idempotent("checkout").unwrap();
    let record = policy.finished_record(&(), "key").await.unwrap().unwrap();
    assert!(record.is_undone());
    record.forget_even_if_undone().await.unwrap();
    assert!(policy.finished_record(&(), "key").await.unwrap().is_none());

    assert!(checkout(&shop).await.is_ok());
    assert!(!policy.finished_record(&(), "key").await.unwrap().unwrap().is_undone());
}
