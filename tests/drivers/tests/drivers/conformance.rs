//! The public conformance suites: on each driver, and on a driver from outside the library that has a fault.

use std::ops::{Deref, DerefMut};
use std::pin::Pin;

use resilience::driver::conformance::{self, Rule};
use resilience::driver::{
    Connection, Database, Driver, Param, Pool, PoolOf, PoolStatus, Reply, Rows, SqlError, TokioPostgres,
};

use crate::database::{self, SERVER, on_each_driver};
use crate::libraries::AppPool;

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn each_driver_and_its_store_conform() {
    on_each_driver(async |db| {
        let (app, other) = (db.app(4).await, db.app(1).await);
        app.check_driver(&db.url).await.unwrap();
        resilience::store::conformance::check_shared(app.store(), other.store()).await.unwrap();
        app.store().purge().await.unwrap();
        db.assert_no_transaction().await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn a_driver_from_outside_conforms_unless_it_has_a_fault() {
    let _server = SERVER.read().await;
    let url = database::Database::new("tokio-postgres").await.url;
    for fault in [None, Some(Rule::Settings), Some(Rule::Transactions), Some(Rule::Closing)] {
        let open = async || OwnPool(deadpool_postgres::Pool::open(&url, 1).await, fault);
        let checked = conformance::check(open().await, open().await).await;
        assert_eq!(checked.as_ref().err().map(conformance::Violation::rule), fault, "{checked:?}");
    }
}

/// It breaks the rule that it holds. It does not pipeline.
#[derive(Clone)]
struct OwnPool(deadpool_postgres::Pool, Option<Rule>);
struct OwnConnection(<TokioPostgres as Driver>::Connection, Option<Rule>);

impl Driver for OwnPool {
    const DATABASE: Database = Database::Postgres;
    type Pool = Self;
    type Connection = OwnConnection;
    type Transaction<'a> = &'a mut OwnConnection;
    type Error = Box<dyn std::error::Error + Send + Sync>;

    fn acquire(pool: &Self) -> Reply<'static, OwnConnection> {
        let (connection, fault) = (TokioPostgres::acquire(&pool.0), pool.1);
        Box::pin(async move { Ok(OwnConnection(connection.await?, fault)) })
    }

    fn execute<'a, 't: 'a>(tx: Self::Transaction<'t>, sql: &'static str, params: &'a [Param<'a>]) -> Reply<'a, u64> {
        Connection::execute(tx, sql, params)
    }

    fn error(error: SqlError) -> Self::Error {
        error.into_cause()
    }
}

impl PoolOf<Self> for OwnPool {
    fn handle(&self) -> Self {
        self.clone()
    }
}

impl Pool for OwnPool {
    fn status(&self) -> PoolStatus {
        Pool::status(&self.0)
    }

    fn acquire(&self) -> Reply<'static, Box<dyn Connection>> {
        let connection = <Self as Driver>::acquire(self);
        Box::pin(async move { Ok(Box::new(connection.await?) as Box<dyn Connection>) })
    }

    fn closed(&self) -> Pin<Box<dyn Future<Output = ()> + Send>> {
        self.0.closed()
    }
}

impl Connection for OwnConnection {
    fn query<'a>(&'a mut self, sql: &'static str, params: &'a [Param<'a>]) -> Reply<'a, Rows> {
        Connection::query(&mut self.0, sql, params)
    }

    fn execute<'a>(&'a mut self, sql: &'static str, params: &'a [Param<'a>]) -> Reply<'a, u64> {
        Connection::execute(&mut self.0, sql, params)
    }

    fn script<'a>(&'a mut self, sql: &'a str) -> Reply<'a, ()> {
        self.0.script(sql)
    }

    fn query_once<'a>(&'a mut self, settings: &'static str, sql: &'a str) -> Reply<'a, Rows> {
        self.0.query_once(if self.1 == Some(Rule::Settings) { "" } else { settings }, sql)
    }

    fn begin(&mut self) -> Reply<'_, ()> {
        self.script("BEGIN")
    }

    fn commit(&mut self) -> Reply<'_, ()> {
        self.script("COMMIT")
    }

    fn roll_back(&mut self) -> Reply<'_, ()> {
        self.script(if self.1 == Some(Rule::Transactions) { "COMMIT" } else { "ROLLBACK" })
    }

    fn close(self: Box<Self>) -> Reply<'static, ()> {
        if self.1 == Some(Rule::Closing) {
            return Box::pin(async { Ok(()) });
        }
        Box::new(self.0).close()
    }
}

impl Deref for OwnConnection {
    type Target = <TokioPostgres as Driver>::Connection;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for OwnConnection {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}
