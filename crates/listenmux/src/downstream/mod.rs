//! Clients' connections and requests.

mod accept;
mod exchange;
pub mod guard;
mod http1;
mod http2;
mod listen;
mod relay;
mod route;
mod unshared;

use std::io;
use std::time::Duration;

use http::Response;
use tokio::net::TcpStream;

pub use self::accept::{accept, bind};
use crate::admission::Share;
use crate::body::Body;
use crate::gateway::Gateway;
use crate::streams::Stream;

/// The largest request head.
const MAX_HEAD_BYTES: usize = 64 << 10;

/// The body of an answer. A stream leaves its connection's task and goes to the hub.
pub enum Reply {
    Body(Body),
    Stream(Box<Stream>),
}

impl Default for Reply {
    fn default() -> Self {
        Self::Body(Body::default())
    }
}

fn reply(response: Response<Body>) -> Response<Reply> {
    response.map(Reply::Body)
}

pub async fn serve_connection(gateway: &'static Gateway, socket: std::net::TcpStream) {
    let _counted = Share::take(&gateway.admission.connections, 1, usize::MAX);
    if let Err(error) = negotiate(gateway, socket).await {
        tracing::debug!(%error, "a connection failed");
    }
}

async fn negotiate(gateway: &'static Gateway, socket: std::net::TcpStream) -> io::Result<()> {
    let limits = gateway.snapshot.load().config.limits.clone();
    let socket = TcpStream::from_std(socket)?;
    socket.set_nodelay(true)?;
    // Frees what a vanished or frozen peer holds. The hub's own timeout comes first, so that streams are counted.
    #[cfg(target_os = "linux")]
    socket2::SockRef::from(&socket).set_tcp_user_timeout(Some(*limits.stall_timeout + Duration::from_secs(5)))?;
    let is_http2 = tokio::select! {
        biased;
        sniffed = tokio::time::timeout(*limits.request_timeout, starts_with_http2_preface(&socket)) => sniffed??,
        () = gateway.closing.cancelled() => return Ok(()),
    };
    // Boxed, so that a connection pays only for the protocol that it speaks.
    if is_http2 {
        Box::pin(http2::serve(gateway, socket, *limits.request_timeout)).await
    } else {
        Box::pin(http1::serve(gateway, socket, *limits.request_timeout)).await
    }
}

async fn starts_with_http2_preface(socket: &TcpStream) -> io::Result<bool> {
    const START: &[u8] = b"PRI";
    loop {
        let mut start = [0; START.len()];
        let seen = socket.peek(&mut start).await?;
        if seen == 0 || seen == START.len() || !START.starts_with(&start[..seen]) {
            return Ok(start == START);
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}
