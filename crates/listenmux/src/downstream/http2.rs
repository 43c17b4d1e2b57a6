//! An HTTP/2 connection, on `h2` itself: hyper would keep a task for each stream.

use std::future::poll_fn;
use std::io;
use std::net::IpAddr;
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use h2::RecvStream;
use h2::server::{Builder, SendResponse};
use http::header::CONNECTION;
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Body as _;
use listenmux_core::budget::{Charge, Kind};
use listenmux_http1::{Input, MAX_HEAD_BYTES};
use listenmux_hub::Framing;
use listenmux_hub::sink::Http2;
use listenmux_runtime::clock;
use listenmux_upstream::body::{Body, BoxError};
use listenmux_upstream::http_transport::into_body;
use listenmux_upstream::payer::Payer;
use tokio::io::AsyncReadExt;

use super::{Downstream, Peer, Transport};
use crate::reply::Reply;
use crate::stack::{Inbound, RequestBody};

const MAX_STREAMS_PER_CONNECTION: u32 = 16_384;
/// What `h2` holds for one stream whose connection is not being read.
const SEND_BUFFER_BYTES: usize = 16 << 10;
const WINDOW_BYTES: u32 = 1 << 20;
/// The buffers and header tables of `h2`.
const CONNECTION_BYTES: usize = 48 << 10;
/// A request's task, and a short answer that its client does not read.
const REQUEST_BYTES: usize = 4 << 10;

/// `input` is what has been read already.
pub(super) async fn serve<T: Transport>(
    downstream: &'static Downstream,
    transport: T,
    input: Input,
    mut peer: Peer,
) -> io::Result<()> {
    let request_timeout = peer.request_timeout;
    (peer.charge.resize(T::RESTING_BYTES + CONNECTION_BYTES)).map_err(io::Error::other)?;

    let (reader, writer) = tokio::io::split(transport);
    let transport = tokio::io::join(io::Cursor::new(input).chain(reader), writer);
    let handshake = Builder::new()
        .max_concurrent_streams(MAX_STREAMS_PER_CONNECTION)
        .max_pending_accept_reset_streams(MAX_STREAMS_PER_CONNECTION as usize)
        .max_header_list_size(MAX_HEAD_BYTES as u32)
        .max_send_buffer_size(SEND_BUFFER_BYTES)
        .initial_window_size(WINDOW_BYTES)
        .initial_connection_window_size(WINDOW_BYTES)
        .handshake(transport);
    let mut connection = tokio::time::timeout(request_timeout, handshake)
        .await?
        .map_err(io::Error::other)?;

    // GOAWAY comes before the first stream is drained, so that its client listens again elsewhere.
    let phase = downstream.phase;
    let leaving = if phase.draining.is_cancelled() {
        &phase.closing
    } else {
        &phase.draining
    };
    let mut leaving = pin!(leaving.cancelled().fuse());
    let mut retiring = pin!(clock::sleep_until(peer.retires_at).fuse());
    let mut idle_check = tokio::time::interval(request_timeout / 2);
    let mut idle_checks = 0;
    loop {
        tokio::select! {
            biased;
            () = &mut leaving => connection.graceful_shutdown(),
            () = &mut retiring => connection.graceful_shutdown(),
            _ = idle_check.tick() => {
                idle_checks = if connection.has_streams() { 0 } else { idle_checks + 1 };
                match idle_checks {
                    ..3 => {}
                    3 => connection.graceful_shutdown(),
                    _ => return Ok(()),
                }
            }
            accepted = poll_fn(|cx| {
                let accepted = connection.poll_accept(cx);
                match (connection.has_streams(), peer.presence.is_busy()) {
                    (true, false) => peer.presence.set_busy(),
                    (false, true) => peer.presence.set_idle(clock::now()),
                    _ => {}
                }
                accepted
            }) => {
                let Some(accepted) = accepted else { return Ok(()) };
                let (request, mut sender) = accepted.map_err(io::Error::other)?;
                idle_checks = 0;
                match peer.charge.account().charge(Kind::Connections, REQUEST_BYTES) {
                    // A future that the stream's wakers may outlive is boxed, so that they keep only its shell.
                    Ok(charge) => drop(tokio::spawn(Box::pin(respond(downstream, request, sender, charge, peer.address)))),
                    Err(_) => sender.send_reset(h2::Reason::REFUSED_STREAM),
                }
                tokio::task::coop::consume_budget().await;
            }
        }
    }
}

async fn respond(
    downstream: &'static Downstream,
    request: Request<RecvStream>,
    mut sender: SendResponse<Bytes>,
    charge: Charge,
    address: IpAddr,
) -> Result<(), BoxError> {
    let request = request.map(|body| Inbound {
        body: RequestBody::Http2(body),
        from: charge.account().clone(),
        address,
    });
    let (mut head, reply) = tokio::select! {
        biased;
        response = downstream.stack.handle(request) => response.into_parts(),
        _ = poll_fn(|cx| sender.poll_reset(cx)) => return Ok(()),
    };
    head.headers.remove(CONNECTION);
    let payer = head.extensions.remove();
    let head = Response::from_parts(head, ());
    let body = match reply {
        Reply::Content(content) => into_body(content),
        Reply::Stream(admitted) => {
            let (stream, opening) = *admitted;
            let sink = Http2(sender.send_response(head, false)?);
            downstream
                .hubs
                .attach(stream, opening, sink, Vec::new(), Framing::Events);
            return Ok(());
        }
    };
    let sink = Http2(sender.send_response(head, body.is_end_stream())?);
    if body.is_end_stream() {
        return Ok(());
    }
    let stall_timeout = *downstream.current.load().config.limits.stall_timeout;
    pipe(body, sink, payer, stall_timeout).await
}

/// On an error the sink is dropped unfinished, which resets the stream.
async fn pipe(
    mut body: Body,
    mut sink: Http2,
    payer: Option<Payer>,
    stall_timeout: Duration,
) -> Result<(), BoxError> {
    loop {
        let frame = tokio::select! {
            biased;
            frame = body.frame() => frame,
            _ = poll_fn(|cx| sink.0.poll_reset(cx)) => return Ok(()),
        };
        let Some(frame) = frame else {
            return Ok(sink.0.send_data(Bytes::new(), true)?);
        };
        let mut data = frame?.into_data().unwrap_or_default();
        while !data.is_empty() {
            let mut room = poll_fn(|cx| sink.poll_room(cx, data.len()));
            let room = match (&mut room).now_or_never() {
                Some(room) => room?,
                None => {
                    let payer = payer.as_ref().filter(|_| !body.is_end_stream());
                    let _stall = payer.map(Payer::charge_for_stall).transpose()?;
                    tokio::time::timeout(stall_timeout, room).await??
                }
            };
            let is_last = room == data.len() && body.is_end_stream();
            sink.0.send_data(data.split_to(room), is_last)?;
            if is_last {
                return Ok(());
            }
        }
    }
}
