//! Writes share a commit, and each still gets its own answer.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures_util::future::join_all;
use resilience::store::{KeyStore, PostgresStore, Swap, conformance};
use resilience::{Error, Registry, idempotent};
use resilience_tests::cutting_proxy::{Cut, Proxy};
use resilience_tests::servers::{fresh_postgres, set_default, through_pgbouncer};
use sqlx::postgres::PgPoolOptions;
use sqlx::{Database, Postgres, Sqlite};

use crate::batches::{Operator, assert_waits, claim_and_finish, store_of_one, swap, write};
use crate::support::{Backend, HOUR, eventually, has, id, put, refusal};

on_both_databases!(
    of_many_writes_of_one_key_one_wins_and_the_others_see_it,
    a_rejected_value_or_a_damaged_row_fails_only_its_own_write,
    large_values_are_written_and_read_back_among_small_ones,
);

/// Rows that were written in one transaction, and so at one time, have one `written_at`.
const COMMITS: &str = "SELECT count(DISTINCT written_at) FROM resilience_records";

const HAS_FUNCTION: &str = "SELECT count(*) FROM pg_proc WHERE proname = 'resilience_swap_batch'";

async fn of_many_writes_of_one_key_one_wins_and_the_others_see_it<DB: Backend>() {
    let place = DB::place().await;
    let store = DB::open(&place.address).await.unwrap();
    let writes = [(); 20].map(|()| write(b"value"));
    let swaps = join_all(writes.map(|write| store.swap(id(1), None, write))).await;
    let winner = store.get(id(1)).await.unwrap().unwrap().version;
    for (write, swap) in writes.iter().zip(swaps) {
        match swap.unwrap() {
            Swap::Written { .. } => assert_eq!(write.version, winner),
            Swap::Conflict(entry) => assert!(write.version != winner && entry.unwrap().version == winner),
        }
    }
}

async fn a_rejected_value_or_a_damaged_row_fails_only_its_own_write<DB: Backend>() {
    let place = DB::place().await;
    let store = DB::open(&place.address).await.unwrap();
    put(&store, 20, HOUR).await.unwrap();
    let veto = if DB::NAME == Sqlite::NAME {
        "UPDATE resilience_records SET version = x'00';
        CREATE TRIGGER veto BEFORE INSERT ON resilience_records WHEN length(NEW.value) = 3
        BEGIN SELECT raise(ABORT, 'veto'); END"
    } else {
        "UPDATE resilience_records SET version = '';
        ALTER TABLE resilience_records ADD CONSTRAINT veto CHECK (length(value) <> 3)"
    };
    DB::execute(DB::lent(&store), veto).await;
    let ((), rejected, damaged, ()) = tokio::join!(
        claim_and_finish(&store, 0..19),
        store.swap(id(19), None, write(b"bad")),
        swap(&store, 20, None),
        claim_and_finish(&store, 21..60),
    );
    assert!(!rejected.as_ref().unwrap_err().may_have_written());
    refusal(rejected, &["veto"]);
    refusal(damaged, &["16 bytes"]);
}

async fn large_values_are_written_and_read_back_among_small_ones<DB: Backend>() {
    let place = DB::place().await;
    let store = DB::open(&place.address).await.unwrap();
    let values: Vec<_> = (0..40).map(|number| vec![number; if number % 16 == 5 { 2 << 20 } else { 9 }]).collect();
    for is_replay in [false, true] {
        join_all((0..).zip(&values).map(async |(number, value)| {
            let (first, replay) = (write(value), write(b""));
            match store.swap(id(number), None, if is_replay { replay } else { first }).await.unwrap() {
                Swap::Written { .. } => assert!(!is_replay),
                Swap::Conflict(entry) => assert!(is_replay && entry.unwrap().value == *value),
            }
        }))
        .await;
    }
}

