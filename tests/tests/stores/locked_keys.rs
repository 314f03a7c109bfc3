//! On PostgreSQL, a key that another transaction holds keeps no other key waiting.

use std::pin::pin;

use futures_util::future::join_all;
use futures_util::stream::{FuturesUnordered, StreamExt};
use resilience::store::{PostgresStore, Version};
use resilience_tests::ms;
use resilience_tests::servers::fresh_postgres;
use tokio::time::sleep;

use crate::batches::{Operator, assert_waits, claim_and_finish, store_of_one, swap};
use crate::support::{has, refusal};

/// Claims keys 0 to 19 as `transaction` does, and as a process without group commit does.
const CLAIM: &str = "BEGIN; SELECT resilience_swap(int4send(n) || decode(repeat('00', 28), 'hex'), NULL,
    '0123456789abcdef', '', true, 60000, 1) FROM generate_series(0, 19) n";

/// Others pass on the store's only connection while keys 0 to 19 are held. Tells how many of those were then written.
async fn written_after(
    end: &str,
    store: &PostgresStore,
    holder: &mut Operator,
    expected: Vec<Option<Version>>,
) -> usize {
    let mut held = pin!(join_all((0..).zip(expected).map(|(number, expected)| swap(store, number, expected))));
    assert_waits(&mut held).await;
    claim_and_finish(store, 100..200).await;
    assert!(has(store, 100).await);
    assert_waits(&mut held).await;
    holder.run(end).await;
    held.await.into_iter().filter_map(Result::unwrap).count()
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn others_pass_rows_that_an_operator_has_locked() {
    let url = fresh_postgres().await;
    let (store, mut operator) = (store_of_one(&url).await, Operator::at(&url).await);
    let claims = join_all((0..20).map(async |number| swap(&store, number, None).await.unwrap())).await;
    operator.run("BEGIN; SELECT FROM resilience_records FOR UPDATE").await;
    assert_eq!(written_after("COMMIT", &store, &mut operator, claims).await, 20);
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn others_pass_uncommitted_claims_whose_duplicates_then_see_how_those_ended() {
    for (end, written) in [("COMMIT", 0), ("ROLLBACK", 20)] {
        let url = fresh_postgres().await;
        let (store, mut owner) = (store_of_one(&url).await, Operator::at(&url).await);
        owner.run(CLAIM).await;
        assert_eq!(written_after(end, &store, &mut owner, vec![None; 20]).await, written);
    }
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn a_key_that_stays_locked_fails_unwritten_and_one_whose_caller_left_is_not_tried_again() {
    let url = fresh_postgres().await;
    let (store, mut owner) = (store_of_one(&url).await, Operator::at(&url).await);
    owner.run(CLAIM).await;
    let answer = swap(&store, 1, None).await;
    assert!(!answer.as_ref().unwrap_err().may_have_written());
    refusal(answer, &["holds a lock"]);

    let mut left = Box::pin(swap(&store, 2, None));
    assert_waits(&mut left).await;
    claim_and_finish(&store, 100..101).await;
    drop(left);
    claim_and_finish(&store, 101..102).await;
    owner.run("ROLLBACK").await;
    sleep(ms(200)).await;
    assert!(!has(&store, 2).await);
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn stores_that_race_for_the_same_keys_in_opposite_orders_have_one_winner_each() {
    let url = fresh_postgres().await;
    let stores = [store_of_one(&url).await, store_of_one(&url).await];
    for round in 0..5 {
        let mut expected = vec![None; 60];
        for _claims_then_outcomes in 0..2 {
            let keys = || (round * 60..(round + 1) * 60).zip(expected.clone());
            let (up, down) = tokio::join!(
                join_all(keys().map(|(number, expected)| swap(&stores[0], number, expected))),
                join_all(keys().rev().map(|(number, expected)| swap(&stores[1], number, expected))),
            );
            let winner = |(up, down): (Result<Option<_>, _>, Result<_, _>)| up.unwrap().xor(down.unwrap());
            expected = up.into_iter().zip(down.into_iter().rev()).map(winner).collect();
            assert!(expected.iter().all(Option::is_some));
        }
    }
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn a_key_that_was_locked_for_a_moment_does_not_wait_for_many_that_stay_locked() {
    let url = fresh_postgres().await;
    let (store, mut lasting, mut brief) =
        (store_of_one(&url).await, Operator::at(&url).await, Operator::at(&url).await);
    lasting.run(&CLAIM.replace("0, 19", "0, 99")).await;
    brief.run(&CLAIM.replace("0, 19", "100, 100")).await;
    let mut held: FuturesUnordered<_> = (0..100).map(|number| swap(&store, number, None)).collect();
    assert_waits(held.next()).await;
    claim_and_finish(&store, 200..201).await;
    sleep(ms(600)).await;
    let mut freed = pin!(swap(&store, 100, None));
    assert_waits(&mut freed).await;
    claim_and_finish(&store, 201..202).await;
    brief.run("ROLLBACK").await;
    tokio::select! {
        biased;
        answer = held.next() => panic!("a key that stays locked ran out of time first: {answer:?}"),
        answer = freed => assert!(answer.unwrap().is_some()),
    }
}

/// The most subtransactions that one commit has written with, when one row of 256 that wait together is locked.
async fn most_subtransactions(url: &str, store: PostgresStore) -> i64 {
    let (mut operator, mut owner) = (Operator::at(url).await, Operator::at(url).await);
    operator.add_gate().await;
    let spy = "CREATE TABLE seen (id bytea, top bigint); GRANT ALL ON seen, passes TO PUBLIC;
        CREATE FUNCTION spy() RETURNS trigger LANGUAGE plpgsql
        AS $$ BEGIN INSERT INTO seen VALUES (NEW.id, txid_current()); RETURN NULL; END $$;
        CREATE TRIGGER spy AFTER INSERT ON resilience_records FOR EACH ROW EXECUTE FUNCTION spy();
        ALTER FUNCTION gate SET jit = off";
    operator.run(spy).await;
    owner.run(&CLAIM.replace("0, 19", "0, 0")).await;
    let mut first = pin!(swap(&store, 1000, None));
    assert_waits(&mut first).await;
    operator.see_at_gate("resilience_try_swap").await;
    let (mut locked, mut others) = (pin!(swap(&store, 0, None)), Vec::new());
    assert_waits(&mut locked).await;
    for number in 1..256 {
        others.push(Box::pin(swap(&store, number, None)));
        assert_waits(others.last_mut().unwrap()).await;
    }
    operator.let_pass(1000).await;
    assert!(join_all(others).await.into_iter().all(|answer| answer.unwrap().is_some()));
    let most = "SELECT count(DISTINCT r.xmin::text) FROM resilience_records r JOIN seen USING (id)
        GROUP BY top ORDER BY 1 DESC LIMIT 1";
    operator.number(most).await
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn one_locked_row_costs_its_batch_at_most_64_subtransactions_whichever_release_made_the_function() {
    let released = include_str!("released_batch.sql");
    for (function, is_owner) in [("", true), (released, true), (released, false)] {
        let (url, role) = (fresh_postgres().await, format!("app_{}", fastrand::u64(..)));
        let mut operator = Operator::at(&url).await;
        operator.run(&format!("{}; {function}", PostgresStore::SCHEMA)).await;
        operator.run(&format!("CREATE ROLE {role} LOGIN; GRANT ALL ON ALL TABLES IN SCHEMA public TO {role}")).await;
        let stores_url = if is_owner { url.clone() } else { url.replace("postgres@", &format!("{role}@")) };
        let most = most_subtransactions(&url, store_of_one(&stores_url).await).await;
        assert!((32..=64).contains(&most), "{most}");
        let is_current = "SELECT count(*) FROM pg_proc WHERE prosrc LIKE '%max_subtransactions%'";
        assert_eq!(operator.number(is_current).await, i64::from(is_owner));
    }
}
