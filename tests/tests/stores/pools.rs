//! What a SQL store does to the pool that it lends, and what it does when it can open no connection.

use futures_util::future::{join_all, try_join_all};
use resilience::store::{PostgresStore, SqliteStore};
use resilience_tests::servers::fresh_postgres;
use resilience_tests::{ms, secs};
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions};
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, Sqlite};
use tokio::net::TcpSocket;
use tokio::time::{sleep, timeout};

use crate::batches::{Operator, assert_waits};
use crate::support::{Backend, HOUR, has, put, refusal};

#[tokio::test]
async fn closing_the_pool_closes_a_sqlite_file() {
    for held in [0, 10].repeat(5) {
        let place = Sqlite::place().await;
        let store = SqliteStore::open(&place.address).await.unwrap();
        let connections = join_all((0..held).map(async |_| store.pool().acquire().await.unwrap())).await;
        put(&store, 1, HOUR).await.unwrap();
        assert!(has(&store, 1).await);
        drop(connections);
        // Connections that close at the same time can each leave the log to the other.
        while store.pool().num_idle() < store.pool().size() as usize {
            sleep(ms(1)).await;
        }
        store.pool().close().await;
        assert!(!std::fs::exists(format!("{}-wal", place.address)).unwrap());
        let copy = format!("{}-copy", place.address);
        std::fs::copy(&place.address, &copy).unwrap();
        assert!(has(&SqliteStore::open(copy).await.unwrap(), 1).await);
    }
}

#[tokio::test]
async fn sqlite_leaves_the_pools_busy_timeout_as_it_was() {
    let place = Sqlite::place().await;
    let options = SqliteConnectOptions::new().filename(&place.address).journal_mode(SqliteJournalMode::Wal);
    let pool = SqlitePoolOptions::new().max_connections(1).connect_lazy_with(options.busy_timeout(ms(1234)));
    let store = SqliteStore::from_pool(pool).await.unwrap();
    for number in 0..10 {
        put(&store, number, HOUR).await.unwrap();
    }
    assert_eq!(Sqlite::number(store.pool(), "PRAGMA busy_timeout").await.unwrap(), 1234);
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn postgres_shares_the_pool_of_a_role_that_is_at_its_connection_limit() {
    let admin: PgConnectOptions = fresh_postgres().await.parse().unwrap();
    let role = format!("limited_{}", fastrand::u64(..));
    let create = format!("CREATE ROLE {role} LOGIN CONNECTION LIMIT 2; GRANT ALL ON SCHEMA public TO {role}");
    PgConnection::connect_with(&admin).await.unwrap().execute(AssertSqlSafe(create)).await.unwrap();
    let pool = PgPoolOptions::new().max_connections(2).connect_lazy_with(admin.username(&role));
    drop((pool.acquire().await.unwrap(), pool.acquire().await.unwrap()));
    let store = PostgresStore::from_pool(pool).await.unwrap();
    let writes = async {
        for number in 0..50 {
            put(&store, number, HOUR).await.unwrap();
        }
    };
    timeout(secs(15), writes).await.expect("only the first write waits for a connection of the store's own");
    assert!(has(&store, 1).await);
    store.purge().await.unwrap();
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn postgres_says_why_it_cannot_connect_and_that_it_wrote_nothing() {
    let address: PgConnectOptions = fresh_postgres().await.parse().unwrap();
    let pool = PgPoolOptions::new().connect_lazy_with(address.clone());
    let store = PostgresStore::from_pool(pool.clone()).await.unwrap();
    // The port is ours, and nothing listens on it.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let _held = join_all((0..10).map(async |_| pool.acquire().await.unwrap())).await;
    pool.set_connect_options(address.host("127.0.0.1").port(socket.local_addr().unwrap().port()));
    let answer = timeout(secs(5), put(&store, 1, HOUR)).await.unwrap();
    assert!(!answer.as_ref().unwrap_err().may_have_written());
    refusal(answer, &["cannot connect to PostgreSQL", "refused"]);
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn postgres_goes_on_with_the_connection_that_it_has_when_the_server_allows_no_other() {
    let url = fresh_postgres().await;
    let (mut operator, role) = (Operator::at(&url).await, format!("full_{}", fastrand::u64(..)));
    operator.run(&format!("CREATE ROLE {role} LOGIN; GRANT ALL ON SCHEMA public TO {role}")).await;
    let store = PostgresStore::connect(&url.replace("postgres@", &format!("{role}@"))).await.unwrap();
    // The store has a connection or two, and can open no more.
    operator.run(&format!("ALTER ROLE {role} CONNECTION LIMIT 0")).await;
    operator.add_gate().await;
    operator.run("GRANT ALL ON passes TO PUBLIC").await;
    let mut sent = Vec::new();
    for number in 1000..1004 {
        let mut write = Box::pin(put(&store, number, HOUR));
        assert_waits(&mut write).await;
        sleep(ms(20)).await;
        sent.push(write);
    }
    operator.run("INSERT INTO passes SELECT generate_series(1000, 1003)").await;
    try_join_all(sent).await.unwrap();

    // The writers that had a connection have ended by now, and one that asked for a new one must not stand in for them.
    sleep(ms(50)).await;
    put(&store, 1, HOUR).await.unwrap();
    assert!(join_all((0..10).map(|_| has(&store, 1))).await.into_iter().all(|found| found));
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn postgres_opens_for_a_role_with_one_connection() {
    let url = fresh_postgres().await;
    let (mut operator, role) = (Operator::at(&url).await, format!("one_{}", fastrand::u64(..)));
    operator.run(&format!("CREATE ROLE {role} LOGIN CONNECTION LIMIT 1; GRANT ALL ON SCHEMA public TO {role}")).await;
    let store = PostgresStore::connect(&url.replace("postgres@", &format!("{role}@"))).await.unwrap();
    put(&store, 1, HOUR).await.unwrap();
    assert!(has(&store, 1).await);
}
