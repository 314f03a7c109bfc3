//! `RedisStore` on a Redis Cluster whose nodes fail and whose slots move.

use std::cell::Cell;
use std::pin::pin;

use futures_util::future::{join_all, try_join_all};
use redis::Client;
use resilience::store::{KeyStore, RedisStore, Swap, Version, Write};
use resilience_tests::own_redis::RedisCluster;
use resilience_tests::{ms, secs};
use tokio::time::timeout;

use crate::pressure::traffic::{Call, Traffic};
use crate::redis_cluster::{a_shard_of_each, in_shard, listed, rewrite};
use crate::support::{HOUR, eventually, has, id, put, refusal};

/// A store with record 0 of one shard on each primary.
pub(crate) async fn filled(cluster: &RedisCluster) -> (RedisStore, [u8; 3]) {
    let (store, shards) = (RedisStore::connect(&cluster.url()).await.unwrap(), a_shard_of_each(cluster).await);
    try_join_all(shards.map(|shard| put(&store, in_shard(shard, 0), HOUR))).await.unwrap();
    (store, shards)
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn a_node_that_is_stalled_or_dead_holds_up_only_its_own_slots() {
    let cluster = RedisCluster::without_replicas("").await;
    let (store, shards) = filled(&cluster).await;
    let lost = cluster.first_owner_of("{resilience}:layout").await;
    let other = (lost + 1) % 3;
    // The other node needs a new connection and the scripts, while the node with the stamp is away.
    let serves = async |nth| {
        cluster.nodes[other].tell("SCRIPT FLUSH").await;
        cluster.nodes[other].tell("CLIENT KILL TYPE normal").await;
        put(&store, in_shard(shards[other], nth), HOUR).await.unwrap();
    };

    cluster.nodes[lost].stall();
    tokio::select! {
        biased;
        ended = put(&store, in_shard(shards[lost], 1), HOUR) => panic!("the stalled node's write ended first: {ended:?}"),
        () = serves(1) => {}
    }

    cluster.nodes[lost].resume();
    assert!(has(&store, in_shard(shards[lost], 0)).await);

    cluster.nodes[lost].kill();
    assert!(store.get(id(in_shard(shards[lost], 0))).await.is_err());
    assert!(!put(&store, in_shard(shards[lost], 2), HOUR).await.unwrap_err().may_have_written());
    serves(2).await;
    // A listing that left out a node would pass for whole.
    assert!(store.list(None, 100).await.is_err());

    cluster.nodes[lost].restart().await;
    let is_back = async || store.get(id(in_shard(shards[lost], 0))).await.is_ok_and(|entry| entry.is_some());
    eventually("the node serves its record again", is_back).await;

    cluster.nodes[other].kill();
    let nodes = [other, lost].map(|node| Client::open(cluster.nodes[node].url()).unwrap());
    assert!(has(&RedisStore::from_cluster(nodes).await.unwrap(), in_shard(shards[lost], 0)).await);
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn with_one_of_three_primaries_dead_two_thirds_of_the_calls_are_served() {
    let cluster = RedisCluster::without_replicas("").await;
    let traffic = Traffic::on(RedisStore::connect(&cluster.url()).await.unwrap());
    cluster.nodes[1].kill();
    traffic.steady(150, secs(4)).await;
    let served = traffic.ended().await.into_iter().filter(Call::succeeded).count();
    assert!((370..430).contains(&served), "{served} of 600");
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn when_the_node_with_the_stamp_comes_back_empty_the_other_nodes_records_are_still_found() {
    let cluster = RedisCluster::without_replicas("").await;
    let (_, shards) = filled(&cluster).await;
    let emptied = cluster.first_owner_of("{resilience}:layout").await;
    cluster.nodes[emptied].restart_empty().await;
    eventually("a store opens", async || RedisStore::connect(&cluster.url()).await.is_ok()).await;
    let store = RedisStore::connect(&cluster.url()).await.unwrap();
    for (node, shard) in shards.into_iter().enumerate() {
        assert_eq!(has(&store, in_shard(shard, 0)).await, node != emptied);
    }
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn replicated_records_outlive_a_handover_a_crash_and_a_stall() {
    let cluster = RedisCluster::start("").await;
    let (store, shards) = filled(&cluster).await;
    let through_a_replica = RedisStore::connect(&cluster.nodes[5].url()).await.unwrap();
    join_all((0..3).map(|primary| cluster.await_replication(primary))).await;

    cluster.fail_over(2).await;
    rewrite(&store, in_shard(shards[2], 0), true).await.unwrap();

    // This is the only node that the store was told of.
    cluster.nodes[0].kill();
    cluster.await_takeover(0).await;
    eventually("the store finds the successor", async || store.get(id(in_shard(shards[0], 0))).await.is_ok()).await;
    rewrite(&store, in_shard(shards[0], 0), true).await.unwrap();

    cluster.nodes[4].tell("CONFIG SET appendfsync no").await;
    cluster.nodes[1].stall();
    // These callers leave before any request times out.
    let read = async || timeout(ms(200), store.get(id(in_shard(shards[1], 0)))).await;
    let is_refused = async || matches!(read().await, Ok(Err(error)) if error.to_string().contains("appendfsync"));
    eventually("the successor is found, and checked", is_refused).await;
    cluster.nodes[4].tell("CONFIG SET appendfsync always").await;

    let mut ids = shards.map(|shard| id(in_shard(shard, 0)));
    ids.sort();
    for store in [store, through_a_replica] {
        eventually("all nodes serve", async || store.list(None, 9).await.is_ok()).await;
        assert_eq!(listed(&store).await, ids);
    }
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn a_slot_that_is_half_moved_hides_no_record_and_tears_no_write() {
    let cluster = RedisCluster::without_replicas("").await;
    let (store, [shard, ..]) = filled(&cluster).await;
    let (tag, number) = (format!("{{{shard:02x}}}"), in_shard(shard, 0));
    let slot = cluster.slot_of(&tag).await;
    cluster.begin_migration(slot, 0, 1).await;

    // Its id is the only one in the index, which must not vanish midway through the script.
    rewrite(&store, number, true).await.unwrap();
    assert!(listed(&store).await.contains(&id(number)));

    cluster.migrate_key(&format!("{tag}{{resilience}}:record:{}", hex::encode(id(number).0)), 0, 1).await;
    cluster.nodes[1].tell("SCRIPT FLUSH").await;
    assert!(has(&store, number).await);
    let refused = rewrite(&store, number, true).await;
    assert!(!refused.as_ref().unwrap_err().may_have_written());
    refusal(refused, &["rehashing of slot"]);

    for index in ["listed", "expiry"] {
        cluster.migrate_key(&format!("{tag}{{resilience}}:{index}"), 0, 1).await;
    }
    rewrite(&store, number, true).await.unwrap();

    let mut claim = pin!(put(&store, number + 1, HOUR));
    assert!(timeout(ms(100), &mut claim).await.is_err());
    cluster.finish_migration(slot, 0, 1).await;
    claim.await.unwrap();
    assert_eq!(listed(&store).await.len(), 4);
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn a_listing_is_whole_at_each_stage_of_a_migration() {
    let cluster = RedisCluster::without_replicas("").await;
    let (store, shards) = filled(&cluster).await;
    put(&store, in_shard(shards[0], 1), HOUR).await.unwrap();
    // The second slot has no index.
    rewrite(&store, in_shard(shards[1], 0), false).await.unwrap();
    let whole = listed(&store).await;
    let tags = shards.map(|shard| format!("{{{shard:02x}}}"));
    for (from, tag) in tags.iter().enumerate().take(2) {
        cluster.begin_migration(cluster.slot_of(tag).await, from, 2).await;
    }
    let record = format!("record:{}", hex::encode(id(in_shard(shards[0], 0)).0));
    for name in [&record, "listed", "expiry"] {
        cluster.migrate_key(&format!("{}{{resilience}}:{name}", tags[0]), 0, 2).await;
        assert_eq!((listed(&store).await, whole.len()), (whole.clone(), 3));
    }
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn each_key_has_one_winner_while_its_slot_moves_round_the_cluster() {
    let cluster = RedisCluster::without_replicas("").await;
    let (one, [shard, ..]) = filled(&cluster).await;
    let other = RedisStore::connect(&cluster.nodes[1].url()).await.unwrap();
    let (slot, claimed) = (cluster.slot_of(&format!("{shard:02x}")).await, Cell::new(0));
    let wins = async |store: &RedisStore, number| {
        let write = Write { version: Version::fresh(), value: b"", keep: HOUR, listed: true };
        loop {
            match store.swap(id(number), None, write).await {
                Ok(swap) => return matches!(swap, Swap::Written { .. }),
                Err(error) => assert!(!error.may_have_written(), "{error}"),
            }
        }
    };
    let claims = async {
        loop {
            let number = in_shard(shard, claimed.get() + 1);
            let (first, second) = tokio::join!(wins(&one, number), wins(&other, number));
            assert_ne!(first, second);
            claimed.set(claimed.get() + 1);
        }
    };
    let more_claims = async || {
        let before = claimed.get();
        eventually("more keys are claimed", async || claimed.get() > before + 2).await;
    };
    let moves = async {
        for from in 0..3 {
            more_claims().await;
            cluster.begin_migration(slot, from, (from + 1) % 3).await;
            cluster.finish_migration(slot, from, (from + 1) % 3).await;
        }
        more_claims().await;
    };
    tokio::select! {
        () = claims => {}
        () = moves => {}
    }
    let listed = listed(&one).await;
    assert!((0..=claimed.get()).all(|nth| listed.contains(&id(in_shard(shard, nth)))));
}
