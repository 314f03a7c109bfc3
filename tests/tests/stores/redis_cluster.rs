//! `RedisStore` on a Redis Cluster that stays as it is.

use std::collections::HashSet;

use futures_util::future::try_join_all;
use redis::Client;
use redis::aio::ConnectionManager;
use resilience::store::conformance::{check, check_shared};
use resilience::store::{KeyStore, RecordId, RedisStore, StoreError, Swap, Version, Write};
use resilience::{Registry, idempotent};
use resilience_tests::own_redis::{RedisCluster, RedisServer};
use resilience_tests::servers::redis_cluster;
use resilience_tests::{AppError, ms};
use uuid::Uuid;

use crate::support::{HOUR, eventually, has, id, put, refusal};

/// The number whose id is the `nth` of a shard.
pub(crate) fn in_shard(shard: u8, nth: u32) -> u32 {
    u32::from(shard) << 24 | nth
}

/// A shard that each primary serves at the start.
pub(crate) async fn a_shard_of_each(cluster: &RedisCluster) -> [u8; 3] {
    let mut shards = [None; 3];
    for shard in 0..32 {
        shards[cluster.first_owner_of(&format!("{shard:02x}")).await] = Some(shard);
    }
    shards.map(Option::unwrap)
}

pub(crate) async fn listed(store: &RedisStore) -> Vec<RecordId> {
    store.list(None, usize::MAX).await.unwrap().into_iter().map(|(id, _)| id).collect()
}

/// Writes a record again.
pub(crate) async fn rewrite(store: &RedisStore, number: u32, listed: bool) -> Result<(), StoreError> {
    let current = store.get(id(number)).await?.unwrap().version;
    let write = Write { version: Version::fresh(), value: b"again", keep: HOUR, listed };
    store.swap(id(number), Some(current), write).await.map(|swap| assert!(matches!(swap, Swap::Written { .. })))
}

async fn on_the_shared_cluster(prefix: &str) -> RedisStore {
    RedisStore::builder().prefix(prefix).connect(&redis_cluster()).await.unwrap()
}

