//! The cheapest limit that asks Redis for each call: a counter for each second, on one multiplexed connection.

use std::sync::{Arc, LazyLock};

use redis::Script;
use redis::aio::ConnectionManager;

use super::RATE;
use crate::load::{Caller, Fault, Job, body};

static COUNT: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local count = redis.call('INCR', KEYS[1])
        if count == 1 then redis.call('EXPIRE', KEYS[1], 1) end
        return count <= tonumber(ARGV[1])",
    )
});

#[derive(Clone)]
pub(super) struct PerCall {
    redis: ConnectionManager,
    keys: Arc<[String]>,
}

impl PerCall {
    pub(super) fn new(redis: ConnectionManager, prefix: &str, is_per: bool) -> Self {
        Self { redis, keys: super::tenants(is_per).map(|tenant| format!("{prefix}:script:{tenant}")).collect() }
    }
}

impl Caller for PerCall {
    async fn call(&mut self, job: Job) -> Result<u64, Fault> {
        match COUNT.key(super::key_for(job, &self.keys)).arg(RATE).invoke_async(&mut self.redis).await {
            Ok(true) => body(job).await,
            _ => Err(Fault::Peer),
        }
    }
}
