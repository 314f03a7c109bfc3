//! One connection to one server, and whether it can still be used.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use redis::aio::{ConnectionLike, ConnectionManager, MultiplexedConnection};
use redis::{Arg, Cmd, Pipeline, RedisFuture, RedisResult, ScriptInvocation, Value};

use super::failure::needs_new_connection;
use super::slots::SlotMap;
use crate::util::clock::Timestamp;

pub(super) struct Request<'a> {
    script: &'a ScriptInvocation<'a>,
    /// `EVALSHA digest count key.. argument..`
    command: Cmd,
}

impl<'a> Request<'a> {
    pub(super) fn new(script: &'a ScriptInvocation<'a>) -> Self {
        Self { script, command: Cmd::invoke_script(script) }
    }

    /// A script with no keys can run on any node, so it does not matter what this gives for one.
    pub(super) fn first_key(&self) -> &[u8] {
        match self.command.args_iter().nth(3) {
            Some(Arg::Simple(key)) => key,
            _ => &[],
        }
    }
}

#[derive(Debug)]
pub(super) struct Connection {
    transport: Transport,
    /// What a server of unknown kind told of its cluster, if it is in one.
    pub(super) slots: Option<SlotMap>,
    /// When the first request since the last reply was sent. Callers who leave early never see a timeout.
    unanswered_since: AtomicU64,
    has_failed: AtomicBool,
}

impl Connection {
    pub(super) fn new(transport: Transport, slots: Option<SlotMap>) -> Self {
        Self { transport, slots, unanswered_since: AtomicU64::new(Timestamp::NEVER.0), has_failed: false.into() }
    }

    /// `asking` is for a node that is importing the slot.
    pub(super) async fn invoke(&self, request: &Request<'_>, asking: bool) -> RedisResult<Value> {
        self.unanswered_since.fetch_min(Timestamp::now().0, Relaxed);
        let reply = self.transport.clone().invoke(request, asking).await;
        self.unanswered_since.store(Timestamp::NEVER.0, Relaxed);
        if reply.as_ref().is_err_and(needs_new_connection) {
            self.has_failed.store(true, Relaxed);
        }
        reply
    }

    pub(super) fn is_usable(&self, answer_wait: Duration) -> bool {
        let silence = Timestamp::now().since(Timestamp(self.unanswered_since.load(Relaxed)));
        !self.has_failed.load(Relaxed) && silence <= answer_wait
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Transport {
    Own(MultiplexedConnection),
    Managed(ConnectionManager),
}

impl Transport {
    async fn invoke(&mut self, request: &Request<'_>, asking: bool) -> RedisResult<Value> {
        match self.query(&request.command, asking).await {
            Err(error) if error.code() == Some("NOSCRIPT") => {
                Box::pin(request.script.load_async(self)).await?;
                self.query(&request.command, asking).await
            }
            reply => reply,
        }
    }

    async fn query(&mut self, command: &Cmd, asking: bool) -> RedisResult<Value> {
        if !asking {
            return self.req_packed_command(command).await?.extract_error();
        }
        // `ASKING` holds for one command, so no other caller's may come between.
        let mut both = redis::pipe();
        both.cmd("ASKING").add_command(command.clone());
        self.req_packed_commands(&both, 0, 2).await?.pop().unwrap_or(Value::Nil).extract_error()
    }
}

impl ConnectionLike for Transport {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        match self {
            Self::Own(connection) => connection.req_packed_command(command),
            Self::Managed(manager) => manager.req_packed_command(command),
        }
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        commands: &'a Pipeline,
        offset: usize,
        count: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        match self {
            Self::Own(connection) => connection.req_packed_commands(commands, offset, count),
            Self::Managed(manager) => manager.req_packed_commands(commands, offset, count),
        }
    }

    fn get_db(&self) -> i64 {
        match self {
            Self::Own(connection) => connection.get_db(),
            Self::Managed(manager) => manager.get_db(),
        }
    }
}
