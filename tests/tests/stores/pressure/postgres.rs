//! A PostgreSQL that is far away, or has lost its synchronous standby.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::Command;

use resilience::idempotent;
use resilience::store::PostgresStore;
use resilience_tests::servers::fresh_postgres;
use resilience_tests::{assert_recovers, ms, secs};
use sqlx::PgPool;
use sqlx::postgres::PgPoolOptions;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

use crate::batches::{Operator, store_of_one};
use crate::pressure::traffic::{Call, Traffic};
use crate::support::{HOUR, put, refusal};

/// The URL of a proxy that holds each reply for 80 ms.
async fn far_away(url: &str) -> String {
    let (start, rest) = url.split_once("127.0.0.1:").unwrap();
    let (port, database) = rest.split_once('/').unwrap();
    let (listener, port): (_, u16) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), port.parse().unwrap());
    let url = format!("{start}{}/{database}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(relay_slowly(client, port));
        }
    });
    url
}

async fn relay_slowly(mut client: TcpStream, port: u16) -> std::io::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) = (client.split(), server.split());
    let replies = async {
        let mut buffer = vec![0; 1 << 20];
        while from_server.peek(&mut buffer).await? > 0 {
            sleep(ms(80)).await;
            let length = from_server.read(&mut buffer).await?;
            to_client.write_all(&buffer[..length]).await?;
        }
        Ok(())
    };
    tokio::select! {
        ended = copy(&mut from_client, &mut to_server) => ended.map(drop),
        ended = replies => ended,
    }
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn a_cold_pool_of_one_that_is_far_away_serves_a_whole_burst() {
    let traffic = Traffic::on(store_of_one(&far_away(&fresh_postgres().await).await).await);
    traffic.burst(500);
    assert_eq!(traffic.ended().await.into_iter().filter(Call::succeeded).count(), 500);
}

/// A server whose settings a test may change. It listens on a socket file.
struct OwnServer(TempDir);

impl OwnServer {
    fn start() -> Self {
        let server = Self(tempfile::tempdir().unwrap());
        std::fs::set_permissions(&server.0, PermissionsExt::from_mode(0o777)).unwrap();
        assert!(server.run("initdb", &["-U", "postgres", "-A", "trust", "--no-locale", "--no-sync"]));
        let options = format!("-c listen_addresses= -k {}", server.0.path().display());
        assert!(server.run("pg_ctl", &["-l", "log", "-o", &options, "-w", "start"]));
        server
    }

    fn url(&self) -> String {
        format!("postgres://postgres@localhost:5432/postgres?host={}", self.0.path().display())
    }

    /// PostgreSQL refuses to run as root.
    fn run(&self, program: &str, arguments: &[&str]) -> bool {
        let program = format!("{}/{program}", std::env::var("SERVERS_PG_BIN").unwrap());
        let is_root = self.0.path().metadata().unwrap().uid() == 0;
        let words =
            [&["runuser", "-u", "postgres", "--"][..if is_root { 4 } else { 0 }], &[&program, "-D", "data"]].concat();
        let output = Command::new(words[0]).args(&words[1..]).args(arguments).current_dir(&self.0).output();
        output.is_ok_and(|output| output.status.success())
    }
}

impl Drop for OwnServer {
    fn drop(&mut self) {
        self.run("pg_ctl", &["-m", "immediate", "-w", "stop"]);
    }
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn a_lost_synchronous_standby_costs_no_more_backends_than_the_stores_own() {
    let server = OwnServer::start();
    let (store, mut operator) =
        (PostgresStore::connect(&server.url()).await.unwrap(), Operator::at(&server.url()).await);
    operator.run("ALTER SYSTEM SET synchronous_standby_names = 'gone'").await;
    operator.run("SELECT pg_reload_conf()").await;
    sleep(ms(200)).await;

    let traffic = Traffic::on(store.clone());
    traffic.steady(10, secs(12)).await;
    let others =
        "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()";
    let waiting = operator.number("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'").await;
    let backends = operator.number(others).await;
    assert!((1..=4).contains(&waiting) && backends <= 10, "{waiting} of {backends} backends wait");
    let answer = put(&store, 0, HOUR).await;
    assert!(!answer.as_ref().unwrap_err().may_have_written());
    refusal(answer, &["synchronous standby"]);

    operator.run("ALTER SYSTEM RESET synchronous_standby_names").await;
    operator.run("SELECT pg_reload_conf()").await;
    assert_recovers(async |number| put(&store, number, HOUR).await.is_ok()).await;
}

#[idempotent(name = "without a standby", key = key, scope = (), transaction(_tx = pool))]
async fn transact(pool: &PgPool, key: u32) -> anyhow::Result<()> {
    Ok(())
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn a_lost_synchronous_standby_costs_transactions_no_more_backends_than_their_pool_has() {
    let (server, _registry) = (OwnServer::start(), resilience_tests::isolated());
    let pool = PgPoolOptions::new().max_connections(1).connect(&server.url()).await.unwrap();
    PostgresStore::from_pool(sqlx::Pool::connect(&server.url()).await.unwrap()).await.unwrap();
    let mut operator = Operator::at(&server.url()).await;
    operator.run("ALTER SYSTEM SET synchronous_standby_names = 'gone'").await;
    operator.run("SELECT pg_reload_conf()").await;

    let is_refused = async |key| {
        let answer = timeout(secs(1), Box::pin(transact(&pool, key))).await;
        matches!(answer, Ok(Err(error)) if format!("{error:#}").contains("synchronous standby"))
    };
    let refusals = async {
        let (mut key, mut refusals) = (1000, 0);
        while refusals < 5 {
            (key, refusals) = (key + 1, refusals + u32::from(is_refused(key).await));
        }
    };
    timeout(secs(30), refusals).await.unwrap();
    assert_eq!(operator.number("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'").await, 1);

    operator.run("ALTER SYSTEM RESET synchronous_standby_names").await;
    operator.run("SELECT pg_reload_conf()").await;
    assert_recovers(async |number| Box::pin(transact(&pool, number)).await.is_ok()).await;
}
