//! An HTTP/1.1 connection. hyper has it only while requests are coming: an idle one, like a stream, is a bare socket.

mod activity;
mod busy;
mod half_closed;
mod observed;

use std::io::{self, Write};
use std::time::Duration;

use bytes::Bytes;
use http::response::Parts;
use listenmux_core::budget::NoRoom;
use listenmux_hub::{Framing, Opening, Stream};
use listenmux_runtime::clock;
use listenmux_upstream::Refusal;
use tokio::io::AsyncWriteExt;

use self::busy::Outcome;
use super::{Downstream, Peer, Transport};

/// Caps what the kernel holds for a stream whose client does not read. Linux doubles it.
const SEND_BUFFER_BYTES: usize = 32 << 10;
/// How long input is discarded after the last response, so that a reset does not destroy that response.
const LINGER: Duration = Duration::from_secs(1);
/// hyper's state, and its two buffers at their first size.
const HYPER_BYTES: usize = 20 << 10;

/// A request that has become a stream.
struct Accepted {
    head: Parts,
    stream: Box<(Stream, Opening)>,
    /// An HTTP/1.0 client, such as nginx by default, reads until the connection closes.
    is_chunked: bool,
}

pub(super) async fn serve<T: Transport>(
    downstream: &'static Downstream,
    mut transport: T,
    mut peer: Peer,
) -> io::Result<()> {
    let closing = &downstream.phase.closing;
    let (mut unread, mut idle_since) = (Bytes::new(), clock::now());
    loop {
        if peer.charge.resize(T::RESTING_BYTES + HYPER_BYTES).is_err() {
            return Box::pin(turn_away(transport)).await;
        }
        let serving = busy::serve(downstream, &mut transport, &mut peer, unread, idle_since);
        (unread, idle_since) = match Box::pin(serving).await {
            Outcome::Idle { unread, since } => (unread, since),
            Outcome::Stream(accepted) => return attach(downstream, transport, peer, *accepted),
            Outcome::Closed(outcome) => {
                peer.presence.set_idle(clock::now());
                let _ = peer.charge.resize(T::RESTING_BYTES);
                Box::pin(close(transport, !closing.is_cancelled())).await;
                return outcome;
            }
        };
        if unread.is_empty() {
            peer.charge
                .resize(T::RESTING_BYTES)
                .map_err(io::Error::other)?;
            tokio::select! {
                biased;
                ready = transport.tcp().readable() => ready?,
                () = closing.cancelled() => break,
                () = clock::sleep_until(Some(idle_since + peer.request_timeout)) => break,
            }
        }
    }
    Box::pin(close(transport, false)).await;
    Ok(())
}

fn attach(
    downstream: &Downstream,
    transport: impl Transport,
    peer: Peer,
    accepted: Accepted,
) -> io::Result<()> {
    socket2::SockRef::from(transport.tcp()).set_send_buffer_size(SEND_BUFFER_BYTES)?;
    let framing = if accepted.is_chunked {
        Framing::ChunkedEvents
    } else {
        Framing::Events
    };
    let head = encode_head(&accepted.head, accepted.is_chunked)?;
    let sink = transport.into_sink(peer.charge)?;
    let (stream, opening) = *accepted.stream;
    downstream.hubs.attach(stream, opening, sink, head, framing);
    Ok(())
}

async fn close(mut transport: impl Transport, lingers: bool) {
    let closing = async {
        transport.shutdown().await?;
        if !lingers {
            return Ok(());
        }
        loop {
            transport.tcp().readable().await?;
            // The buffer is gone before the next wait, so a lingering connection holds none.
            match transport.tcp().try_read(&mut [0; 16 << 10]) {
                Ok(0) => break,
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
                _ => tokio::task::coop::consume_budget().await,
            }
        }
        Ok(())
    };
    // Either way the connection is over.
    let _: Result<io::Result<()>, _> = tokio::time::timeout(LINGER, closing).await;
}

/// Answers 503 without reading a request, for a client that has no room even for that.
pub(super) async fn turn_away(mut transport: impl Transport) -> io::Result<()> {
    let body = Refusal::from(NoRoom).error.response(None);
    let response = format!(
        "HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\nretry-after: 2\r\n\
         content-type: application/json\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    );
    tokio::time::timeout(LINGER, transport.write_all(response.as_bytes())).await??;
    close(transport, true).await;
    Ok(())
}

fn encode_head(head: &Parts, is_chunked: bool) -> io::Result<Vec<u8>> {
    let mut out = Vec::with_capacity(512);
    write!(out, "HTTP/1.1 {}\r\nconnection: close\r\n", head.status)?;
    for (name, value) in &head.headers {
        for piece in [name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"] {
            out.extend_from_slice(piece);
        }
    }
    if is_chunked {
        out.extend_from_slice(b"transfer-encoding: chunked\r\n");
    }
    out.extend_from_slice(b"\r\n");
    Ok(out)
}
