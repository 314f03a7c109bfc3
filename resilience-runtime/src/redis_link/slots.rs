//! Which node of a cluster serves which keys.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use redis::aio::MultiplexedConnection;
use redis::cluster_routing::Slot;
use redis::{Client, ConnectionAddr, Value, from_redis_value_ref};

use super::failure::DialError;

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Address {
    host: String,
    port: u16,
}

impl Address {
    /// A node leaves out a host that is the same as the one that it was reached at.
    fn new(host: &str, port: u16, told_by: &str) -> Self {
        Self { host: if host.is_empty() { told_by } else { host }.to_owned(), port }
    }

    /// Reads the `host:port` of a redirect from this node.
    pub(super) fn redirect(&self, target: &str) -> Option<Self> {
        let (host, port) = target.rsplit_once(':')?;
        Some(Self::new(host.trim_matches(['[', ']']), port.parse().ok()?, &self.host))
    }

    /// A client for this node, with the credentials and TLS of `model`.
    pub(super) fn client(&self, model: &Client) -> Result<Client, DialError> {
        let info = model.get_connection_info().clone();
        let mut address = info.addr().clone();
        match &mut address {
            ConnectionAddr::TcpTls { host, port, .. } => (*host, *port) = (self.host.clone(), self.port),
            other => *other = ConnectionAddr::Tcp(self.host.clone(), self.port),
        }
        Ok(Client::open(info.set_addr(address))?)
    }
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
    ranges: Vec<(RangeInclusive<u16>, Address)>,
    /// Replicas too, once each.
    pub(super) members: Vec<Address>,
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
            (host != "?").then_some(Address::new(&host, from_redis_value_ref(port).ok()?, told_by))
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

    pub(super) fn owner(&self, slot: u16) -> Option<&Address> {
        let (range, primary) = self.ranges.get(self.ranges.partition_point(|(range, _)| *range.end() < slot))?;
        range.contains(&slot).then_some(primary)
    }

    pub(super) fn primaries(&self) -> impl Iterator<Item = &Address> {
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
        let owners = [0, 99, 100, 199, 200, 16383].map(|slot| map.owner(slot).map(|owner| (&*owner.host, owner.port)));
        assert_eq!(owners, [Some(("a", 1)), Some(("a", 1)), None, None, Some(("a", 2)), Some(("a", 2))]);
        assert_eq!((map.members.len(), map.primaries().count()), (3, 2));
    }

    #[test]
    fn a_redirect_may_leave_out_the_host_or_name_an_ipv6_one() {
        let from = Address::new("a", 1, "");
        for (target, host) in [(":7", "a"), ("b:7", "b"), ("::1:7", "::1"), ("[::1]:7", "::1")] {
            assert_eq!(from.redirect(target), Some(Address::new(host, 7, "")));
        }
        assert_eq!(from.redirect("b"), None);
    }
}
