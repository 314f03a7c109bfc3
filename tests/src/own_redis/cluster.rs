//! A cluster of three primaries.

use futures_util::future::join_all;

use super::{RedisServer, until};

const PRIMARIES: usize = 3;
const SLOTS: usize = 16_384;

const OPTIONS: &str = "--cluster-enabled yes --cluster-require-full-coverage no --cluster-allow-replica-migration no \
    --cluster-replica-validity-factor 0 --repl-diskless-sync-delay 0 --repl-ping-replica-period 1";

/// Nodes 0 to 2 start as primaries, each with a third of the slots. Node `n + 3`, if any, is the replica of node `n`.
///
/// The other nodes go on serving their slots while one is down.
pub struct RedisCluster {
    /// The nodes, by number.
    pub nodes: Vec<RedisServer>,
}

impl RedisCluster {
    /// With replicas, one of which takes over after a second without its primary. `options` are for each node.
    pub async fn start(options: &str) -> Self {
        let cluster = Self::meet(2 * PRIMARIES, &format!("--cluster-node-timeout 1000 {options}")).await;
        let (primaries, replicas) = cluster.nodes.split_at(PRIMARIES);
        for (primary, replica) in primaries.iter().zip(replicas) {
            let follow = format!("CLUSTER REPLICATE {}", id(primary).await);
            until("a replica finds its primary", async || replica.try_ask::<()>(&follow).await.is_ok()).await;
        }
        for node in &cluster.nodes {
            let replicas = async || node.ask::<String>("CLUSTER NODES").await.matches("slave").count();
            until("all know of the replicas", async || replicas().await == PRIMARIES).await;
        }
        for primary in 0..PRIMARIES {
            cluster.await_replication(primary).await;
        }
        cluster.await_health().await;
        cluster
    }

    /// Three primaries alone, which do not give up on each other for a minute.
    pub async fn without_replicas(options: &str) -> Self {
        let cluster = Self::meet(PRIMARIES, &format!("--cluster-node-timeout 60000 {options}")).await;
        cluster.await_health().await;
        cluster
    }

    /// The URL of node 0.
    pub fn url(&self) -> String {
        self.nodes[0].url()
    }

    /// The slot of a key.
    pub async fn slot_of(&self, key: &str) -> u16 {
        self.nodes[0].ask(&format!("CLUSTER KEYSLOT {key}")).await
    }

    /// The node that served a key at the start. It asks node 0.
    pub async fn first_owner_of(&self, key: &str) -> usize {
        usize::from(self.slot_of(key).await) * PRIMARIES / SLOTS
    }

    /// The replica of a primary, or the reverse.
    pub fn partner_of(&self, node: usize) -> usize {
        (node + PRIMARIES) % self.nodes.len()
    }

    /// Waits until the replica has all that this primary has now.
    pub async fn await_replication(&self, primary: usize) {
        let offset = async |node: usize, name| {
            let info: redis::InfoDict = self.nodes[node].ask("INFO replication").await;
            let is_in_step = info.get::<String>("master_link_status").is_none_or(|status| status == "up");
            info.get::<u64>(name).filter(|_| is_in_step)
        };
        // A replica that has been sent nothing does not stand for election.
        let written = offset(primary, "master_repl_offset").await.max(Some(1));
        let replica = self.partner_of(primary);
        until("the replica catches up", async || offset(replica, "slave_repl_offset").await >= written).await;
    }

    /// Has the primary hand over to its replica, with nothing lost, and waits for that.
    pub async fn fail_over(&self, primary: usize) {
        self.nodes[self.partner_of(primary)].tell("CLUSTER FAILOVER").await;
        self.await_takeover(primary).await;
    }

    /// Waits until the replica of this node, which may be killed or stalled, serves in its place.
    pub async fn await_takeover(&self, primary: usize) {
        let replica = &self.nodes[self.partner_of(primary)];
        let is_primary = async || replica.ask::<String>("INFO replication").await.contains("role:master");
        until("the replica takes over", async || is_primary().await && is_healthy(replica).await).await;
    }

    /// Marks a slot as on its way between two primaries. No key moves yet.
    pub async fn begin_migration(&self, slot: u16, from: usize, to: usize) {
        let (from, to) = (&self.nodes[from], &self.nodes[to]);
        to.tell(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", id(from).await)).await;
        from.tell(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", id(to).await)).await;
    }

    /// Moves one key of a slot that is on its way.
    pub async fn migrate_key(&self, key: &str, from: usize, to: usize) {
        self.nodes[from].tell(&format!("MIGRATE 127.0.0.1 {} {key} 0 30000", self.nodes[to].port())).await;
    }

    /// Moves the keys that are left, and hands the slot over.
    pub async fn finish_migration(&self, slot: u16, from: usize, to: usize) {
        let next = format!("CLUSTER GETKEYSINSLOT {slot} 1");
        while let Some(key) = self.nodes[from].ask::<Vec<String>>(&next).await.pop() {
            self.migrate_key(&key, from, to).await;
        }
        let hand_over = format!("CLUSTER SETSLOT {slot} NODE {}", id(&self.nodes[to]).await);
        for node in [to, from] {
            self.nodes[node].tell(&hand_over).await;
        }
    }

    async fn meet(count: usize, options: &str) -> Self {
        let options = format!("{OPTIONS} {options}");
        let nodes = join_all((0..count).map(|_| RedisServer::start(&options))).await;
        for (number, node) in nodes.iter().enumerate() {
            node.tell(&format!("CLUSTER SET-CONFIG-EPOCH {}", number + 1)).await;
            if number < PRIMARIES {
                let slots = (0..SLOTS).filter(|slot| slot * PRIMARIES / SLOTS == number).map(|slot| slot.to_string());
                node.tell(&format!("CLUSTER ADDSLOTS {}", slots.collect::<Vec<_>>().join(" "))).await;
            }
            for earlier in &nodes[..number] {
                node.tell(&format!("CLUSTER MEET 127.0.0.1 {}", earlier.port())).await;
            }
        }
        Self { nodes }
    }

    async fn await_health(&self) {
        for node in &self.nodes {
            until("the cluster is up", async || is_healthy(node).await).await;
        }
    }
}

async fn id(node: &RedisServer) -> String {
    node.ask("CLUSTER MYID").await
}

async fn is_healthy(node: &RedisServer) -> bool {
    let info: String = node.ask("CLUSTER INFO").await;
    info.contains("cluster_state:ok") && info.contains(&format!("cluster_slots_assigned:{SLOTS}"))
}
