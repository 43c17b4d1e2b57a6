//! An HTTP/1.1 connection. hyper serves it until a stream is accepted, and then gives up the socket.

use std::convert::Infallible;
use std::future::poll_fn;
use std::io::{self, Write};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Duration;

use futures_util::FutureExt;
use http::header::CONNECTION;
use http::response::Parts;
use http::{HeaderValue, Request, Response, Version};
use hyper::body::Incoming;
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use listenmux_hub::sink::Socket;
use listenmux_hub::{Framing, Stream};
use listenmux_upstream::body::Body;
use listenmux_upstream::http_transport::into_body;
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;

use super::{Downstream, MAX_HEAD_BYTES, Transport};
use crate::reply::Reply;
use crate::stack::RequestBody;

/// Caps what the kernel holds for a stream whose client does not read. Linux doubles it.
const SEND_BUFFER_BYTES: usize = 32 << 10;
/// How long input is discarded after the last response, so that a reset does not destroy that response.
const LINGER: Duration = Duration::from_secs(1);

struct Accepted {
    head: Parts,
    stream: Box<Stream>,
    /// An HTTP/1.0 client, such as nginx by default, reads until the connection closes.
    is_chunked: bool,
}

pub(super) async fn serve(
    downstream: &'static Downstream,
    transport: impl Transport,
    request_timeout: Duration,
) -> io::Result<()> {
    let accepted = Arc::new(Mutex::new(None));
    let service = service_fn(|request| respond(downstream, request, accepted.clone()));
    let mut connection = Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(request_timeout)
        .max_header_size(MAX_HEAD_BYTES)
        // Copying a small message into one buffer costs less than a vectored write.
        .writev(false)
        .serve_connection(TokioIo::new(transport), service);
    let mut closing = pin!(downstream.phase.closing.cancelled().fuse());
    let outcome = poll_fn(|cx| {
        if closing.as_mut().poll(cx).is_ready() {
            Pin::new(&mut connection).graceful_shutdown();
        }
        match connection.poll_without_shutdown(cx) {
            Poll::Pending => accepted
                .lock()
                .take()
                .map_or(Poll::Pending, |accepted| Poll::Ready(Ok(Some(accepted)))),
            Poll::Ready(outcome) => Poll::Ready(outcome.map(|()| None)),
        }
    })
    .await;

    let mut transport = connection.into_parts().io.into_inner();
    if let Ok(Some(Accepted {
        head,
        stream,
        is_chunked,
    })) = outcome
    {
        socket2::SockRef::from(transport.tcp()).set_send_buffer_size(SEND_BUFFER_BYTES)?;
        let framing = if is_chunked {
            Framing::ChunkedEvents
        } else {
            Framing::Events
        };
        downstream.hubs.attach(
            *stream,
            Socket(transport.detached()?),
            encode_head(&head, is_chunked)?,
            framing,
        );
        return Ok(());
    }
    let linger = async {
        transport.shutdown().await?;
        match downstream.phase.closing.is_cancelled() {
            true => Ok(0),
            false => tokio::io::copy(&mut transport, &mut tokio::io::sink()).await,
        }
    };
    let _ = tokio::time::timeout(LINGER, linger).await;
    outcome.map(drop).map_err(io::Error::other)
}

/// A stream's response never reaches hyper.
fn respond(
    downstream: &'static Downstream,
    request: Request<Incoming>,
    accepted: Arc<Mutex<Option<Accepted>>>,
) -> impl Future<Output = Result<Response<Body>, Infallible>> + Unpin {
    let is_chunked = request.version() != Version::HTTP_10;
    let mut handling = downstream
        .stack
        .handle(request.map(RequestBody::Http1))
        .fuse();
    poll_fn(move |cx| {
        let (mut head, reply) = ready!(handling.poll_unpin(cx)).into_parts();
        match reply {
            Reply::Content(content) => {
                if !downstream.phase.is_ready() {
                    head.headers
                        .insert(CONNECTION, HeaderValue::from_static("close"));
                }
                Poll::Ready(Ok(Response::from_parts(head, into_body(content))))
            }
            Reply::Stream(stream) => {
                *accepted.lock() = Some(Accepted {
                    head,
                    stream,
                    is_chunked,
                });
                Poll::Pending
            }
        }
    })
}

fn encode_head(head: &Parts, is_chunked: bool) -> io::Result<Vec<u8>> {
    let mut out = Vec::with_capacity(512);
    write!(out, "HTTP/1.1 {}\r\nconnection: close\r\n", head.status)?;
    for (name, value) in &head.headers {
        out.extend(
            [name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"]
                .into_iter()
                .flatten(),
        );
    }
    out.extend_from_slice(if is_chunked {
        b"transfer-encoding: chunked\r\n\r\n"
    } else {
        b"\r\n"
    });
    Ok(out)
}
