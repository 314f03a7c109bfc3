//! Redis servers and clusters of a test's own, on loopback, which it may kill, stall and restart.
//!
//! Their processes end when they are dropped. A test that uses them is marked
//! `#[ignore = "needs scripts/with-servers"]`.

mod cluster;
mod server;

use tokio::time::{sleep, timeout};

pub use self::cluster::RedisCluster;
pub use self::server::RedisServer;
use crate::{ms, secs};

/// `redis-server`, or what `RESILIENCE_TEST_REDIS_SERVER` names, such as `valkey-server`.
pub fn program() -> String {
    let chosen = std::env::var("RESILIENCE_TEST_REDIS_SERVER").ok().filter(|program| !program.is_empty());
    chosen.unwrap_or_else(|| "redis-server".to_owned())
}

async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !holds().await {
            sleep(ms(20)).await;
        }
    };
    timeout(secs(60), wait).await.unwrap_or_else(|_| panic!("never happened: {what}"));
}
