//! `transaction(tx = pool)`.

use std::sync::Arc;

use resilience::{ErrorKind, Idempotent, Operation, Registry, Uuid, idempotent};
use sqlx::{Executor, Pool};

use super::fixture::{Act, Database, IN_POOL, ORPHAN, in_pool, note};
use super::{AFTER_SWALLOWED_FATAL, Db, FATAL_STATEMENT, Store};
use crate::transactions::support::{Failed, assert_kind};

async fn the_writes_and_the_outcome_commit_together_with_no_key_store(db: Database) {
    let _entered = Registry::builder().allow_missing_stores().build().unwrap().enter();
    assert_eq!(in_pool(&db.pool, "key", 5, Act::Succeed).await, Ok(5));
    assert_eq!(db.entries().await, ["key"]);
    assert_eq!(in_pool(&db.pool_of(1).await, "key", 5, Act::Fail).await, Ok(5));
    assert_kind(&in_pool(&db.pool, "key", 6, Act::Succeed).await, ErrorKind::KeyReused);
    assert_eq!(db.entries().await, ["key"]);
}

/// Nothing was written, and the key is free even for other input.
async fn assert_no_trace(db: &Database) {
    assert_eq!(in_pool(&db.pool, "key", 99, Act::Succeed).await, Ok(99));
    assert_eq!(db.entries().await, ["key"]);
}

async fn an_error_rolls_everything_back(db: Database) {
    assert_eq!(in_pool(&db.pool, "key", 1, Act::Fail).await, Err(Failed::Transient));
    assert_no_trace(&db).await;
}

async fn a_panic_rolls_everything_back(db: Database) {
    let pool = db.pool.clone();
    assert!(tokio::spawn(async move { in_pool(&pool, "key", 1, Act::Panic).await }).await.unwrap_err().is_panic());
    assert_no_trace(&db).await;
}

async fn a_recorded_error_is_kept_and_its_writes_are_not(db: Database) {
    for act in [Act::Decline, Act::Succeed] {
        assert_eq!(in_pool(&db.pool, "key", 1, act).await, Err(Failed::Declined));
    }
    assert_eq!(db.entries().await, [""; 0]);
}

async fn a_swallowed_error_that_ended_the_transaction_is_never_ok(db: Database) {
    assert_kind(&in_pool(&db.pool, "key", 1, Act::Swallow(FATAL_STATEMENT)).await, AFTER_SWALLOWED_FATAL);
    assert_eq!(db.entries().await, [""; 0]);
}

async fn a_body_that_rolls_back_by_itself_is_an_error(db: Database) {
    assert_kind(&in_pool(&db.pool, "key", 1, Act::Swallow("ROLLBACK")).await, ErrorKind::OutcomeUnknown);
    assert_eq!(db.entries().await, [""; 0]);
}

async fn a_body_that_leaves_a_nested_transaction_open_is_an_error(db: Database) {
    assert_kind(&in_pool(&db.pool, "key", 1, Act::LeakNested).await, ErrorKind::Store);
    assert_no_trace(&db).await;
}

async fn a_refused_commit_is_a_plain_failure(db: Database) {
    assert_kind(&in_pool(&db.pool, "key", 1, Act::Swallow(ORPHAN)).await, ErrorKind::Store);
    assert_no_trace(&db).await;
}

async fn a_body_that_commits_by_itself_does_not_run_again(db: Database) {
    let _ = in_pool(&db.pool, "key", 1, Act::Swallow("COMMIT")).await;
    assert_eq!(in_pool(&db.pool, "key", 1, Act::Succeed).await, Ok(1));
    assert_eq!(db.entries().await, ["key"]);
}

