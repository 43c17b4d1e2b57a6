//! hyper's turn with a connection, until that falls idle, becomes a stream or ends.

use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::net::IpAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http::header::CONNECTION;
use http::{HeaderValue, Request, Response, Version};
use hyper::body::Incoming;
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use listenmux_core::Time;
use listenmux_core::budget::{Account, Charge};
use listenmux_runtime::{Coalescing, clock};
use listenmux_upstream::http_transport::into_body;
use tokio::time::Sleep;

use super::Accepted;
use super::activity::{Activity, Served};
use super::observed::Observed;
use crate::downstream::{Downstream, MAX_HEAD_BYTES, Peer, Transport};
use crate::reply::Reply;
use crate::stack::{Inbound, RequestBody};

/// How long hyper keeps a connection that is idle. Taking it up again costs about as much as a small call.
const KEPT_FOR: Duration = Duration::from_secs(1);
/// Reading more than this makes hyper's buffer grow, and it never shrinks.
const FIRST_BUFFER_BYTES: usize = 8 << 10;

pub(super) enum Outcome {
    Idle { unread: Bytes, since: Time },
    Stream(Box<Accepted>),
    Closed(io::Result<()>),
}

pub(super) async fn serve(
    downstream: &'static Downstream,
    transport: &mut impl Transport,
    peer: &mut Peer,
    unread: Bytes,
    idle_since: Time,
) -> Outcome {
    let activity = Activity::new(peer.presence.clone());
    let account = peer.charge.account().clone();
    let observed = Observed {
        transport,
        unread,
        activity: &activity,
        half_closed: None,
    };
    let (address, retires_at) = (peer.address, peer.retires_at);
    let service = service_fn(|request| {
        respond(
            downstream, request, &activity, &account, address, retires_at,
        )
    });
    let mut connection = Builder::new()
        .header_read_timeout(None)
        .max_header_size(MAX_HEAD_BYTES)
        .max_buf_size(MAX_HEAD_BYTES)
        .serve_connection(TokioIo::new(Coalescing(observed)), service);
    let mut closing = pin!(downstream.phase.closing.cancelled().fuse());
    let mut lull = Lull {
        since: idle_since,
        request_timeout: peer.request_timeout,
        first_charge: peer.charge.bytes(),
        charge: &mut peer.charge,
        timer: pin!(tokio::time::sleep(KEPT_FOR.min(peer.request_timeout))),
        has_grown: false,
    };
    let outcome = poll_fn(|cx| {
        // A request that has already arrived is read first, and so is still answered.
        let mut served = connection.poll_without_shutdown(cx);
        if served.is_pending() && closing.as_mut().poll(cx).is_ready() {
            Pin::new(&mut connection).graceful_shutdown();
            served = connection.poll_without_shutdown(cx);
        }
        if let Poll::Ready(outcome) = served {
            return Poll::Ready(Outcome::Closed(outcome.map_err(io::Error::other)));
        }
        if activity.is_between_requests() {
            return lull.poll(cx, &activity);
        }
        match activity.accepted.lock().take() {
            // Closing is how a client ends its stream.
            Some(_) if activity.is_half_closed.load(Relaxed) => {
                Poll::Ready(Outcome::Closed(Ok(())))
            }
            Some(stream) => Poll::Ready(Outcome::Stream(stream)),
            None => Poll::Pending,
        }
    })
    .await;
    match outcome {
        Outcome::Idle { since, .. } => {
            // Copied, since even an empty rest keeps the whole buffer.
            let unread = Bytes::copy_from_slice(&connection.into_parts().read_buf);
            Outcome::Idle { unread, since }
        }
        outcome => outcome,
    }
}

/// The time between two requests.
struct Lull<'a> {
    since: Time,
    request_timeout: Duration,
    charge: &'a mut Charge,
    first_charge: usize,
    /// It is not moved for each request. It only has the connection looked at in time.
    timer: Pin<&'a mut Sleep>,
    has_grown: bool,
}

impl Lull<'_> {
    fn poll(&mut self, cx: &mut Context<'_>, activity: &Activity) -> Poll<Outcome> {
        let read = activity.bytes_read.load(Relaxed);
        self.has_grown |= read > FIRST_BUFFER_BYTES;
        if activity.has_answered.load(Relaxed) {
            activity.has_answered.store(false, Relaxed);
            activity.bytes_read.store(0, Relaxed);
            self.since = clock::now();
            activity.presence.set_idle(self.since);
        } else if read > FIRST_BUFFER_BYTES
            && let Err(no_room) = self.charge.resize(self.first_charge + 2 * read)
        {
            return Poll::Ready(Outcome::Closed(Err(io::Error::other(no_room))));
        }
        let idle = Outcome::Idle {
            unread: Bytes::new(),
            since: self.since,
        };
        if self.has_grown && activity.is_at_rest() {
            return Poll::Ready(idle);
        }
        loop {
            ready!(self.timer.as_mut().poll(cx));
            let waited = clock::now().saturating_sub(self.since);
            let Some(patience) = self.request_timeout.checked_sub(waited) else {
                return Poll::Ready(Outcome::Closed(Err(io::ErrorKind::TimedOut.into())));
            };
            if waited >= KEPT_FOR && activity.is_at_rest() {
                return Poll::Ready(idle);
            }
            let next_look = KEPT_FOR
                .checked_sub(waited)
                .unwrap_or(KEPT_FOR)
                .min(patience);
            (self.timer.as_mut()).reset(tokio::time::Instant::now() + next_look);
        }
    }
}

/// A stream's response never reaches hyper.
fn respond(
    downstream: &'static Downstream,
    request: Request<Incoming>,
    activity: &Arc<Activity>,
    account: &Account,
    address: IpAddr,
    retires_at: Option<Time>,
) -> impl Future<Output = Result<Response<Served>, Infallible>> + Unpin + use<> {
    activity.is_serving.store(true, Relaxed);
    activity.is_mid_body.store(true, Relaxed);
    activity.is_unanswered.store(true, Relaxed);
    let is_chunked = request.version() != Version::HTTP_10;
    let request = request.map(|body| Inbound {
        body: RequestBody::Http1(body, activity.clone()),
        from: account.clone(),
        address,
    });
    let mut handling = downstream.stack.handle(request).fuse();
    let activity = activity.clone();
    poll_fn(move |cx| {
        let (mut head, reply) = ready!(handling.poll_unpin(cx)).into_parts();
        activity.presence.set_busy();
        activity.is_unanswered.store(false, Relaxed);
        match reply {
            Reply::Content(content) => {
                let is_old = retires_at.is_some_and(|at| at <= clock::now());
                if is_old || !downstream.phase.is_ready() || activity.is_half_closed.load(Relaxed) {
                    head.headers
                        .insert(CONNECTION, HeaderValue::from_static("close"));
                }
                let body = Served(into_body(content), activity.clone());
                Poll::Ready(Ok(Response::from_parts(head, body)))
            }
            Reply::Stream(stream) => {
                *activity.accepted.lock() = Some(Box::new(Accepted {
                    head,
                    stream,
                    is_chunked,
                }));
                Poll::Pending
            }
        }
    })
}
