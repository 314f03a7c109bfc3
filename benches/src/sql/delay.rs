//! A loopback proxy that makes the server a millisecond away.
//!
//! It has threads of its own, because tokio's timers would round each delay up to the next millisecond.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc::sync_channel;
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

const DELAY: Duration = Duration::from_millis(1);

/// Where the proxy listens, until the process ends.
pub(super) fn before(host: &str, port: u16) -> io::Result<SocketAddr> {
    let (listener, server) = (TcpListener::bind("127.0.0.1:0")?, (host.to_owned(), port));
    let address = listener.local_addr()?;
    spawn(move || {
        for client in listener.incoming().map_while(Result::ok) {
            // The client sees its connection close.
            let _ = TcpStream::connect(&server).and_then(|server| relay(client, server));
        }
    });
    Ok(address)
}

fn relay(mut client: TcpStream, mut server: TcpStream) -> io::Result<()> {
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (mut from_client, mut to_server) = (client.try_clone()?, server.try_clone()?);
    let (delayed, due) = sync_channel(64);
    spawn(move || {
        let _ = io::copy(&mut from_client, &mut to_server);
        to_server.shutdown(Shutdown::Both)
    });
    spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = server.read(&mut buffer)
            && delayed.send((Instant::now() + DELAY, buffer[..length].to_vec())).is_ok()
        {}
    });
    spawn(move || {
        for (at, reply) in due {
            sleep(at.saturating_duration_since(Instant::now()));
            client.write_all(&reply)?;
        }
        client.shutdown(Shutdown::Both)
    });
    Ok(())
}
