//! Shared policies on Redis, far below their limits: beside their peers, and beside their local forms.

mod ours;
mod script;
mod throughput;
mod trypema_hybrid;

use std::time::Duration;

use anyhow::ensure;
use redis::aio::ConnectionManager;
use resilience::fleet::{MemoryFleet, RedisFleet};
use resilience::{Registry, RegistryBuilder, Uuid};
use tokio::runtime::Builder;

use self::script::PerCall;
use self::throughput::Callers;
use self::trypema_hybrid::Hybrid;
use crate::Run;
use crate::load::{Job, TENANTS};
use crate::report::Bound::AtLeast;

/// Calls a second, which no contender reaches. The attributes have the same.
const RATE: u32 = 1_000_000_000;
const ROUNDS: usize = 7;

/// Each with the least that our throughput should be over its own.
const TRYPEMA: (&str, f64) = ("trypema, hybrid", 1.0);
const SCRIPT: (&str, f64) = ("a script for each call", 10.0);

fn url() -> Option<String> {
    std::env::var("RESILIENCE_TEST_REDIS").ok()
}

/// With no server this part is skipped, but its functions still need a fleet.
pub(crate) fn join(builder: RegistryBuilder) -> anyhow::Result<RegistryBuilder> {
    let Some(url) = url() else { return Ok(builder.fleet(MemoryFleet::new())) };
    // A process that went on alone would ask Redis nothing, and so be measured wrongly.
    let fleet = RedisFleet::connect_lazy(&url)?.timeout(Duration::from_secs(3));
    Ok(builder.fleet(fleet.prefix(Uuid::new_v4())))
}

pub(crate) fn measure(run: &mut Run) -> anyhow::Result<()> {
    let Some(url) = url() else {
        run.targets.skip("fleet", "RESILIENCE_TEST_REDIS is not set; run under scripts/with-servers");
        return Ok(());
    };
    // Two workers even for one task, which never yields, so that trypema's own tasks run.
    let runtime = Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let redis = runtime.block_on(connect(&url))?;
    // A limiter's server would not sync each write, which would slow the script alone.
    let synced = runtime.block_on(set_sync(&redis, "no"))?;
    for tasks in [1, 64] {
        let on = Callers { runtime: &runtime, tasks, rounds: run.options.rounds_or(ROUNDS) };
        rate_limit(run, &on, &redis, false)?;
        rate_limit(run, &on, &redis, true)?;
        on.race("bulkhead", &[on.contender("shared", ours::bulkhead), on.contender("local", ours::local_bulkhead)]);
        on.race("breaker", &[on.contender("shared", ours::breaker), on.contender("local", ours::local_breaker)]);
    }
    runtime.block_on(set_sync(&redis, &synced))?;
    let status = Registry::current().snapshot().fleet.expect("the registry has a fleet");
    ensure!(status.losses == 0, "the fleet lost Redis: {:?}", status.last_error);
    Ok(())
}

async fn connect(url: &str) -> anyhow::Result<ConnectionManager> {
    let patient = redis::aio::ConnectionManagerConfig::new().set_response_timeout(Some(Duration::from_secs(10)));
    Ok(redis::Client::open(url)?.get_connection_manager_with_config(patient).await?)
}

fn rate_limit(run: &mut Run, on: &Callers<'_>, redis: &ConnectionManager, is_per: bool) -> anyhow::Result<()> {
    let what = if is_per { "rate limit with `per`" } else { "rate limit" };
    let mut contenders = if is_per {
        vec![on.contender("shared", ours::per_tenant), on.contender("local", ours::local_per_tenant)]
    } else {
        vec![on.contender("shared", ours::limit), on.contender("local", ours::local_limit)]
    };
    if !run.options.only_ours {
        let (prefix, _runtime) = (Uuid::new_v4().simple().to_string(), on.runtime.enter());
        contenders.push(on.contender(TRYPEMA.0, Hybrid::new(redis.clone(), &prefix, is_per)?));
        contenders.push(on.contender(SCRIPT.0, PerCall::new(redis.clone(), &prefix, is_per)));
    }
    let samples = on.race(what, &contenders);
    for (sample, (peer, least)) in samples[2..].iter().zip([TRYPEMA, SCRIPT]) {
        let what = format!("{}: throughput, ours / {peer}", on.title(what));
        run.targets.check_ratio(&what, &samples[0], sample, AtLeast(least));
    }
    Ok(())
}

/// The peers make their keys beforehand, one for each of these.
fn tenants(is_per: bool) -> std::ops::Range<u64> {
    0..if is_per { TENANTS } else { 1 }
}

fn key_for<K>(job: Job, keys: &[K]) -> &K {
    usize::try_from(job.tenant()).ok().and_then(|tenant| keys.get(tenant)).unwrap_or(&keys[0])
}

/// Gives the setting that was in force.
async fn set_sync(redis: &ConnectionManager, setting: &str) -> anyhow::Result<String> {
    let redis = &mut redis.clone();
    let (_, before): (String, String) = redis::cmd("CONFIG").arg("GET").arg("appendfsync").query_async(redis).await?;
    redis::cmd("CONFIG").arg("SET").arg("appendfsync").arg(setting).exec_async(redis).await?;
    Ok(before)
}
