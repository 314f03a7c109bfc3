//! `RedisStore` on a Redis Cluster that a node has left.

use resilience_tests::own_redis::{RedisCluster, RedisServer};

use crate::redis_cluster::in_shard;
use crate::redis_cluster_changes::filled;
use crate::support::{HOUR, eventually, has, put};

/// Addresses are used again, as those of pods are. Such a server would take a claim for a key that has a record.
async fn assert_ignores_the_server_at_a_dead_nodes_address(is_in_a_cluster: bool) {
    let cluster = RedisCluster::without_replicas("").await;
    let (store, shards) = filled(&cluster).await;
    cluster.nodes[1].kill();
    // On a bus of its own, so that the cluster does not learn of it.
    let (port, bus) = (cluster.nodes[1].port(), fastrand::u16(30_000..32_000));
    let mode = if is_in_a_cluster { format!("--cluster-enabled yes --cluster-port {bus}") } else { String::new() };
    let other = RedisServer::start(&format!("--port {port} {mode}")).await;
    if is_in_a_cluster {
        other.tell("CLUSTER ADDSLOTSRANGE 0 16383").await;
        eventually("it serves", async || other.ask::<String>("CLUSTER INFO").await.contains("state:ok")).await;
    }

    // Each try has a random node asked for the slots.
    for _ in 0..5 {
        assert!(put(&store, in_shard(shards[1], 0), HOUR).await.is_err(), "a key was claimed twice");
        assert!(has(&store, in_shard(shards[2], 0)).await);
    }
    assert_eq!(other.ask::<u32>("DBSIZE").await, 0);
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn a_single_server_at_a_dead_nodes_address_gets_no_request() {
    assert_ignores_the_server_at_a_dead_nodes_address(false).await;
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn another_clusters_node_at_a_dead_nodes_address_gets_no_request() {
    assert_ignores_the_server_at_a_dead_nodes_address(true).await;
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn a_cluster_that_is_made_anew_at_the_given_address_is_followed() {
    let server = RedisServer::start("--cluster-enabled yes").await;
    let serve = async || {
        server.tell("CLUSTER ADDSLOTSRANGE 0 16383").await;
        eventually("it serves", async || server.ask::<String>("CLUSTER INFO").await.contains("state:ok")).await;
    };
    serve().await;
    let store = resilience::store::RedisStore::connect(&server.url()).await.unwrap();
    server.tell("FLUSHALL").await;
    server.tell("CLUSTER RESET HARD").await;
    serve().await;
    server.tell("CLIENT KILL TYPE normal").await;
    eventually("a write succeeds", async || put(&store, 1, HOUR).await.is_ok()).await;
}

#[tokio::test]
#[ignore = "needs scripts/with-servers"]
async fn a_store_that_was_idle_while_a_node_was_removed_fails_no_request() {
    let cluster = RedisCluster::start("").await;
    let (store, shards) = filled(&cluster).await;
    cluster.await_replication(1).await;
    cluster.fail_over(1).await;
    let (read, successor) = (format!("GET {{{:02x}}}", shards[1]), format!(":{}", cluster.nodes[4].port()));
    for node in [0, 2, 3, 5].map(|node| &cluster.nodes[node]) {
        let knows = async || node.try_ask::<()>(&read).await.is_err_and(|moved| moved.to_string().contains(&successor));
        eventually("all know the successor", knows).await;
    }
    // It is refused until the node has become a replica.
    eventually("the node leaves", async || cluster.nodes[1].try_ask::<()>("CLUSTER RESET").await.is_ok()).await;
    assert!(has(&store, in_shard(shards[1], 0)).await);
}
