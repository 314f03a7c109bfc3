//! Which node of a cluster serves which keys.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use redis::aio::MultiplexedConnection;
use redis::cluster::NodeAddress;
use redis::cluster_routing::Slot;
use redis::{Client, ConnectionAddr, Value, from_redis_value_ref};

use super::failure::DialError;

/// A node that leaves out its host, or gives a wildcard, is at the host that `told_by` was reached at.
fn announced(host: &str, port: u16, told_by: &str) -> NodeAddress {
    NodeAddress::new(if matches!(host, "" | "0.0.0.0" | "::") { told_by } else { host }, port)
}

/// Reads the `host:port` of a redirect from a node.
pub(super) fn redirect_target(from: &NodeAddress, target: &str) -> Option<NodeAddress> {
    let (host, port) = target.rsplit_once(':')?;
    Some(announced(host.trim_matches(['[', ']']), port.parse().ok()?, from.host()))
}

pub(super) fn slot_of(key: &[u8]) -> u16 {
    // The redis crate does not show a slot's number.
    static NUMBERS: LazyLock<HashMap<Slot, u16>> =
        LazyLock::new(|| (0..=u16::MAX).map_while(|number| Some((Slot::new(number)?, number))).collect());
    NUMBERS[&Slot::for_key(key)]
}

#[derive(Clone, Debug, Default)]
pub(super) struct SlotMap {
    /// In order, each with its primary.
    ranges: Vec<(RangeInclusive<u16>, NodeAddress)>,
    /// Replicas too, once each.
    pub(super) members: Vec<NodeAddress>,
    /// The members' ids. An address can pass to a server of another cluster, and an id cannot.
    ids: HashSet<String>,
}

impl SlotMap {
    /// `None` if the server is not in a cluster.
    pub(super) async fn ask(server: &mut MultiplexedConnection, client: &Client) -> Result<Option<Self>, DialError> {
        let address = client.get_connection_info().addr();
        let refused = |reason| Err(DialError::Refused(format!("the Redis Cluster node at {address} {reason}")));
        let rows: Vec<Vec<Value>> = match redis::cmd("CLUSTER").arg("SLOTS").query_async(server).await {
            Err(error) if error.code() == Some("NOPERM") && says_it_is_in_a_cluster(server).await => {
                return refused("does not tell its slots: allow this user `+cluster|slots` and `+asking`");
            }
            Err(error) if matches!(error.code(), Some("ERR" | "NOPERM")) => return Ok(None),
            rows => rows?,
        };
        let host = match address {
            ConnectionAddr::Tcp(host, _) | ConnectionAddr::TcpTls { host, .. } => host,
            _ => "localhost",
        };
        let map = Self::read(&rows, host);
        if map.ranges.is_empty() { refused("knows of no node that serves a slot") } else { Ok(Some(map)) }
    }

    /// Each row is `first, last, primary, replica..`, and each node `host, port, id, ..`.
    fn read(rows: &[Vec<Value>], told_by: &str) -> Self {
        let number = |value| from_redis_value_ref::<u16>(value).ok();
        let node = |node: &Value| {
            let [host, port, ..] = node.as_sequence()? else { return None };
            let host = from_redis_value_ref::<Option<String>>(host).ok()?.unwrap_or_default();
            // That is how a node says that it does not know the host.
            (host != "?").then_some(announced(&host, from_redis_value_ref(port).ok()?, told_by))
        };
        let id = |node: &Value| from_redis_value_ref::<String>(node.as_sequence()?.get(2)?).ok();
        let mut map = Self::default();
        for row in rows {
            if let [first, last, primary, ..] = &row[..]
                && let (Some(first), Some(last), Some(primary)) = (number(first), number(last), node(primary))
            {
                map.ranges.push((first..=last, primary));
                map.members.extend(row[2..].iter().filter_map(node));
                map.ids.extend(row[2..].iter().filter_map(id));
            }
        }
        map.ranges.sort_by_key(|(range, _)| *range.start());
        map.members.sort();
        map.members.dedup();
        map
    }

    /// True also if either has no ids to tell by.
    pub(super) fn is_of_one_cluster_with(&self, other: &Self) -> bool {
        self.ids.is_empty() || other.ids.is_empty() || !self.ids.is_disjoint(&other.ids)
    }

    pub(super) fn owner(&self, slot: u16) -> Option<&NodeAddress> {
        let (range, primary) = self.ranges.get(self.ranges.partition_point(|(range, _)| *range.end() < slot))?;
        range.contains(&slot).then_some(primary)
    }

    /// The lowest slot of the primary that serves `slot`. It tells that primary from the others, also after a failover.
    pub(super) fn first_slot_of_owner(&self, slot: u16) -> Option<u16> {
        let owner = self.owner(slot)?;
        self.ranges.iter().find(|(_, primary)| primary == owner).map(|(range, _)| *range.start())
    }

    pub(super) fn primaries(&self) -> impl Iterator<Item = &NodeAddress> {
        self.members.iter().filter(|member| self.ranges.iter().any(|(_, primary)| primary == *member))
    }
}

/// `HELLO` needs no right.
async fn says_it_is_in_a_cluster(server: &mut MultiplexedConnection) -> bool {
    let facts = redis::cmd("HELLO").query_async::<HashMap<String, Value>>(server).await.unwrap_or_default();
    facts.get("mode").is_some_and(|mode| from_redis_value_ref::<String>(mode).is_ok_and(|mode| mode == "cluster"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(first: i64, last: i64, nodes: &[(Option<&str>, i64)]) -> Vec<Value> {
        let host = |host: Option<&str>| host.map_or(Value::Nil, |host| Value::BulkString(host.into()));
        let nodes = nodes.iter().map(|(name, port)| Value::Array(vec![host(*name), Value::Int(*port), Value::Nil]));
        [Value::Int(first), Value::Int(last)].into_iter().chain(nodes).collect()
    }

    #[test]
    fn a_map_has_gaps_and_fills_in_the_hosts_that_are_left_out() {
        let rows = [
            row(200, 16383, &[(None, 2), (Some("b"), 3)]),
            row(0, 99, &[(Some(""), 1)]),
            row(100, 149, &[(Some("?"), 4), (Some("b"), 5)]),
            vec![Value::Int(150)],
        ];
        let map = SlotMap::read(&rows, "a");
        let owners =
            [0, 99, 100, 199, 200, 16383].map(|slot| map.owner(slot).map(|owner| (owner.host(), owner.port())));
        assert_eq!(owners, [Some(("a", 1)), Some(("a", 1)), None, None, Some(("a", 2)), Some(("a", 2))]);
        assert_eq!((map.members.len(), map.primaries().count()), (3, 2));
    }

    #[test]
    fn a_redirect_may_leave_out_the_host_or_name_an_ipv6_one() {
        let from = NodeAddress::new("a", 1);
        for (target, host) in
            [(":7", "a"), ("0.0.0.0:7", "a"), (":::7", "a"), ("b:7", "b"), ("::1:7", "::1"), ("[::1]:7", "::1")]
        {
            assert_eq!(redirect_target(&from, target), Some(NodeAddress::new(host, 7)));
        }
        assert_eq!(redirect_target(&from, "b"), None);
    }
}
