//! One server process.

use std::fs;
use std::process::{Child, Command, Stdio};

use parking_lot::Mutex;
use redis::{AsyncConnectionConfig, Client, Cmd, FromRedisValue, RedisResult};
use tempfile::TempDir;

use super::{program, until};
use crate::secs;

/// A server that keeps its port over restarts.
pub struct RedisServer {
    port: u16,
    options: String,
    process: Mutex<Option<Child>>,
    folder: TempDir,
}

impl RedisServer {
    /// With the settings that a `RedisStore` asks for, and then `options`, such as `--appendonly no`.
    pub async fn start(options: &str) -> Self {
        for _ in 0..10 {
            // This port, and a cluster's bus 10,000 above it, are below those that the system hands out.
            let (port, folder) = (fastrand::u16(10_000..20_000), tempfile::tempdir().unwrap());
            let server = Self { port, options: options.to_owned(), process: Mutex::new(None), folder };
            if server.launch().await {
                return server;
            }
        }
        panic!("{} does not start with `{options}`", program());
    }

    /// Its port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Its URL.
    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// Runs a command, whose words are split at spaces, on a new connection.
    pub async fn ask<T: FromRedisValue>(&self, command: &str) -> T {
        self.try_ask(command).await.unwrap_or_else(|error| panic!("{command}: {error}"))
    }

    /// As [`ask`](Self::ask), when the reply does not matter.
    pub async fn tell(&self, command: &str) {
        self.ask::<redis::Value>(command).await;
    }

    /// As [`ask`](Self::ask), for a command that may fail.
    pub async fn try_ask<T: FromRedisValue>(&self, command: &str) -> RedisResult<T> {
        // The socket file cannot lead to somebody else's server, as a port that was taken would.
        let client = Client::open(format!("redis+unix://{}", self.folder.path().join("socket").display()))?;
        let wait = Some(secs(30));
        let patient = AsyncConnectionConfig::new().set_connection_timeout(wait).set_response_timeout(wait);
        let mut connection = client.get_multiplexed_async_connection_with_config(&patient).await?;
        Cmd::new().arg(command.split(' ').collect::<Vec<_>>()).query_async(&mut connection).await
    }

    /// Ends it at once, as a crash does.
    pub fn kill(&self) {
        if let Some(mut process) = self.process.lock().take() {
            let _ = process.kill();
            let _ = process.wait();
        }
    }

    /// Freezes it. Its connections stay open, and new ones are accepted and never answered.
    pub fn stall(&self) {
        self.signal("-STOP");
    }

    /// Undoes [`stall`](Self::stall).
    pub fn resume(&self) {
        self.signal("-CONT");
    }

    /// Kills it if it runs, and starts it with what it had saved.
    pub async fn restart(&self) {
        self.kill();
        until("Redis starts again", async || self.launch().await).await;
    }

    /// As [`restart`](Self::restart), with no keys. A node of a cluster keeps its place there.
    pub async fn restart_empty(&self) {
        self.kill();
        for entry in fs::read_dir(&self.folder).unwrap() {
            let path = entry.unwrap().path();
            if !path.ends_with("nodes.conf") {
                fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)).unwrap();
            }
        }
        self.restart().await;
    }

    fn signal(&self, signal: &str) {
        let id = self.process.lock().as_ref().expect("the server was killed").id();
        assert!(Command::new("kill").args([signal, &id.to_string()]).status().unwrap().success());
    }

    /// False if it exits, as it does when its port is taken.
    async fn launch(&self) -> bool {
        let process = Command::new(program())
            .args(["--bind", "127.0.0.1", "--port", &self.port.to_string(), "--unixsocket", "socket"])
            .args(["--save", "", "--appendonly", "yes", "--appendfsync", "always"])
            .args(self.options.split_whitespace())
            .current_dir(&self.folder)
            .stdout(Stdio::null())
            .spawn();
        *self.process.lock() = Some(process.unwrap_or_else(|error| panic!("cannot run {}: {error}", program())));
        let has_exited = || self.process.lock().as_mut().is_none_or(|process| process.try_wait().unwrap().is_some());
        until("Redis starts", async || has_exited() || self.try_ask::<u64>("DBSIZE").await.is_ok()).await;
        !has_exited()
    }
}

impl Drop for RedisServer {
    fn drop(&mut self) {
        self.kill();
    }
}