async fn a_body_that_commits_and_then_fails_leaves_a_record_to_resolve(db: Database) {
    let policy = Idempotent::new(IN_POOL, Store::from_pool(db.pool.clone()).await.unwrap(), |o| o).unwrap();
    assert_eq!(in_pool(&db.pool, "key", 1, Act::FailAfter("COMMIT")).await, Err(Failed::Transient));
    assert_kind(&in_pool(&db.pool, "key", 1, Act::Succeed).await, ErrorKind::InProgress);
    db.pool.execute("UPDATE resilience_records SET written_at = written_at - 60000").await.unwrap();
    assert_kind(&in_pool(&db.pool, "key", 1, Act::Succeed).await, ErrorKind::OutcomeUnknown);

    let mut unknown = policy.unknown_records(None, 10).await.unwrap();
    unknown.pop().unwrap().complete(&7).await.unwrap();
    assert_eq!(in_pool(&db.pool, "key", 1, Act::Succeed).await, Ok(7));
    assert_eq!(db.entries().await, ["key"]);
}

async fn an_expired_record_frees_its_key(db: Database) {
    in_pool(&db.pool, "key", 1, Act::Succeed).await.unwrap();
    db.pool.execute("UPDATE resilience_records SET expires_at = expires_at - 86400000").await.unwrap();
    assert_eq!(in_pool(&db.pool, "key", 2, Act::Succeed).await, Ok(2));
}

async fn without_the_table_the_body_does_not_run(db: Database) {
    db.pool.execute("DROP TABLE resilience_records").await.unwrap();
    assert_kind(&in_pool(&db.pool, "key", 1, Act::Panic).await, ErrorKind::Store);
}

async fn step_in_helper(op: &Operation<Failed>) -> Result<(), Failed> {
    op.step("step", async { Ok(()) }).await
}

#[idempotent(name = named!("derive"), key = 1, scope = (), skip(keys), transaction(tx = pool), operation = op)]
async fn derive(pool: &Pool<Db>, keys: &mut Vec<Uuid>) -> Result<(), Failed> {
    note(tx, "derived").await?;
    keys.push(op.derived_key("label"));
    step_in_helper(&op).await
}

async fn derived_keys_are_available_and_steps_are_not(db: Database) {
    let mut keys = Vec::new();
    for _ in 0..2 {
        assert_kind(&derive(&db.pool, &mut keys).await, ErrorKind::Config);
    }
    assert_eq!(keys[0], keys[1]);
}

#[idempotent(name = named!("shared"), key = 1, scope = (), transaction(tx = pool))]
async fn on_shared(pool: &Arc<Pool<Db>>) -> Result<(), Failed> {
    note(tx, "call").await
}

#[idempotent(name = named!("shared step"), key = 1, scope = (), skip(pool), on_unknown = rerun, operation = op)]
async fn step_on_shared(pool: &Arc<Pool<Db>>) -> Result<(), Failed> {
    op.transaction_step("step", &pool, |mut tx| async move { note(&mut tx, "step").await }).await
}

async fn a_pool_behind_pointers_serves_as_well(db: Database) {
    let pool = Arc::new(db.pool.clone());
    let calls = tokio::spawn(async move { [on_shared(&pool).await, step_on_shared(&pool).await] });
    assert_eq!(calls.await.unwrap(), [Ok(()), Ok(())]);
    assert_eq!(db.entries().await, ["call", "step"]);
}

cases!(
    a_pool_behind_pointers_serves_as_well,
    the_writes_and_the_outcome_commit_together_with_no_key_store,
    an_error_rolls_everything_back,
    a_panic_rolls_everything_back,
    a_recorded_error_is_kept_and_its_writes_are_not,
    a_swallowed_error_that_ended_the_transaction_is_never_ok,
    a_body_that_rolls_back_by_itself_is_an_error,
    a_body_that_leaves_a_nested_transaction_open_is_an_error,
    a_refused_commit_is_a_plain_failure,
    a_body_that_commits_by_itself_does_not_run_again,
    a_body_that_commits_and_then_fails_leaves_a_record_to_resolve,
    an_expired_record_frees_its_key,
    without_the_table_the_body_does_not_run,
    derived_keys_are_available_and_steps_are_not,
);
