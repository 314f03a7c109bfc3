//! Stands between its clients and a server on loopback, and loses the server's replies.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::io::{AsyncReadExt, AsyncWriteExt, copy};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

/// What becomes of a connection at its next reply. The request has reached the server by then.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cut {
    /// It closes.
    Close,
    /// It stays open, and never answers again.
    Silence,
}

/// Relays connections until it is told to cut them.
pub struct Proxy(watch::Sender<()>, Arc<AtomicUsize>);

impl Proxy {
    /// Makes `url` lead through the proxy, which ends with the runtime.
    pub async fn before(url: &mut String, cut: Cut) -> Self {
        let (start, rest) = url.split_once("127.0.0.1:").expect("the test servers are on loopback");
        let (port, database) = rest.split_once('/').unwrap();
        let port: u16 = port.parse().unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        *url = format!("{start}{}/{database}", listener.local_addr().unwrap());
        let proxy = Self(watch::Sender::new(()), Arc::default());
        let (cuts, opened) = (proxy.0.clone(), Arc::clone(&proxy.1));
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                opened.fetch_add(1, Relaxed);
                tokio::spawn(relay(client, port, cuts.subscribe(), cut));
            }
        });
        proxy
    }

    /// How many connections have been opened.
    pub fn opened(&self) -> usize {
        self.1.load(Relaxed)
    }

    /// Cuts the connections that are open now. New ones work.
    pub fn cut(&self) {
        self.0.send_replace(());
    }
}

async fn relay(mut client: TcpStream, port: u16, cuts: watch::Receiver<()>, cut: Cut) -> io::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) = (client.split(), server.split());
    let replies = async {
        let mut buffer = vec![0; 8192];
        loop {
            let length = from_server.read(&mut buffer).await?;
            match cuts.has_changed().unwrap_or(true).then_some(cut) {
                None if length > 0 => to_client.write_all(&buffer[..length]).await?,
                Some(Cut::Silence) => std::future::pending().await,
                _ => return Ok(()),
            }
        }
    };
    tokio::select! {
        ended = copy(&mut from_client, &mut to_server) => ended.map(drop),
        ended = replies => ended,
    }
}
