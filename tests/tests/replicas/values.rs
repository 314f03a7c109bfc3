//! Every call has a new `per` value.

use resilience_tests::own_redis::{RedisCluster, RedisServer};
use resilience_tests::secs;

use crate::fleet::{Demand, Fleet};
use crate::protocol::{Guard, Order, Quota, Setup};
use crate::{per_second, quick_or_long, redis, until};

const MEMBERS: u32 = 4;
const HOURLY: Quota = Quota { calls: 5, period: secs(3600), burst: None };

async fn values_in(redis: &RedisServer) -> u32 {
    redis.ask::<Vec<String>>("KEYS *:tenants").await.len().try_into().unwrap()
}

async fn memory_of(redis: &RedisServer) -> u64 {
    redis.ask::<redis::InfoDict>("INFO memory").await.get("used_memory").unwrap()
}

/// Gives the fleet, which has stopped calling, and the most keys that Redis had, with those that were due to expire.
async fn flood(redis: &RedisServer, quota: Quota, per_limit: u32) -> (Fleet, u32) {
    let mut fleet = Fleet::start(&Setup { quota, per_limit, ..Setup::at(redis.url()) }, MEMBERS as usize).await;
    let (values, before, mut most_keys, mut most_memory) =
        (quick_or_long(4000, 1_000_000), memory_of(redis).await, 0, 0);
    fleet.offer(Guard::PerValue.load(quick_or_long(2000.0, 16_000.0)), Demand::Even).await;
    let took = until("every value has been called", async || {
        (most_keys, most_memory) = (most_keys.max(redis.ask("DBSIZE").await), most_memory.max(memory_of(redis).await));
        fleet.sum(|status| status.calls.started + status.calls.refused()).await >= values
    })
    .await;
    let losses: u64 = fleet.tell_all(Order::Stop).await.iter().map(|status| status.losses).sum();
    println!(
        "{values} values in {took:.0?}, {quota:?}, {MEMBERS} members with a `per_limit` of {per_limit}: {} started; \
        at most {most_keys} keys and {:.1} MB more memory; {losses} losses",
        fleet.ledger().total(),
        most_memory.saturating_sub(before) as f64 / 1e6,
    );
    (fleet, most_keys)
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn redis_has_a_key_for_no_more_values_than_the_members_may_keep() {
    let (redis, per_limit) = (redis().await, quick_or_long(100, 10_000));
    let (mut fleet, most_keys) = flood(&redis, HOURLY, per_limit).await;
    fleet.until_all("all are full", |status| status.calls.started >= per_limit.into()).await;
    assert_eq!(values_in(&redis).await, per_limit * MEMBERS);
    // One more for the members.
    assert!(most_keys <= per_limit * MEMBERS + 1, "{most_keys}");
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn the_keys_of_idle_values_expire() {
    let redis = redis().await;
    let (_fleet, most_keys) = flood(&redis, per_second(5), 10_000).await;
    assert!(most_keys > 1);
    let took = until("only the members' key is left", async || redis.ask::<u32>("DBSIZE").await == 1).await;
    println!("The values' keys were gone {took:.1?} after the last call");
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn in_a_cluster_the_values_spread_over_the_nodes() {
    let cluster = RedisCluster::without_replicas("--appendonly no").await;
    let mut fleet = Fleet::start(&Setup { quota: HOURLY, per_limit: 300, ..Setup::at(cluster.url()) }, 2).await;
    fleet.offer(Guard::PerValue.load(1000.0), Demand::Even).await;
    fleet.until_all("all are full", |status| status.calls.started == 300).await;
    let mut counts = Vec::new();
    for node in &cluster.nodes {
        counts.push(values_in(node).await);
    }
    println!("The nodes have {counts:?} values");
    assert!(counts.iter().sum::<u32>() == 600 && counts.iter().all(|count| *count > 100), "{counts:?}");
}
