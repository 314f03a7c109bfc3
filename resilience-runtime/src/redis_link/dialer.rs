//! Makes one checked connection.

use std::fmt::Debug;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use redis::Client;
use redis::aio::{ConnectionManager, MultiplexedConnection};

use super::LinkOptions;
use super::connection::{Connection, Transport};
use super::connector::RedisConnector;
use super::failure::{DialError, is_from_replica};
use super::slots::SlotMap;

/// Run on each new connection to a server, or to a primary of a cluster.
pub(crate) trait Checks: Debug + Send + Sync {
    fn run<'a>(&'a self, server: &'a mut Transport) -> BoxFuture<'a, Result<(), DialError>>;
}

#[derive(Debug)]
pub(super) enum Target {
    /// It is asked whether it is in a cluster.
    Unknown(Client),
    /// With the latest map of its cluster.
    Primary(Client, Arc<Mutex<SlotMap>>),
    /// It dials by itself, but would not check the server that it finds.
    Manager(ConnectionManager),
}

#[derive(Debug)]
pub(super) struct Dialer {
    pub(super) target: Target,
    pub(super) connector: Arc<RedisConnector>,
    pub(super) options: LinkOptions,
}

impl Dialer {
    /// A manager is made to leave a server that has become a replica.
    pub(super) async fn dial(&self) -> Result<Connection, DialError> {
        let dialed = self.dial_once().await;
        match (&self.target, &dialed) {
            (Target::Manager(manager), Err(DialError::Failed(error))) if is_from_replica(error) => {
                // The first closes the connection, and the second lets the manager find that out.
                for command in ["QUIT", "PING"] {
                    let _ = redis::cmd(command).exec_async(&mut manager.clone()).await;
                }
                self.dial_once().await
            }
            _ => dialed,
        }
    }

    async fn dial_once(&self) -> Result<Connection, DialError> {
        let wait = self.options.answer_wait;
        let (mut transport, slots) = match &self.target {
            Target::Unknown(client) => {
                let mut connection = self.connector.connect(client, wait).await?;
                let slots = SlotMap::ask(&mut connection, client).await?;
                (Transport::Own(connection), slots)
            }
            Target::Primary(client, known) => {
                let mut connection = self.connector.connect(client, wait).await?;
                confirm_member(&mut connection, client, known).await?;
                (Transport::Own(connection), None)
            }
            Target::Manager(manager) => (Transport::Managed(manager.clone()), None),
        };
        // A node that only tells of its cluster gets no request, and may well be a replica.
        if let (Some(checks), None) = (&self.options.checks, &slots) {
            checks.run(&mut transport).await.map_err(|error| self.naming_the_node(error))?;
        }
        Ok(Connection::new(transport, slots))
    }

    fn naming_the_node(&self, error: DialError) -> DialError {
        match (&self.target, error) {
            (Target::Primary(client, _), DialError::Refused(reason)) => {
                DialError::Refused(format!("the cluster's node {}: {reason}", client.get_connection_info().addr()))
            }
            (_, error) => error,
        }
    }
}

/// Another server may have taken a dead node's address. It would run scripts without the cluster's keys.
async fn confirm_member(
    server: &mut MultiplexedConnection,
    client: &Client,
    known: &Mutex<SlotMap>,
) -> Result<(), DialError> {
    match SlotMap::ask(server, client).await {
        Ok(Some(slots)) if slots.is_of_one_cluster_with(&known.lock()) => Ok(()),
        Ok(_) => Err(DialError::not_a_member(client)),
        // To the cluster, this is a node that is down.
        Err(DialError::Refused(reason)) => Err(DialError::Unreachable(reason)),
        Err(error) => Err(error),
    }
}
