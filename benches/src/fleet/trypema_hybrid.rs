//! The fastest form that trypema's docs give for Redis: the hybrid provider, with `try_inc` before `inc`.
//!
//! It promises less: a process admits by the count that it last read, and tells Redis afterwards.

use std::sync::Arc;

use redis::aio::ConnectionManager;
use trypema::hybrid::HybridRateLimiterProvider;
use trypema::redis::RedisKey;
use trypema::{RateLimit, RateLimitDecision, RateLimiterBuilder, WindowSize};

use super::RATE;
use crate::load::{Caller, Fault, Job, body};

#[derive(Clone)]
pub(super) struct Hybrid {
    provider: Arc<HybridRateLimiterProvider>,
    rate: RateLimit,
    keys: Arc<[RedisKey]>,
}

impl Hybrid {
    pub(super) fn new(redis: ConnectionManager, prefix: &str, is_per: bool) -> anyhow::Result<Self> {
        let builder = HybridRateLimiterProvider::builder(redis).prefix(prefix.try_into()?);
        let keys = super::tenants(is_per).map(|tenant| RedisKey::try_from(tenant.to_string()));
        Ok(Self {
            provider: builder.window_size(WindowSize::seconds(1)?).build()?,
            rate: RateLimit::per_second(RATE.into())?,
            keys: keys.collect::<Result<_, _>>()?,
        })
    }
}

impl Caller for Hybrid {
    async fn call(&mut self, job: Job) -> Result<u64, Fault> {
        let (limiter, key) = (self.provider.absolute(), super::key_for(job, &self.keys));
        let decision = match limiter.try_inc(key.as_key_ref(), 1).transpose() {
            Some(decision) => decision,
            None => limiter.inc(key, &self.rate, 1).await,
        };
        if matches!(decision, Ok(RateLimitDecision::Allowed)) { body(job).await } else { Err(Fault::Peer) }
    }
}
