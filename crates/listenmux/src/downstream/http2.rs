//! An HTTP/2 connection, on `h2` itself: hyper would keep a task for each stream.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use h2::RecvStream;
use h2::server::{Builder, SendResponse};
use http::header::CONNECTION;
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Frame};

use super::{MAX_HEAD_BYTES, Reply, Transport, route};
use crate::body::{Body, BoxError};
use crate::gateway::Gateway;
use crate::streams::sink::Http2;

const MAX_STREAMS_PER_CONNECTION: u32 = 16_384;
/// What `h2` holds for one stream whose connection is not being read.
const SEND_BUFFER_BYTES: usize = 16 << 10;
const WINDOW_BYTES: u32 = 1 << 20;

pub(super) async fn serve(
    gateway: &'static Gateway,
    transport: impl Transport,
    request_timeout: Duration,
) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    socket2::SockRef::from(transport.tcp()).set_tcp_notsent_lowat(128 << 10)?;
    let handshake = Builder::new()
        .max_concurrent_streams(MAX_STREAMS_PER_CONNECTION)
        .max_pending_accept_reset_streams(MAX_STREAMS_PER_CONNECTION as usize)
        .max_header_list_size(MAX_HEAD_BYTES as u32)
        .max_send_buffer_size(SEND_BUFFER_BYTES)
        .initial_window_size(WINDOW_BYTES)
        .initial_connection_window_size(WINDOW_BYTES)
        .handshake(transport);
    let mut connection = tokio::time::timeout(request_timeout, handshake).await?.map_err(io::Error::other)?;

    // GOAWAY comes before the first stream is drained, so that its client listens again elsewhere.
    let leaving = if gateway.draining.is_cancelled() { &gateway.closing } else { &gateway.draining };
    let mut leaving = pin!(leaving.cancelled().fuse());
    let mut idle_check = tokio::time::interval(request_timeout / 2);
    let mut idle_checks = 0;
    loop {
        tokio::select! {
            biased;
            () = &mut leaving => connection.graceful_shutdown(),
            _ = idle_check.tick() => {
                idle_checks = if connection.has_streams() { 0 } else { idle_checks + 1 };
                match idle_checks {
                    ..3 => {}
                    3 => connection.graceful_shutdown(),
                    _ => return Ok(()),
                }
            }
            accepted = connection.accept() => {
                let Some(accepted) = accepted else { return Ok(()) };
                let (request, sender) = accepted.map_err(io::Error::other)?;
                idle_checks = 0;
                // A future that the stream's wakers may outlive is boxed, so that they keep only its shell.
                tokio::spawn(Box::pin(respond(gateway, request, sender)));
                tokio::task::coop::consume_budget().await;
            }
        }
    }
}

async fn respond(
    gateway: &'static Gateway,
    request: Request<RecvStream>,
    mut sender: SendResponse<Bytes>,
) -> Result<(), BoxError> {
    let (mut head, reply) = tokio::select! {
        biased;
        response = route::handle(gateway, request.map(RequestBody)) => response.into_parts(),
        _ = poll_fn(|cx| sender.poll_reset(cx)) => return Ok(()),
    };
    head.headers.remove(CONNECTION);
    let is_empty = matches!(&reply, Reply::Body(body) if body.is_end_stream());
    let sink = Http2(sender.send_response(Response::from_parts(head, ()), is_empty)?);
    match reply {
        Reply::Stream(stream) => stream.attach(sink, Vec::new(), false),
        Reply::Body(_) if is_empty => {}
        Reply::Body(body) => pipe(body, sink, *gateway.snapshot.load().config.limits.stall_timeout).await?,
    }
    Ok(())
}

/// On an error the sink is dropped unfinished, which resets the stream.
async fn pipe(mut body: Body, mut sink: Http2, stall_timeout: Duration) -> Result<(), BoxError> {
    loop {
        let frame = tokio::select! {
            biased;
            frame = body.frame() => frame,
            _ = poll_fn(|cx| sink.0.poll_reset(cx)) => return Ok(()),
        };
        let Some(frame) = frame else { return Ok(sink.0.send_data(Bytes::new(), true)?) };
        let mut data = frame?.into_data().unwrap_or_default();
        while !data.is_empty() {
            let room = tokio::time::timeout(stall_timeout, poll_fn(|cx| sink.poll_room(cx, data.len()))).await??;
            let is_last = room == data.len() && body.is_end_stream();
            sink.0.send_data(data.split_to(room), is_last)?;
            if is_last {
                return Ok(());
            }
        }
    }
}

struct RequestBody(RecvStream);

impl hyper::body::Body for RequestBody {
    type Data = Bytes;
    type Error = h2::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, h2::Error>>> {
        let Some(data) = ready!(self.0.poll_data(cx)?) else { return Poll::Ready(None) };
        self.0.flow_control().release_capacity(data.len())?;
        Poll::Ready(Some(Ok(Frame::data(data))))
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }
}