async fn keys(cluster: &RedisCluster, pattern: &str) -> Vec<Vec<String>> {
    let mut keys = Vec::new();
    for node in &cluster.nodes {
        keys.push(node.ask(&format!("KEYS {pattern}")).await);
    }
    keys
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn it_conforms_in_either_protocol() {
    let builder = RedisStore::builder().prefix(&Uuid::new_v4().to_string());
    let resp3 = Client::open(format!("{}?protocol=resp3", redis_cluster())).unwrap();
    let other = builder.clone().with_cluster([resp3]).await.unwrap();
    check_shared(builder.connect(&redis_cluster()).await.unwrap(), other).await.unwrap();
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn a_listing_goes_through_the_shards_in_order_and_a_purge_reaches_them_all() {
    let store = on_the_shared_cluster(&Uuid::new_v4().to_string()).await;
    let crowded = (0..300).map(|nth| in_shard(70, nth));
    let numbers: Vec<_> =
        [0, in_shard(63, 5), in_shard(64, 0)].into_iter().chain(crowded).chain([in_shard(200, 1), u32::MAX]).collect();
    try_join_all(numbers.iter().map(|number| put(&store, *number, HOUR))).await.unwrap();
    let ids: Vec<_> = numbers.into_iter().map(id).collect();
    assert_eq!(listed(&store).await, ids);
    for (after, limit) in [(0, 1), (0, 3), (1, 200), (150, 500), (302, 1), (304, 9)] {
        let page: Vec<_> = store.list(Some(ids[after]), limit).await.unwrap().into_iter().map(|(id, _)| id).collect();
        assert_eq!(page, ids.iter().copied().skip(after + 1).take(limit).collect::<Vec<_>>());
    }

    try_join_all((0..=255).map(|shard| put(&store, in_shard(shard, 999), ms(20)))).await.unwrap();
    let mut purged = 0;
    let all_are_purged = async || {
        purged += store.purge().await.unwrap();
        purged == 256
    };
    eventually("each shard's expired id is purged", all_are_purged).await;
    assert_eq!(listed(&store).await, ids);
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn no_braces_in_a_prefix_break_the_hash_tag_or_join_two_stores() {
    let name = Uuid::new_v4();
    for prefix in ["NAME", "{NAME}", "{}NAME", "}NAME{", "{NAME", "{{NAME}}"] {
        let store = on_the_shared_cluster(&prefix.replace("NAME", &name.to_string())).await;
        put(&store, 1, HOUR).await.unwrap();
        assert_eq!(listed(&store).await, [id(1)]);
    }
}

#[idempotent(name = "{tag}", key = key, scope = "{tag}", on_unknown = refuse)]
async fn echo(key: String) -> Result<String, AppError> {
    Ok(key)
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn records_spread_over_the_nodes_whatever_their_keys_say() {
    let cluster = RedisCluster::without_replicas("").await;
    let store = RedisStore::connect(&cluster.url()).await.unwrap();
    let _registry = Registry::builder().key_store(store).build().unwrap().enter();
    for batch in 0..10 {
        try_join_all((0..30).map(|number| echo(format!("{{tag}}{batch}-{number}")))).await.unwrap();
    }
    let records = keys(&cluster, "*:record:*").await;
    assert!(records.iter().all(|keys| keys.len() > 70), "{:?}", records.iter().map(Vec::len).collect::<Vec<_>>());
    let tags: HashSet<_> = records.iter().flatten().map(|key| &key[..4]).collect();
    assert!(tags.len() > 150, "{}", tags.len());
    // The stored form: the id's first byte, the prefix, and the id.
    for key in records.iter().flatten() {
        let (start, id) = key.rsplit_once(':').unwrap();
        assert_eq!((start, id.len()), (&*format!("{{{}}}{{resilience}}:record", &id[..2]), 64));
    }
    // The first release refuses any version but 1, so it cannot claim beside us under its own keys.
    let stamp = "{resilience}:layout";
    assert_eq!(cluster.nodes[cluster.first_owner_of(stamp).await].ask::<u8>(&format!("GET {stamp}")).await, 2);
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn every_primary_is_checked_at_the_start_and_on_each_new_connection() {
    let cluster = RedisCluster::without_replicas("").await;
    let (store, shards) = (RedisStore::connect(&cluster.url()).await.unwrap(), a_shard_of_each(&cluster).await);
    for (number, node) in cluster.nodes.iter().enumerate() {
        let parts = ["`maxmemory-policy` is `allkeys-lru`", &format!("127.0.0.1:{}", node.port())];
        node.tell("CONFIG SET maxmemory-policy allkeys-lru").await;
        refusal(RedisStore::connect(&cluster.url()).await, &parts);
        RedisStore::builder().accept_eviction().connect(&cluster.url()).await.unwrap();

        node.tell("CLIENT KILL TYPE normal").await;
        refusal(store.get(id(in_shard(shards[number], 0))).await, &parts);
        assert!(!has(&store, in_shard(shards[(number + 1) % 3], 0)).await);
        node.tell("CONFIG SET maxmemory-policy noeviction").await;
    }
    cluster.nodes[2].tell("CONFIG SET appendfsync everysec").await;
    refusal(RedisStore::connect(&cluster.url()).await, &["`appendfsync` is `everysec`"]);
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn a_user_needs_only_the_rights_that_the_manual_lists_and_is_told_of_a_missing_one() {
    let cluster = RedisCluster::without_replicas("").await;
    let allow = async |rights: &str| {
        for node in &cluster.nodes {
            node.tell(&format!("ACL SETUSER app on >secret {rights}")).await;
        }
    };
    let url = cluster.url().replace("://", "://app:secret@");
    allow("~{resilience}:* +config|get +evalsha +script|load +time +get +setnx +hget +hmget +hset +pexpireat").await;
    allow("+zadd +zrem +zrangebylex +zrangebyscore").await;
    refusal(RedisStore::connect(&url).await, &["+cluster|slots"]);
    allow("~{??}{resilience}:* +cluster|slots +asking").await;
    let store = RedisStore::connect(&url).await.unwrap();
    assert!(!format!("{store:?}").contains("secret"));
    check(store).await.unwrap();
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn a_wrong_way_into_a_cluster_is_refused_with_its_cause() {
    refusal(RedisStore::from_cluster([]).await, &["nodes is empty"]);
    let plain = RedisServer::start("").await;
    refusal(RedisStore::from_cluster([Client::open(plain.url()).unwrap()]).await, &["is not in a cluster"]);
    let alone = RedisServer::start("--cluster-enabled yes").await;
    refusal(RedisStore::connect(&alone.url()).await, &["no node that serves a slot"]);

    // The URL's node has the first third of the slots, and this prefix has slot 12,182.
    let manager = ConnectionManager::new(Client::open(redis_cluster()).unwrap()).await.unwrap();
    refusal(RedisStore::builder().prefix("{foo}").with_manager(manager).await, &["is a cluster", "URL"]);
}

/// Copies every key, as a tool that moves data does.
async fn copy(from: &RedisServer, to: &RedisServer, pattern: &str) {
    for key in from.ask::<Vec<String>>(&format!("KEYS {pattern}")).await {
        let dump: Vec<u8> = from.ask(&format!("DUMP {key}")).await;
        let mut to = Client::open(to.url()).unwrap().get_connection().unwrap();
        redis::cmd("RESTORE").arg(key).arg(0).arg(dump).exec(&mut to).unwrap();
    }
}

async fn assert_holds_and_refuses_another_claim(store: &RedisStore, numbers: [u32; 2]) {
    assert_eq!(listed(store).await, numbers.map(id));
    for number in numbers {
        let write = Write { version: Version::fresh(), value: b"", keep: HOUR, listed: true };
        assert!(matches!(store.swap(id(number), None, write).await.unwrap(), Swap::Conflict(Some(_))));
    }
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn records_keep_their_layout_when_they_are_moved_into_a_cluster_or_out_of_one() {
    let (plain, cluster) = tokio::join!(RedisServer::start(""), RedisCluster::without_replicas(""));
    let open = async |prefix, url: String| RedisStore::builder().prefix(prefix).connect(&url).await;
    let numbers = [in_shard(1, 1), in_shard(250, 1)];
    for (prefix, url) in [("{in}", plain.url()), ("untagged", plain.url()), ("{out}", cluster.url())] {
        let store = open(prefix, url).await.unwrap();
        try_join_all(numbers.map(|number| put(&store, number, HOUR))).await.unwrap();
    }

    let owner = &cluster.nodes[cluster.first_owner_of("{in}").await];
    copy(&plain, owner, "{in}:*").await;
    let moved_in = open("{in}", cluster.url()).await.unwrap();
    assert_holds_and_refuses_another_claim(&moved_in, numbers).await;
    // New records are where the first release, connected to that node, looks for them.
    put(&moved_in, in_shard(9, 9), HOUR).await.unwrap();
    assert!(owner.ask::<bool>(&format!("EXISTS {{in}}:record:09000009{:056}", 0)).await);
    assert_eq!(owner.ask::<u8>("GET {in}:layout").await, 1);
    check(moved_in).await.unwrap();

    copy(&plain, &cluster.nodes[cluster.first_owner_of("untagged:layout").await], "untagged:layout").await;
    refusal(open("untagged", cluster.url()).await, &["`untagged`", "hash tag"]);

    for node in &cluster.nodes {
        copy(node, &plain, "*{out}:*").await;
    }
    assert_holds_and_refuses_another_claim(&open("{out}", plain.url()).await.unwrap(), numbers).await;
}
