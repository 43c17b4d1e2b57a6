//! Listening sockets.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::task::{self, Poll};
use std::time::Duration;

use anyhow::Context;
use listenfd::ListenFd;
use prometheus::IntCounter;
use tokio::net::{TcpListener, TcpSocket};

/// A whole fleet may reconnect at once. The kernel lowers this to its own maximum.
const BACKLOG: u32 = 65_535;
const ERROR_PAUSE: Duration = Duration::from_millis(50);
/// How long handshakes that have begun get to finish. A client sends a lost SYN again after a second.
const LAST_HANDSHAKES: Duration = Duration::from_millis(500);

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {0}")]
pub struct CannotListen(SocketAddr);

/// With `reuses_port`, other processes of the same user may listen there too.
pub fn bind(address: SocketAddr, reuses_port: bool) -> anyhow::Result<TcpListener> {
    let listen = || -> io::Result<_> {
        let socket = if address.is_ipv4() {
            TcpSocket::new_v4()
        } else {
            TcpSocket::new_v6()
        }?;
        socket.set_reuseaddr(true)?;
        socket.set_reuseport(reuses_port)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    listen().context(CannotListen(address))
}

/// The sockets that systemd has passed: the clients' first, and then the admin listener's.
pub fn inherited() -> anyhow::Result<[Option<TcpListener>; 2]> {
    let mut passed = ListenFd::from_env();
    let mut take = |index| -> io::Result<_> {
        let Some(listener) = passed.take_tcp_listener(index)? else {
            return Ok(None);
        };
        listener.set_nonblocking(true)?;
        TcpListener::from_std(listener).map(Some)
    };
    let problem =
        "cannot use the sockets from systemd: expected ListenStream with an address and a port";
    Ok([take(0).context(problem)?, take(1).context(problem)?])
}

/// Leaves a reused port to the other process. Keep accepting until this returns, and then close the listener.
///
/// Closing resets the connections that the kernel has queued for this listener. So it first takes no more: a SYN that
/// comes its way is dropped, and is sent again when only the other listener is left.
pub async fn step_aside(listener: &impl AsFd) {
    #[cfg(target_os = "linux")]
    {
        use socket2::{SockFilter, SockRef};
        const LOAD_BYTE: u16 = 0x30;
        const AND: u16 = 0x54;
        const JUMP_IF_EQUAL: u16 = 0x15;
        const KEEP_BYTES: u16 = 0x06;
        const TCP_FLAGS_OFFSET: u32 = 13;
        const SYN: u32 = 0x02;
        const ACK: u32 = 0x10;
        let drop_first_packets = [
            SockFilter::new(LOAD_BYTE, 0, 0, TCP_FLAGS_OFFSET),
            SockFilter::new(AND, 0, 0, SYN | ACK),
            SockFilter::new(JUMP_IF_EQUAL, 0, 1, SYN),
            SockFilter::new(KEEP_BYTES, 0, 0, 0),
            SockFilter::new(KEEP_BYTES, 0, 0, u32::MAX),
        ];
        if let Err(error) = SockRef::from(listener).attach_filter(&drop_first_packets) {
            tracing::warn!(%error, "connections that arrive as the port is handed over may be reset");
        }
    }
    tokio::time::sleep(LAST_HANDSHAKES).await;
}

/// The next connection. If the process has no descriptor left after all, it waits for one, and clients wait in the backlog.
pub async fn accept<T>(
    mut next: impl FnMut(&mut task::Context<'_>) -> Poll<io::Result<T>>,
    errors: &IntCounter,
) -> T {
    let mut is_logged = false;
    loop {
        match poll_fn(&mut next).await {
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
