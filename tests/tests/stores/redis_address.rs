//! An address on loopback that leads to one server or another, or to none, and counts its connections.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use tokio::io::{AsyncReadExt, AsyncWriteExt, copy};
use tokio::net::{TcpListener, TcpStream, UnixStream};
use tokio::sync::watch;

use super::Server;

/// Redis 6.2.6's words for a write that `redis.call` made on a replica, and for one that `redis.pcall` made.
pub(super) const REDIS_6: [&str; 2] = [
    "-ERR Error running script (call to f_0): @user_script:15: @user_script: 15: -READONLY You can't write against a read only replica.\r\n",
    "-@user_script: 38: -READONLY You can't write against a read only replica.\r\n",
];

#[derive(Clone, Debug, Default)]
pub(super) struct Route {
    /// Where new connections lead. With none, they are closed at once.
    pub(super) socket: Option<PathBuf>,
    /// A connection that meets this with a reply never answers again.
    pub(super) silent: bool,
    /// Said in place of a server's `READONLY`.
    pub(super) read_only: Option<&'static str>,
}

pub(super) struct Address {
    pub(super) url: String,
    route: watch::Sender<Route>,
    connections: Arc<AtomicUsize>,
}

impl Address {
    /// It ends with the runtime.
    pub(super) async fn of(server: &Server) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("redis://{}", listener.local_addr().unwrap());
        let (route, routes) = watch::channel(Route { socket: Some(server.socket.clone()), ..Route::default() });
        let connections = Arc::<AtomicUsize>::default();
        let count = Arc::clone(&connections);
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                count.fetch_add(1, SeqCst);
                tokio::spawn(relay(client, routes.clone()));
            }
        });
        Self { url, route, connections }
    }

    pub(super) fn change(&self, change: impl FnOnce(&mut Route)) {
        self.route.send_modify(change);
    }

    pub(super) fn lead_to(&self, server: &Server) {
        self.change(|route| (route.socket, route.silent) = (Some(server.socket.clone()), false));
    }

    pub(super) fn connections(&self) -> usize {
        self.connections.load(SeqCst)
    }
}

async fn relay(mut client: TcpStream, routes: watch::Receiver<Route>) -> io::Result<()> {
    let Some(socket) = routes.borrow().socket.clone() else { return Ok(()) };
    let mut server = UnixStream::connect(socket).await?;
    client.set_nodelay(true)?;
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) = (client.split(), server.split());
    let replies = async {
        let mut buffer = vec![0; 1 << 16];
        loop {
            let length = from_server.read(&mut buffer).await?;
            let (reply, route) = (&buffer[..length], routes.borrow().clone());
            match route.read_only {
                _ if length == 0 || route.socket.is_none() => return Ok(()),
                _ if route.silent => std::future::pending().await,
                Some(words) if String::from_utf8_lossy(reply).contains("-READONLY") => {
                    to_client.write_all(words.as_bytes()).await?;
                }
                _ => to_client.write_all(reply).await?,
            }
        }
    };
    tokio::select! {
        ended = copy(&mut from_client, &mut to_server) => ended.map(drop),
        ended = replies => ended,
    }
}
