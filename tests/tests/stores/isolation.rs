//! `PostgresStore` on a database whose default is above `READ COMMITTED`.

use futures_util::future::join_all;
use resilience::store::{KeyStore, PostgresStore, Swap, Version, Write};
use resilience_tests::servers::{fresh_postgres, set_default};
use sqlx::Postgres;

use crate::support::{Backend, HOUR, id};

/// Stores that have made the tables at the same time.
async fn stores_at(level: &str) -> Vec<PostgresStore> {
    let url = fresh_postgres().await;
    set_default(&url, &format!("default_transaction_isolation = '{level}'")).await;
    join_all((0..4).map(async |_| PostgresStore::connect(&url).await.unwrap())).await
}

/// All the stores write at once. Gives the version of the one that won.
async fn race(stores: &[PostgresStore], number: u32, expected: Option<Version>) -> Version {
    let swaps = stores.iter().map(async |store| {
        let write = Write { version: Version::fresh(), value: b"", keep: HOUR, listed: true };
        let swap = store.swap(id(number), expected, write).await.unwrap();
        matches!(swap, Swap::Written { .. }).then_some(write.version)
    });
    let winners: Vec<_> = join_all(swaps).await.into_iter().flatten().collect();
    assert_eq!(winners.len(), 1);
    winners[0]
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn duplicates_and_purges_from_several_stores_never_fail() {
    for level in ["repeatable read", "serializable"] {
        let stores = stores_at(level).await;
        for number in 0..50 {
            let claim = race(&stores, number, None).await;
            race(&stores, number, Some(claim)).await;
        }
        let expired =
            "INSERT INTO resilience_records SELECT int4send(n), '', '', false, 0, n FROM generate_series(1, 9000) n";
        Postgres::execute(stores[0].pool(), expired).await;
        join_all(stores.iter().map(Postgres::purge_now)).await;
        assert_eq!(stores[0].list(None, 100).await.unwrap().len(), 50);
    }
}
