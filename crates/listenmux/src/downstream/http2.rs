//! An HTTP/2 connection, on `h2` itself: hyper would keep a task for each stream.

use std::future::poll_fn;
use std::io;
use std::net::IpAddr;
use std::pin::pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use h2::RecvStream;
use h2::server::{Builder, SendResponse};
use http::header::{CONNECTION, CONTENT_LENGTH, DATE, EXPECT};
use http::{Method, Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Body as _;
use listenmux_call::payer::Payer;
use listenmux_call::sse::into_body;
use listenmux_core::budget::{Charge, Kind};
use listenmux_http::body::{Body, BoxError};
use listenmux_http::http1::{Input, MAX_HEAD_BYTES};
use listenmux_hub::Framing;
use listenmux_hub::sink::Http2;
use listenmux_runtime::{clock, turns};
use tokio::io::AsyncReadExt;
use tokio::sync::oneshot;

use super::paced::Paced;
use super::{Downstream, Peer, Transport, date, linger};
use crate::front::{Inbound, RequestBody};
use crate::reply::Reply;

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
    mut transport: T,
    input: Input,
    mut peer: Peer,
) -> io::Result<()> {
    (peer.charge.resize(T::RESTING_BYTES + CONNECTION_BYTES)).map_err(io::Error::other)?;
    accept_requests(downstream, &mut transport, input, &peer).await?;
    // The last answers may still be on their way, and their client acknowledges each piece that it reads.
    peer.charge
        .resize(T::RESTING_BYTES)
        .map_err(io::Error::other)?;
    linger::close(transport, peer.request_timeout).await;
    Ok(())
}

/// Resolves once the last answer is with the kernel.
async fn accept_requests(
    downstream: &'static Downstream,
    transport: &mut impl Transport,
    input: Input,
    peer: &Peer,
) -> io::Result<()> {
    let request_timeout = peer.request_timeout;
    let (reader, writer) = tokio::io::split(transport);
    let reader = io::Cursor::new(input).chain(Paced::new(reader));
    let transport = tokio::io::join(reader, writer);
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
                    _ => return Err(io::ErrorKind::TimedOut.into()),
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
                    Ok(charge) => {
                        let tenant = charge.account().owner();
                        let responding = Box::pin(respond(downstream, request, sender, charge, peer.address));
                        tokio::spawn(turns::on_behalf_of(tenant, responding));
                    }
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
    let is_for_head = request.method() == Method::HEAD;
    let expects_continue = (request.headers().get(EXPECT))
        .is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"100-continue"));
    let (want, mut is_wanted) = expects_continue.then(oneshot::channel).unzip();
    let request = request.map(|body| Inbound {
        body: RequestBody::Http2 { body, want },
        from: charge.account().clone(),
        address,
    });
    let (mut head, reply) = tokio::select! {
        biased;
        response = downstream.front.handle(request) => response.into_parts(),
        () = poll_fn(|cx| poll_gone(cx, &mut sender, &mut is_wanted)) => return Ok(()),
    };
    head.headers.remove(CONNECTION);
    head.headers
        .try_entry(DATE)?
        .or_try_insert_with(date::now)?;
    let payer = head.extensions.remove();
    let mut head = Response::from_parts(head, ());
    let body = match reply {
        Reply::Content(content) if is_for_head => {
            if let Some(length) = into_body(content).size_hint().exact() {
                head.headers_mut()
                    .try_insert(CONTENT_LENGTH, length.into())?;
            }
            sender.send_response(head, true)?;
            return Ok(());
        }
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

/// Ready once the client has gone. One that waits for `100 Continue` gets it as soon as its body is wanted.
fn poll_gone(
    cx: &mut Context<'_>,
    sender: &mut SendResponse<Bytes>,
    is_wanted: &mut Option<oneshot::Receiver<()>>,
) -> Poll<()> {
    if let Some(Poll::Ready(wanted)) = is_wanted.as_mut().map(|wanted| wanted.poll_unpin(cx)) {
        *is_wanted = None;
        let mut invitation = Response::new(());
        *invitation.status_mut() = StatusCode::CONTINUE;
        if wanted.is_ok() && sender.send_informational(invitation).is_err() {
            return Poll::Ready(());
        }
    }
    sender.poll_reset(cx).map(drop)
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
            if data.len() > SEND_BUFFER_BYTES {
                turns::take().await;
            }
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
