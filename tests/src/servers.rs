//! Empty databases on the servers that `scripts/with-servers` starts.
//!
//! A test that calls these is marked `#[ignore = "needs scripts/with-servers"]`.

use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection};

fn server(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set: run this under scripts/with-servers"))
}

/// The URL of a new, empty PostgreSQL database.
pub async fn fresh_postgres() -> String {
    let url = server("RESILIENCE_TEST_POSTGRES");
    let name = format!("test_{}", uuid::Uuid::new_v4().simple());
    let mut admin = PgConnection::connect(&url).await.unwrap();
    admin.execute(AssertSqlSafe(format!("CREATE DATABASE {name}"))).await.unwrap();
    format!("{}/{name}", url.rsplit_once('/').unwrap().0)
}

/// The same database through `PgBouncer`, which has two server connections for it, in transaction mode.
pub fn through_pgbouncer(url: &str) -> String {
    let pooler = std::env::var("RESILIENCE_TEST_PGBOUNCER").unwrap_or_default();
    assert!(!pooler.is_empty(), "no PgBouncer: run scripts/install-pgbouncer, and this under scripts/with-servers");
    format!("{pooler}/{}", url.rsplit_once('/').unwrap().1)
}

/// Makes the setting the default of `url`'s database, for the connections that are opened from now on.
pub async fn set_default(url: &str, setting: &str) {
    let mut admin = PgConnection::connect(&server("RESILIENCE_TEST_POSTGRES")).await.unwrap();
    let database = url.rsplit_once('/').unwrap().1;
    admin.execute(AssertSqlSafe(format!("ALTER DATABASE {database} SET {setting}"))).await.unwrap();
}

/// The URL of a Redis database that no other test uses.
pub async fn fresh_redis() -> String {
    let url = server("RESILIENCE_TEST_REDIS");
    let mut admin = redis::Client::open(url.as_str()).unwrap().get_multiplexed_async_connection().await.unwrap();
    admin.set_response_timeout(crate::secs(30));
    let number: u32 = redis::cmd("INCR").arg("databases").query_async(&mut admin).await.unwrap();
    format!("{url}/{number}")
}

/// The URL of one node of the Redis Cluster. All tests share it, so each uses keys of its own and harms no node.
pub fn redis_cluster() -> String {
    server("RESILIENCE_TEST_REDIS_CLUSTER")
}
