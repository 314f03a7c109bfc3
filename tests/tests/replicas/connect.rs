//! How a process joins and leaves its fleet, and works beside a released version.

use resilience::fleet::RedisFleet;
use resilience::options::{Rate, RateLimitOptions};
use resilience::{RateLimit, Registry};
use resilience_tests::own_redis::RedisServer;
use resilience_tests::secs;

use crate::{redis, until};

fn hourly(fleet: RedisFleet) -> (Registry, RateLimit) {
    let builder =
        Registry::builder().fleet(fleet).rate_limit("api", |r| r.rate(Rate::new(100, secs(3600))).shared(true));
    let registry = builder.build().unwrap();
    let limit = registry.rate_limit("api").unwrap();
    (registry, limit)
}

async fn passed(limit: &RateLimit, calls: u32) -> u32 {
    let mut passed = 0;
    for _ in 0..calls {
        passed += u32::from(limit.call(async {}).await.is_ok());
    }
    passed
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn a_process_knows_its_members_once_it_has_connected_and_otherwise_expects_some() {
    let redis = redis().await;
    let (_first, limit) = hourly(RedisFleet::connect(&redis.url()).await.unwrap());
    let has_joined =
        async || redis.ask::<Vec<String>>("HKEYS resilience:fleet:members").await.concat().contains("member");
    until("the first has joined", has_joined).await;
    assert_eq!(passed(&limit, 1).await, 1);
    let connected = RedisFleet::connect(&redis.url()).await.unwrap();
    redis.kill();
    let lazy = RedisFleet::connect_lazy(&redis.url()).unwrap();
    for (fleet, share) in [(connected, 50), (lazy.clone(), 10), (lazy.expected_members(4), 25)] {
        let (_registry, limit) = hourly(fleet);
        assert_eq!(passed(&limit, 100).await, share);
    }
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn a_server_that_cannot_write_is_refused() {
    let primary = redis().await;
    let replica = RedisServer::start(&format!("--appendonly no --replicaof 127.0.0.1 {}", primary.port())).await;
    let error = RedisFleet::connect(&replica.url()).await.unwrap_err().to_string();
    assert!(error.contains("read only replica"), "{error}");

    replica.tell("ACL SETUSER shop on >secret ~shop:* +@all -@dangerous").await;
    primary.tell("ACL SETUSER shop on >secret ~shop:* +@all -@scripting").await;
    for (server, cause) in [(replica, "replica"), (primary, "script")] {
        let error = RedisFleet::connect(&server.url().replace("://", "://shop:secret@")).await.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn every_script_has_a_key_and_a_user_needs_only_its_own_prefix() {
    let redis = redis().await;
    redis.tell("CONFIG SET slowlog-log-slower-than 0").await;
    redis.tell("ACL SETUSER shop on >secret ~shop:* +@all").await;
    let fleet = RedisFleet::connect(&redis.url().replace("://", "://shop:secret@")).await.unwrap();
    assert!(fleet.clone().join().await.is_err());
    let (registry, limit) = hourly(fleet.prefix("shop").join().await.unwrap());
    assert_eq!((passed(&limit, 1).await, registry.snapshot().fleet.unwrap().losses), (1, 0));

    let log: Vec<Vec<redis::Value>> = redis.ask("SLOWLOG GET 128").await;
    let commands = log.into_iter().map(|entry| redis::from_redis_value::<Vec<Vec<u8>>>(entry[3].clone()).unwrap());
    let keys: Vec<_> = commands.filter(|words| words[0].starts_with(b"EVAL")).map(|words| words[2].clone()).collect();
    assert!(!keys.is_empty() && keys.iter().all(|count| count == b"1"), "{keys:?}");
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn short_processes_that_flush_get_exactly_the_quota() {
    let (redis, mut sum) = (redis().await, 0);
    for _ in 0..6 {
        let (registry, limit) = hourly(RedisFleet::connect(&redis.url()).await.unwrap());
        sum += passed(&limit, 17).await;
        registry.flush().await;
    }
    assert_eq!(sum, 100);
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn a_quota_holds_beside_the_released_script() {
    let (redis, script) = (redis().await, redis::Script::new(include_str!("released_debit.lua")));
    let mut connection = redis::Client::open(redis.url()).unwrap().get_multiplexed_async_connection().await.unwrap();
    for burst in [0, 100] {
        let (fleet, rate) = (RedisFleet::connect(&redis.url()).await.unwrap(), Rate::new(100, secs(86_400)));
        let options = if burst > 0 { RateLimitOptions::new().burst(burst) } else { RateLimitOptions::new() };
        let builder = Registry::builder().rate_limit("api", |_| options.rate(rate).shared(true));
        let registry = builder.fleet(fleet.prefix(burst.to_string())).build().unwrap();
        let (limit, mut counts) = (registry.rate_limit("api").unwrap(), [0, 0]);
        for _ in 0..12 {
            // With no account seen, it asks for 1 to 7 units at once.
            let mut debit = script.key(format!("{burst}:fleet:rate_limit:all:api"));
            debit.arg(&[0_u8; 64]).arg((100, 86_400_000_000_u64, burst, 1)).arg((1, 7, 0, 0, 0, 0));
            let (_, units, _, _): (u64, u32, u64, Vec<u8>) = debit.invoke_async(&mut connection).await.unwrap();
            counts = [counts[0] + units, counts[1] + passed(&limit, 3).await];
            registry.flush().await;
        }
        assert_eq!(counts, [70, 30], "burst {burst}");
    }
}