#[idempotent(name = "batched", key = key, scope = (), on_unknown = refuse)]
async fn batched(key: u32) -> Result<u32, Error> {
    Ok(key)
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn admission_lets_enough_calls_through_to_share_commits() {
    let url = fresh_postgres().await;
    let _registry = Registry::builder().key_store(store_of_one(&url).await).build().unwrap().enter();
    join_all((0..128).map(async |caller| {
        for key in caller * 4..(caller + 1) * 4 {
            assert_eq!(Box::pin(batched(key)).await.unwrap(), key);
        }
    }))
    .await;
    let commits = Operator::at(&url).await.number(COMMITS).await;
    assert!(commits <= 128, "{commits} commits for 512 outcomes");
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn one_batch_gives_each_kind_of_write_its_own_answer() {
    let url = fresh_postgres().await;
    let (store, mut operator) = (store_of_one(&url).await, Operator::at(&url).await);
    let versions = join_all((0..5).map(async |number| swap(&store, number, None).await.unwrap())).await;
    operator.run("UPDATE resilience_records SET expires_at = 0 WHERE get_byte(id, 3) > 2").await;
    operator.add_gate().await;
    let mut first = pin!(put(&store, 1000, HOUR));
    assert_waits(&mut first).await;
    operator.see_at_gate("").await;

    // The right version, a wrong one, a replay, over an expired entry, its version, a missing entry, and a new one.
    let expected = [versions[0], versions[0], None, None, versions[4], versions[0], None];
    let swaps = join_all((0..).zip(expected).map(|(number, expected)| store.swap(id(number), expected, write(b""))));
    let (swaps, ()) = tokio::join!(swaps, operator.let_pass(1000));
    let found = swaps.into_iter().map(|swap| match swap.unwrap() {
        Swap::Written { .. } => Ok(()),
        Swap::Conflict(entry) => Err(entry.map(|entry| entry.version)),
    });
    let wanted = [Ok(()), Err(versions[1]), Err(versions[2]), Ok(()), Err(None), Err(None), Ok(())];
    assert_eq!(found.collect::<Vec<_>>(), wanted);
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn a_dropped_write_is_not_sent_if_it_waits_and_finishes_if_it_was_sent() {
    let url = fresh_postgres().await;
    let (store, mut operator) = (store_of_one(&url).await, Operator::at(&url).await);
    operator.add_gate().await;
    let (mut sent, mut waiting) = (Box::pin(put(&store, 1000, HOUR)), Box::pin(put(&store, 1, HOUR)));
    assert_waits(&mut sent).await;
    operator.see_at_gate("").await;
    assert_waits(&mut waiting).await;
    drop((sent, waiting));
    tokio::join!(claim_and_finish(&store, 2..10), operator.let_pass(1000));
    assert_eq!((has(&store, 1000).await, has(&store, 1).await), (true, false));
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn a_write_that_never_gets_its_turn_says_that_it_wrote_nothing() {
    let url = fresh_postgres().await;
    let (store, mut operator) = (store_of_one(&url).await, Operator::at(&url).await);
    operator.add_gate().await;
    let mut sent = pin!(put(&store, 1000, HOUR));
    assert_waits(&mut sent).await;
    operator.see_at_gate("").await;
    assert!(!put(&store, 1, HOUR).await.unwrap_err().may_have_written());
    assert!(sent.await.unwrap_err().may_have_written());
    operator.let_pass(1000).await;
    assert!(!has(&store, 1).await);
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn a_broken_connection_leaves_its_whole_batch_in_doubt_and_no_other_write() {
    let mut url = fresh_postgres().await;
    let mut operator = Operator::at(&url).await;
    let proxy = Proxy::before(&mut url, Cut::Close).await;
    let store = store_of_one(&url).await;
    operator.add_gate().await;
    let mut first = pin!(put(&store, 1000, HOUR));
    assert_waits(&mut first).await;
    operator.see_at_gate("").await;
    let mut batch = pin!(join_all([1, 2, 1001].map(|number| put(&store, number, HOUR))));
    assert_waits(&mut batch).await;
    operator.let_pass(1000).await;
    operator.see_at_gate("resilience_swap_batch").await;

    proxy.cut();
    let (batch, (), ()) = tokio::join!(batch, claim_and_finish(&store, 3..10), operator.let_pass(1001));
    assert!(batch.into_iter().all(|answer| answer.unwrap_err().may_have_written()));
    assert!(has(&store, 1).await);
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn batches_say_that_a_standby_wrote_nothing_and_follow_a_failover() {
    let url = fresh_postgres().await;
    Operator::at(&url).await.run(PostgresStore::SCHEMA).await;
    set_default(&url, "default_transaction_read_only = on").await;
    let store = PostgresStore::connect(&url).await.unwrap();
    for answer in join_all((0..100).map(|number| put(&store, number, HOUR))).await {
        assert!(!answer.as_ref().unwrap_err().may_have_written());
        refusal(answer, &["read-only"]);
    }
    set_default(&url, "default_transaction_read_only = off").await;
    let mut keys = 0..;
    eventually("a crowd of writes succeeds", async || {
        join_all(keys.by_ref().take(50).map(|number| put(&store, number, HOUR))).await.iter().all(Result::is_ok)
    })
    .await;
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn batches_go_through_pgbouncer_and_leave_no_setting_behind() {
    let url = through_pgbouncer(&fresh_postgres().await);
    let store = PostgresStore::connect(&url).await.unwrap();
    claim_and_finish(&store, 0..300).await;
    let changed = "SELECT count(*) FROM pg_settings WHERE source = 'session' AND name <> 'application_name'
        AND category NOT LIKE '%Locale%'";
    for _ in 0..4 {
        assert_eq!(Postgres::number(store.pool(), changed).await.unwrap(), 0);
    }
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn writes_reads_and_the_application_share_a_role_with_one_connection() {
    let url = fresh_postgres().await;
    let role = format!("single_{}", fastrand::u64(..));
    let create = format!("CREATE ROLE {role} LOGIN CONNECTION LIMIT 1; GRANT ALL ON SCHEMA public TO {role}");
    Operator::at(&url).await.run(&create).await;
    let store = store_of_one(&url.replace("postgres@", &format!("{role}@"))).await;
    let writes = async {
        for round in 0.. {
            claim_and_finish(&store, round * 20..(round + 1) * 20).await;
        }
    };
    let others = async {
        eventually("a write is read", async || has(&store, 25).await).await;
        for _ in 0..5 {
            assert!(Postgres::number(store.pool(), COMMITS).await.unwrap() > 0);
        }
    };
    tokio::select! {
        () = writes => {}
        () = others => {}
    }
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn tables_without_the_batch_function_serve_any_role_and_their_owner_adds_it() {
    let url = fresh_postgres().await;
    let (mut operator, role) = (Operator::at(&url).await, format!("app_{}", fastrand::u64(..)));
    operator.run(include_str!("../../../resilience-runtime/sql/postgres-records.sql")).await;
    operator.run(&format!("CREATE ROLE {role} LOGIN; GRANT ALL ON ALL TABLES IN SCHEMA public TO {role}")).await;
    let limited = PostgresStore::connect(&url.replace("postgres@", &format!("{role}@"))).await.unwrap();
    claim_and_finish(&limited, 0..200).await;
    assert_eq!(operator.number(HAS_FUNCTION).await, 0);

    let owner = PostgresStore::connect(&url).await.unwrap();
    assert_eq!(operator.number(HAS_FUNCTION).await, 1);
    assert_eq!(operator.number("SELECT version FROM resilience_schema").await, 1);
    conformance::check_shared(limited, owner.clone()).await.unwrap();

    operator.run("DROP FUNCTION resilience_swap_batch").await;
    claim_and_finish(&owner, 200..400).await;
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn a_batch_function_of_a_role_with_no_right_to_the_table_is_not_called() {
    let url = fresh_postgres().await;
    let (mut operator, role) = (Operator::at(&url).await, format!("other_{}", fastrand::u64(..)));
    operator.run(include_str!("../../../resilience-runtime/sql/postgres-records.sql")).await;
    operator.run(&format!("CREATE ROLE {role}; GRANT CREATE ON SCHEMA public TO {role}; SET ROLE {role}")).await;
    let writes_nothing = "CREATE FUNCTION
        resilience_swap_batch(bytea[], bytea[], bytea[], bytea[], boolean[], bigint[], bigint)
        RETURNS TABLE (id bytea, version bytea, value bytea, written_at bigint, read_at bigint)
        LANGUAGE sql AS $$ SELECT *, ''::bytea, 0::bigint, 0::bigint FROM unnest($1, $3) $$; RESET ROLE";
    operator.run(writes_nothing).await;
    claim_and_finish(&store_of_one(&url).await, 0..50).await;
    assert_eq!(operator.number("SELECT count(*) FROM resilience_records").await, 50);
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn a_plan_from_when_the_table_was_empty_reads_only_the_batchs_rows() {
    let mut operator = Operator::at(&fresh_postgres().await).await;
    let replace = "SELECT count(*) FROM resilience_swap_batch(
        ARRAY[int4send(1), int4send(2)], '{a, a}', '{b, b}', '{c, c}', '{f, f}', '{9, 9}', 1)";
    let fill =
        "INSERT INTO resilience_records SELECT int4send(n), 'a', '', false, 0, 1e15 FROM generate_series(1, 2000) n";
    for sql in [PostgresStore::SCHEMA, "VACUUM ANALYZE", replace, fill, "BEGIN"] {
        operator.run(sql).await;
    }
    assert_eq!(operator.number(replace).await, 2);
    let read = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relname = 'resilience_records'";
    assert!(operator.number(read).await < 10);
}

/// The second write is sent from its caller's thread, on the connection that the first has just used.
#[test]
#[ignore = "needs scripts/with-servers"]
fn a_write_that_was_sent_finishes_after_its_callers_runtime_has_ended() {
    let [ending, lasting] =
        [(); 2].map(|()| tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap());
    let url = lasting.block_on(fresh_postgres());
    let (store, mut operator) = (lasting.block_on(Postgres::open(&url)).unwrap(), lasting.block_on(Operator::at(&url)));
    lasting.block_on(operator.add_gate());
    let mut sent = pin!(put(&store, 1000, HOUR));
    ending.block_on(async {
        put(&store, 1, HOUR).await.unwrap();
        assert_waits(&mut sent).await;
    });
    drop(ending);
    lasting.block_on(async {
        operator.let_pass(1000).await;
        assert_eq!(swap(&store, 1000, None).await.unwrap(), None);
    });
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn writes_go_on_after_a_hook_of_the_pool_has_panicked() {
    static PANICS: AtomicBool = AtomicBool::new(false);
    let options = PgPoolOptions::new().max_connections(1).after_connect(|_, _| {
        assert!(!PANICS.swap(false, Relaxed), "the hook fails");
        Box::pin(async { Ok(()) })
    });
    let store = Postgres::on_pool(&options.connect(&fresh_postgres().await).await.unwrap()).await.unwrap();
    PANICS.store(true, Relaxed);
    let mut keys = 0..;
    eventually("a write succeeds", async || put(&store, keys.next().unwrap(), HOUR).await.is_ok()).await;
    assert!(!PANICS.load(Relaxed));
}
