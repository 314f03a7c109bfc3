//! A Redis server of a test's own, whose settings it may change.

#[path = "redis_address.rs"]
mod address;
#[path = "redis_outages.rs"]
mod outages;
#[path = "redis_tls.rs"]
mod tls;

use std::path::PathBuf;
use std::process::Stdio;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, FromRedisValue};
use resilience_tests::own_redis;
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::support::eventually;

pub(crate) struct Server {
    pub(crate) url: String,
    socket: PathBuf,
    admin: MultiplexedConnection,
    _process: Child,
    _folder: TempDir,
}

impl Server {
    /// With safe settings, and then `options`. It listens on a socket file, so no port can be taken.
    pub(crate) async fn start(options: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().join("socket");
        let process = Command::new(own_redis::program())
            .args(["--port", "0", "--save", "", "--appendonly", "yes", "--appendfsync", "always", "--unixsocket"])
            .arg(&socket)
            .args(options.split_whitespace())
            .current_dir(&folder)
            .stdout(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let url = format!("redis+unix://{}", socket.display());
        let client = Client::open(&*url).unwrap();
        let patient = AsyncConnectionConfig::new().set_response_timeout(None);
        let mut admin = None;
        let connect = async || {
            admin = client.get_multiplexed_async_connection_with_config(&patient).await.ok();
            admin.is_some()
        };
        eventually("Redis starts", connect).await;
        Self { url, socket, admin: admin.unwrap(), _process: process, _folder: folder }
    }

    pub(crate) async fn ask<T: FromRedisValue>(&self, command: &str) -> T {
        let words: Vec<_> = command.split(' ').collect();
        redis::Cmd::new().arg(words).query_async(&mut self.admin.clone()).await.unwrap()
    }

    pub(crate) async fn tell(&self, command: &str) {
        self.ask::<redis::Value>(command).await;
    }
}
