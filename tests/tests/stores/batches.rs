//! What the tests of group commit share.

use futures_util::future::{join_all, poll_immediate};
use resilience::store::{KeyStore, PostgresStore, StoreError, Swap, Version, Write};
use sqlx::postgres::PgPoolOptions;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, query_scalar};

use crate::support::{HOUR, eventually, id};

pub(crate) fn write(value: &[u8]) -> Write<'_> {
    Write { version: Version::fresh(), value, keep: HOUR, listed: true }
}

/// The version that it wrote, if it did.
pub(crate) async fn swap(
    store: &impl KeyStore,
    number: u32,
    expected: Option<Version>,
) -> Result<Option<Version>, StoreError> {
    let write = write(b"value");
    Ok(matches!(store.swap(id(number), expected, write).await?, Swap::Written { .. }).then_some(write.version))
}

/// Writes each of these new keys, and then writes over it.
pub(crate) async fn claim_and_finish(store: &impl KeyStore, numbers: impl IntoIterator<Item = u32>) {
    join_all(numbers.into_iter().map(async |number| {
        let claim = swap(store, number, None).await.unwrap().unwrap();
        swap(store, number, Some(claim)).await.unwrap().unwrap();
    }))
    .await;
}

/// It has one connection, so the writes that come while that is busy form one batch.
pub(crate) async fn store_of_one(url: &str) -> PostgresStore {
    PostgresStore::from_pool(PgPoolOptions::new().max_connections(1).connect(url).await.unwrap()).await.unwrap()
}

/// A connection of its own.
pub(crate) struct Operator(pub(crate) PgConnection);

impl Operator {
    pub(crate) async fn at(url: &str) -> Self {
        Self(PgConnection::connect(url).await.unwrap())
    }

    pub(crate) async fn run(&mut self, sql: &str) {
        self.0.execute(AssertSqlSafe(sql)).await.unwrap();
    }

    pub(crate) async fn number(&mut self, sql: &'static str) -> i64 {
        query_scalar(sql).fetch_one(&mut self.0).await.unwrap()
    }

    /// Makes each insert of a key from 1,000 to 1,999 stay in the server until that key's [`let_pass`](Self::let_pass).
    pub(crate) async fn add_gate(&mut self) {
        let gate = "CREATE TABLE passes (key int);
            CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql AS $$
            DECLARE number int := get_byte(NEW.id, 2) * 256 + get_byte(NEW.id, 3);
            BEGIN
                WHILE number / 1000 = 1 AND number NOT IN (TABLE passes) LOOP PERFORM pg_sleep(0.01); END LOOP;
                RETURN NEW;
            END $$;
            CREATE TRIGGER gate BEFORE INSERT ON resilience_records FOR EACH ROW EXECUTE FUNCTION gate()";
        self.run(gate).await;
    }

    pub(crate) async fn let_pass(&mut self, number: u32) {
        self.run(&format!("INSERT INTO passes VALUES ({number})")).await;
    }

    /// Until a statement that has `part` in it is at the gate.
    pub(crate) async fn see_at_gate(&mut self, part: &str) {
        let waiting = "SELECT EXISTS (SELECT FROM pg_stat_activity
            WHERE datname = current_database() AND wait_event = 'PgSleep' AND strpos(query, $1) > 0)";
        let is_there = async || query_scalar(waiting).bind(part).fetch_one(&mut self.0).await.unwrap();
        eventually("a write is at the gate", is_there).await;
    }
}

/// Polls once, which puts a write in the store's queue.
pub(crate) async fn assert_waits(call: impl Future) {
    assert!(poll_immediate(tokio::task::coop::unconstrained(call)).await.is_none());
}
