//! Each driver's errors have the same classes, also inside `anyhow`.

use std::cell::Cell;

use resilience::outbox::Message;
use resilience::{Class, Classify, Registry, retry};

use crate::app::App;
use crate::database::on_each_driver;
use crate::libraries::{AppPool, DieselDeadpool, Then};

fn class_of(result: anyhow::Result<()>) -> Class {
    (*result.unwrap_err()).classify()
}

const DUPLICATE: &str = "INSERT INTO ids VALUES (1), (1)";
const CONFLICT: &str = "DO 'BEGIN RAISE serialization_failure; END'";

#[retry(attempts = 3)]
async fn retried(app: &dyn App, sql: &str, attempts: &Cell<u32>) -> anyhow::Result<()> {
    attempts.update(|attempts| attempts + 1);
    app.run(sql).await
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn a_unique_violation_is_permanent_and_a_lost_connection_is_not() {
    on_each_driver(async |db| {
        let app = db.app(1).await;
        db.run("CREATE TABLE ids (id int PRIMARY KEY)").await;
        for (sql, class) in [
            (DUPLICATE, Class::PERMANENT),
            ("SELEC", Class::PERMANENT),
            (CONFLICT, Class::CONFLICT),
            ("DO 'BEGIN RAISE deadlock_detected; END'", Class::CONFLICT),
            ("DO 'BEGIN RAISE query_canceled; END'", Class::TRANSIENT),
        ] {
            assert_eq!(class_of(app.run(sql).await), class, "{sql}");
        }
        assert_eq!(class_of(app.send(Message::new("", ""), Then::Commit).await), Class::PERMANENT);
        for (sql, expected) in [(DUPLICATE, 1), (CONFLICT, 3)] {
            let (registry, attempts) = (Registry::builder().allow_missing_stores().build().unwrap(), Cell::new(0));
            registry.scope(retried(&*app, sql, &attempts)).await.unwrap_err();
            assert_eq!(attempts.get(), expected, "{sql}");
        }
        let ended = app.run("SELECT pg_terminate_backend(pg_backend_pid()), pg_sleep(5)").await;
        assert_eq!(class_of(ended), Class::TRANSIENT);
    })
    .await;
}

#[tokio::test]
async fn a_connection_that_cannot_be_opened_is_transient() {
    // A server of this test's, which hangs up.
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("postgres://postgres@{}/none", listener.local_addr().unwrap());
    tokio::spawn(async move { while listener.accept().await.is_ok() {} });
    assert_eq!(class_of(deadpool_postgres::Pool::open(&url, 1).await.run("").await), Class::TRANSIENT);
    assert_eq!(class_of(DieselDeadpool::open(&url, 1).await.run("").await), Class::TRANSIENT);
}
