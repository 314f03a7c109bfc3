//! Makes one checked connection.

use std::error::Error as StdError;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use redis::aio::{ConnectionManager, MultiplexedConnection};
use redis::{AsyncConnectionConfig, Client, FromRedisValue, RedisError, RedisResult, ScriptInvocation};

use super::checks::ServerChecks;
use super::failure::is_from_replica;
use crate::util::clock::Timestamp;

/// Short enough that a silent connection is replaced within 5 s of the server's return.
const ANSWER_WAIT: Duration = Duration::from_secs(3);

pub(super) type DialError = Box<dyn StdError + Send + Sync>;

#[derive(Debug)]
pub(super) enum Endpoint {
    Client(Box<Client>),
    /// It dials by itself, but would not check the server that it finds.
    Manager(ConnectionManager),
}

#[derive(Debug)]
pub(super) struct Dialer {
    pub(super) endpoint: Endpoint,
    pub(super) checks: ServerChecks,
}

impl Dialer {
    pub(super) async fn dial(&self) -> Result<Connection, DialError> {
        let transport = match &self.endpoint {
            Endpoint::Client(client) => {
                let config = AsyncConnectionConfig::new()
                    .set_connection_timeout(Some(ANSWER_WAIT))
                    .set_response_timeout(Some(ANSWER_WAIT));
                let dialed = Box::pin(client.get_multiplexed_async_connection_with_config(&config)).await;
                let address = client.get_connection_info().addr();
                let mut connection =
                    dialed.map_err(|error| format!("cannot connect to Redis at {address}: {error}"))?;
                Box::pin(self.checks.run(&mut connection)).await?;
                Transport::Own(connection)
            }
            Endpoint::Manager(manager) => {
                Box::pin(self.checks.run(&mut manager.clone())).await?;
                Transport::Managed(manager.clone())
            }
        };
        Ok(Connection { transport, unanswered_since: AtomicU64::new(Timestamp::NEVER.0) })
    }

    /// As [`dial`](Self::dial), but a manager is made to leave a server that has become a replica.
    pub(super) async fn redial(&self) -> Result<Connection, DialError> {
        let dialed = self.dial().await;
        let (Endpoint::Manager(manager), Err(error)) = (&self.endpoint, &dialed) else { return dialed };
        if !error.downcast_ref::<RedisError>().is_some_and(is_from_replica) {
            return dialed;
        }
        // The first closes the connection, and the second lets the manager find that out.
        for command in ["QUIT", "PING"] {
            let _ = redis::cmd(command).exec_async(&mut manager.clone()).await;
        }
        self.dial().await
    }
}

#[derive(Debug)]
enum Transport {
    Own(MultiplexedConnection),
    Managed(ConnectionManager),
}

#[derive(Debug)]
pub(super) struct Connection {
    transport: Transport,
    /// When the first request since the last reply was sent. Callers who leave early never see a timeout.
    unanswered_since: AtomicU64,
}

impl Connection {
    pub(super) async fn invoke<T: FromRedisValue>(&self, script: &ScriptInvocation<'_>) -> RedisResult<T> {
        self.unanswered_since.fetch_min(Timestamp::now().0, Relaxed);
        let reply = match &self.transport {
            Transport::Own(connection) => script.invoke_async(&mut connection.clone()).await,
            Transport::Managed(manager) => script.invoke_async(&mut manager.clone()).await,
        };
        self.unanswered_since.store(Timestamp::NEVER.0, Relaxed);
        reply
    }

    pub(super) fn is_silent(&self, now: Timestamp) -> bool {
        now.since(Timestamp(self.unanswered_since.load(Relaxed))) > ANSWER_WAIT
    }
}
