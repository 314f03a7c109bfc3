//! What one driver wrote, another reads. The manual's recipe runs here too.

use futures_util::FutureExt;
use futures_util::future::join_all;
use resilience::outbox::Message;

use crate::app::{self, DRIVERS, USUAL};
use crate::database::{Database, SERVER};
use crate::libraries::Then;

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn each_driver_reads_the_records_and_messages_of_each_other() {
    let _server = SERVER.read().await;
    let db = Database::new("sqlx").await;
    let apps = join_all(DRIVERS.map(|driver| app::open(driver, &db.url, 2))).await;
    for (writer, writer_name) in apps.iter().zip(DRIVERS) {
        for (reader, reader_name) in apps.iter().zip(DRIVERS) {
            let (key, step) = (format!("{writer_name} to {reader_name}"), format!("{writer_name} step {reader_name}"));
            let value = writer.debit(&key, USUAL).await.unwrap();
            assert_eq!(reader.debit(&key, USUAL).await.unwrap(), value, "{key}");
            writer.debit_in_step(&step, true).await.unwrap_err();
            db.assert_once(&step, reader.debit_in_step(&step, false).await.unwrap()).await;

            let message = || Message::new("own", [0, 255]).stream("é").header("type", "é");
            writer.send(message(), Then::Fail).await.unwrap_err();
            writer.send(message(), Then::Commit).await.unwrap();
            let deliveries = reader.drain().await.unwrap();
            let on = |topic: &str| deliveries.iter().find(|it| it.topic == topic).unwrap();
            assert_eq!((deliveries.len(), on(&key).header("value")), (3, Some(&*value.to_string())), "{key}");
            let own = on("own");
            assert_eq!(
                (&own.payload[..], own.stream.as_deref(), own.header("type")),
                (&[0, 255][..], Some("é"), Some("é"))
            );
        }
    }
}

include!(concat!(env!("OUT_DIR"), "/wallet.rs"));

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn the_wallet_recipe_debits_once_on_every_driver() {
    let _server = SERVER.read().await;
    let db = Database::new("sqlx").await;
    let page = include_str!("../../../../docs/recipes/wallet.md");
    db.run(page.split_once("```sql").unwrap().1.split_once("```").unwrap().0).await;
    // `boxed` also proves that each is `Send`.
    let programs = |key, cents| {
        let url = &db.url;
        [
            on_tokio_postgres::run(url, key, cents).boxed(),
            on_diesel_async::run(url, key, cents).boxed(),
            on_sea_orm::run(url, key, cents).boxed(),
            on_sqlx::run(url, key, cents).boxed(),
        ]
    };
    for ((first, duplicate), left) in programs("a", 100).into_iter().zip(programs("a", 100)).zip([900, 800, 700, 600]) {
        assert_eq!((first.await.unwrap(), duplicate.await.unwrap()), (left, left));
    }
    for overdraft in programs("e", 601) {
        assert!(format!("{:?}", overdraft.await.unwrap_err()).contains("violates check constraint"));
    }
    assert_eq!(db.written("debited").await.1, 4);
}
