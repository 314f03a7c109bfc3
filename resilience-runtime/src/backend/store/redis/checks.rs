//! Refuses a Redis server that can lose records, or that holds another release's.

use std::collections::HashMap;
use std::sync::OnceLock;

use futures_util::future::BoxFuture;
use redis::aio::ConnectionLike;
use redis::{Cmd, FromRedisValue, InfoDict, RedisResult};

use super::layout::Layout;
use crate::redis_link::{Checks, DialError, Transport};

struct Setting {
    name: &'static str,
    /// Its field in `INFO`, if it has one.
    info: Option<&'static str>,
    safe: &'static str,
    /// What any other value lets happen.
    harm: &'static str,
}

const EVICTION: Setting = Setting {
    name: "maxmemory-policy",
    info: Some("maxmemory_policy"),
    safe: "noeviction",
    harm: "it evicts records when memory is short",
};

const PERSISTENCE: [Setting; 3] = [
    Setting { name: "appendonly", info: Some("aof_enabled"), safe: "yes", harm: "a restart forgets records" },
    Setting { name: "appendfsync", info: None, safe: "always", harm: "a power failure forgets the latest records" },
    Setting {
        name: "no-appendfsync-on-rewrite",
        info: None,
        safe: "no",
        harm: "a power failure during a rewrite forgets the latest records",
    },
];

#[derive(Debug, Default)]
pub(super) struct ServerChecks {
    /// Set once the store has read which layout its records have.
    pub(super) layout: OnceLock<Layout>,
    pub(super) accepts_eviction: bool,
    pub(super) accepts_weak_persistence: bool,
    /// An eviction policy that was found while the store was opening. Its opener logs that, once for all nodes.
    pub(super) evicted_at_open: OnceLock<String>,
}

impl Checks for ServerChecks {
    fn run<'a>(&'a self, server: &'a mut Transport) -> BoxFuture<'a, Result<(), DialError>> {
        Box::pin(async move {
            self.check_settings(server).await?;
            self.check_layout(server).await?;
            if self.accepts_eviction
                && let Ok(Some(policy)) = EVICTION.read(server).await
                && policy != EVICTION.safe
            {
                match self.layout.get() {
                    Some(_) => warn_of_eviction(&policy),
                    None => drop(self.evicted_at_open.set(policy)),
                }
            }
            Ok(())
        })
    }
}

impl ServerChecks {
    async fn check_layout(&self, connection: &mut impl ConnectionLike) -> Result<(), DialError> {
        let Some(layout) = self.layout.get() else { return Ok(()) };
        match layout.stamp().invoke_async::<String>(connection).await {
            // Another node has the stamp, and this one must serve even while that one is down.
            Err(error) if error.is_cluster_error() => Ok(()),
            found => layout.confirm(&found?).map_err(DialError::Refused),
        }
    }

    async fn check_settings(&self, connection: &mut impl ConnectionLike) -> Result<(), DialError> {
        let mut complaints = Vec::new();
        for (accepted, settings, waiver) in [
            (self.accepts_eviction, &[EVICTION][..], "accept_eviction"),
            (self.accepts_weak_persistence, &PERSISTENCE[..], "accept_weak_persistence"),
        ] {
            let mut risks = Vec::new();
            for setting in settings.iter().filter(|_| !accepted) {
                risks.extend(setting.risk(connection).await?);
            }
            if !risks.is_empty() {
                let risks = risks.join("; ");
                complaints.push(format!("{risks}. To accept that, connect with `RedisStore::builder().{waiver}()`"));
            }
        }
        if complaints.is_empty() {
            return Ok(());
        }
        let complaints = complaints.join(". Also, ");
        Err(DialError::Refused(format!(
            "this Redis server may lose records, and an operation whose record is lost can run twice: {complaints}"
        )))
    }
}

/// Whoever accepted every loss only to get past a hidden `CONFIG` may not know that the server evicts.
pub(super) fn warn_of_eviction(setting: &str) {
    tracing::warn!(target: "resilience", event = "redis_evicts", setting, "this Redis server can evict records");
}

impl Setting {
    async fn risk(&self, connection: &mut impl ConnectionLike) -> RedisResult<Option<String>> {
        let Self { name, info, safe, harm } = self;
        let commands = if info.is_some() { "`CONFIG GET` or `INFO`" } else { "`CONFIG GET`" };
        Ok(match self.read(connection).await? {
            Some(value) if value == *safe => None,
            Some(value) => Some(format!("`{name}` is `{value}`, so {harm} (set it to `{safe}`)")),
            None => Some(format!("`{name}` cannot be read (allow {commands}; it must be `{safe}`)")),
        })
    }

    async fn read(&self, connection: &mut impl ConnectionLike) -> RedisResult<Option<String>> {
        let config = ask::<HashMap<String, String>>(connection, redis::cmd("CONFIG").arg("GET").arg(self.name)).await?;
        let value = config.and_then(|mut values| values.remove(self.name));
        let (None, Some(field)) = (&value, self.info) else { return Ok(value) };
        let info = ask::<InfoDict>(connection, &redis::cmd("INFO")).await?;
        Ok(info.and_then(|info| info.get::<String>(field)).map(|value| match &*value {
            "0" => "no".to_owned(),
            "1" => "yes".to_owned(),
            _ => value,
        }))
    }
}

/// `None` if the server hides the command, as hosted ones often do.
async fn ask<T: FromRedisValue>(connection: &mut impl ConnectionLike, command: &Cmd) -> RedisResult<Option<T>> {
    match command.query_async(connection).await {
        Err(error) if matches!(error.code(), Some("ERR" | "NOPERM")) => Ok(None),
        reply => reply.map(Some),
    }
}
