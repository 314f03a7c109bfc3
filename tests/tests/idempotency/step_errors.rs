//! A step's error that `record_err` takes is recorded, so that a rerun takes the same path.

use resilience::store::SqliteStore;
use resilience::{ErrorKind, OnUnknown, Operation, idempotent};
use resilience_tests::{AppError, isolated};

use crate::support::{Act, Bank, Paid, as_rejection, assert_refused, plain_policy};

/// `acts` are those of `confirm` and of `notify`.
async fn charge_and_confirm(op: &Operation<AppError>, bank: &Bank, acts: [Act; 2]) -> Paid {
    op.step("charge", bank.run(Act::Succeed)).await?;
    let confirmed = op.step("confirm", bank.run(acts[0])).await;
    if confirmed == Err(AppError::Rejected) {
        op.step("refund", bank.run(Act::Succeed)).await?;
        op.step("notify", bank.run(acts[1])).await?;
    }
    confirmed
}

/// Its `record_err` borrows an argument.
#[idempotent(name = "refunded", key = 1, scope = (), skip(bank, acts), on_unknown = rerun, operation = op,
             record_err = |error| as_rejection(error).filter(|_| bank.runs() > 0))]
async fn checkout(bank: &Bank, acts: [Act; 2]) -> Paid {
    charge_and_confirm(&op, bank, acts).await
}

#[tokio::test(start_paused = true)]
async fn a_refunded_order_never_comes_back_as_confirmed() {
    let (_registry, bank) = (isolated(), Bank::default());
    assert_eq!(checkout(&bank, [Act::Reject, Act::Fail]).await, Err(AppError::Transient));
    assert_eq!(checkout(&bank, [Act::Succeed; 2]).await, Err(AppError::Rejected));
    assert_eq!(bank.runs(), 5);
}

#[tokio::test(start_paused = true)]
async fn any_other_error_leaves_the_step_to_run_again() {
    let (_registry, bank) = (isolated(), Bank::default());
    assert_eq!(checkout(&bank, [Act::Fail; 2]).await, Err(AppError::Transient));
    assert_eq!(checkout(&bank, [Act::Succeed; 2]).await, Ok(3));
}

#[tokio::test(start_paused = true)]
async fn the_plain_type_does_the_same_and_without_record_err_cannot_take_the_path_again() {
    let ((policy, _), bank) = (plain_policy("refunded"), &Bank::default());
    let body = |acts| async move |op| charge_and_confirm(&op, bank, acts).await;
    let call = || policy.call(&(), &1, &());
    let first = call().record_err(as_rejection).run(OnUnknown::rerun(), body([Act::Reject, Act::Fail])).await;
    assert_eq!(first, Err(AppError::Transient));
    assert_refused(&call().run(OnUnknown::rerun(), body([Act::Succeed; 2])).await, ErrorKind::Store, true);
    let last = call().record_err(as_rejection).run(OnUnknown::rerun(), body([Act::Succeed; 2])).await;
    assert_eq!((last, bank.runs()), (Err(AppError::Rejected), 5));
}

#[tokio::test(start_paused = true)]
async fn a_step_in_a_task_of_its_own_is_recorded_too() {
    #[idempotent(name = "spawned_step", key = 1, scope = (), skip(act), on_unknown = rerun, operation = op,
                 record_err = as_rejection)]
    async fn confirm(act: Act) -> Result<bool, AppError> {
        let step = tokio::spawn(async move { op.step("confirm", Bank::default().run(act)).await });
        let was_declined = step.await.unwrap() == Err(AppError::Rejected);
        if matches!(act, Act::Reject) { Err(AppError::Transient) } else { Ok(was_declined) }
    }
    let _registry = isolated();
    confirm(Act::Reject).await.unwrap_err();
    assert_eq!(confirm(Act::Succeed).await, Ok(true));
}

#[tokio::test]
async fn a_transaction_step_rolls_back_and_records_its_error() {
    let folder = tempfile::tempdir().unwrap();
    let store = SqliteStore::open(folder.path().join("shop.db")).await.unwrap();
    sqlx::query("CREATE TABLE holds (id)").execute(store.pool()).await.unwrap();
    let (policy, pool) = (resilience::Idempotent::new("held", store.clone(), |options| options).unwrap(), store.pool());
    for (held, expected) in [(Err(AppError::Rejected), Err(AppError::Transient)), (Ok(()), Ok(true))] {
        let body = async |op: Operation<AppError>| {
            let step = op.transaction_step("hold", pool, async |mut tx| {
                sqlx::query("INSERT INTO holds VALUES (1)").execute(&mut *tx).await.unwrap();
                held.clone()
            });
            let was_declined = step.await == Err(AppError::Rejected);
            held.clone().map(|()| was_declined).map_err(|_| AppError::Transient)
        };
        assert_eq!(policy.call(&(), &1, &()).record_err(as_rejection).run(OnUnknown::rerun(), body).await, expected);
    }
    assert_eq!(sqlx::query_scalar::<_, i64>("SELECT count(*) FROM holds").fetch_one(pool).await.unwrap(), 0);
}
