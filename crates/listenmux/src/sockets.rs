//! Listening sockets.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Context;
use prometheus::IntCounter;
use tokio::net::{TcpListener, TcpSocket, TcpStream};

/// A whole fleet may reconnect at once. The kernel lowers this to its own maximum.
const BACKLOG: u32 = 65_535;
const ERROR_PAUSE: Duration = Duration::from_millis(50);

pub fn bind(address: SocketAddr) -> anyhow::Result<TcpListener> {
    let listen = || -> io::Result<_> {
        let socket = if address.is_ipv4() {
            TcpSocket::new_v4()
        } else {
            TcpSocket::new_v6()
        }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    listen().with_context(|| format!("cannot listen on {address}"))
}

/// The next connection. If the process has no descriptor left after all, it waits for one, and clients wait in the backlog.
pub async fn accept(listener: &TcpListener, errors: &IntCounter) -> (TcpStream, SocketAddr) {
    let mut is_logged = false;
    loop {
        match listener.accept().await {
            Ok(accepted) => return accepted,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                errors.inc();
                if !std::mem::replace(&mut is_logged, true) {
                    tracing::warn!(%error, "cannot accept connections");
                }
                tokio::time::sleep(ERROR_PAUSE).await;
            }
        }
    }
}
