//! A record that the database finds corrupt fails no other write of its batch.

use resilience::store::{KeyStore, SqliteStore};
use resilience_tests::servers::fresh_postgres;
use sqlx::Sqlite;

use crate::batches::{Operator, claim_and_finish, store_of_one, swap, write};
use crate::support::{Backend, id, refusal};

async fn assert_fails_alone(store: &impl KeyStore, message: &str) {
    let ((), corrupt, ()) =
        tokio::join!(claim_and_finish(store, 0..20), swap(store, 20, None), claim_and_finish(store, 21..40));
    refusal(corrupt, &[message]);
}

#[tokio::test]
async fn on_sqlite() {
    let place = Sqlite::place().await;
    let store = SqliteStore::open(&place.address).await.unwrap();
    store.swap(id(20), None, write(&vec![7; 20_000])).await.unwrap();
    let copy = format!("{}-copy", place.address);
    Sqlite::execute(store.pool(), &format!("VACUUM INTO '{copy}'")).await;

    // Each page of a large value begins with the number of the next.
    let mut file = std::fs::read(&copy).unwrap();
    file.chunks_mut(4096).find(|page| page[4..].iter().all(|byte| *byte == 7)).unwrap()[..4].fill(0xff);
    std::fs::write(&copy, file).unwrap();
    assert_fails_alone(&SqliteStore::open(copy).await.unwrap(), "malformed").await;
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn on_postgres() {
    let url = fresh_postgres().await;
    let store = store_of_one(&url).await;
    let corrupt = "CREATE FUNCTION corrupt() RETURNS trigger LANGUAGE plpgsql
        AS $$ BEGIN RAISE data_corrupted USING MESSAGE = 'invalid page'; END $$;
        CREATE TRIGGER corrupt BEFORE INSERT ON resilience_records
        FOR EACH ROW WHEN (get_byte(NEW.id, 3) = 20) EXECUTE FUNCTION corrupt()";
    Operator::at(&url).await.run(corrupt).await;
    assert_fails_alone(&store, "invalid page").await;
}
