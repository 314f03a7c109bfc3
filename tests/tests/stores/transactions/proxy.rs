//! A loopback proxy to PostgreSQL that keeps what clients send, and spoils the first commit after it is told to.

use std::sync::Arc;

use parking_lot::Mutex;
use sqlx::postgres::PgConnectOptions;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Loss {
    /// The connection closes before the server gets the commit.
    Request,
    /// It closes after the server has committed.
    Reply,
    /// The server commits, and the connection stays open and silent.
    Silence,
}

pub(crate) struct Proxy {
    pub(crate) options: PgConnectOptions,
    pub(crate) sent: Arc<Mutex<Vec<u8>>>,
    next_loss: Arc<Mutex<Option<Loss>>>,
}

impl Proxy {
    pub(crate) async fn to(server: &PgConnectOptions) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let options = server.clone().port(listener.local_addr().unwrap().port());
        let (port, sent, next_loss) = (server.get_port(), Arc::default(), Arc::default());
        let proxy = Self { options, sent: Arc::clone(&sent), next_loss: Arc::clone(&next_loss) };
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, port, Arc::clone(&sent), Arc::clone(&next_loss)));
            }
        });
        proxy
    }

    pub(crate) fn spoil_next_commit(&self, loss: Loss) {
        *self.next_loss.lock() = Some(loss);
    }
}

async fn relay(
    mut client: TcpStream,
    port: u16,
    sent: Arc<Mutex<Vec<u8>>>,
    next_loss: Arc<Mutex<Option<Loss>>>,
) -> std::io::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
    let mut loss = None;
    loop {
        let (mut request, mut reply) = (Vec::with_capacity(8192), Vec::with_capacity(8192));
        let read = tokio::select! {
            read = client.read_buf(&mut request) => read?,
            read = server.read_buf(&mut reply) => read?,
        };
        sent.lock().extend(&request);
        if request.ends_with(b"COMMIT\0") || request.ends_with(b"COMMIT AND CHAIN\0") {
            loss = next_loss.lock().take();
        }
        if read == 0 || loss == Some(Loss::Request) || (loss == Some(Loss::Reply) && !reply.is_empty()) {
            return Ok(());
        }
        server.write_all(&request).await?;
        if loss.is_none() {
            client.write_all(&reply).await?;
        }
    }
}
