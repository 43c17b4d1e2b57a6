//! Clients' streams. Each thread has one hub, a task that holds all its streams: an idle stream has no task, timer
//! or buffer of its own.

mod held;
mod hub;
mod inbox;
pub mod legacy;
mod output;
pub mod sink;
mod terms;

use http::Response;
use listenmux_core::shed::Reason;
use listenmux_wire::{Filter, Id, frame};

pub use self::hub::run as run_hub;
pub use self::inbox::Inbox;
use self::legacy::Legacy;
use self::output::Output;
use self::sink::Sink;
pub use self::terms::Terms;
use crate::admission::Seat;
use crate::body::{self, Body};
use crate::scope::Lease;
use crate::server::Server;
use crate::worker;

/// An admitted stream.
pub struct Stream {
    pub id: Id,
    /// `None` for a stream that the hub only counts, keeps alive and ends.
    pub lease: Option<Lease>,
    pub seat: Seat,
    pub terms: Terms,
    /// A legacy stream has no id, no ack and no closing result.
    pub legacy: Option<Box<Legacy>>,
}

impl Stream {
    /// Hands the stream to this thread's hub, which writes `head`, the ack and all that follows to `sink`.
    pub fn attach(self, sink: impl Sink + 'static, head: Vec<u8>, is_chunked: bool) {
        let ack = self.lease.as_ref().filter(|_| self.legacy.is_none());
        let ack = ack.map(|lease| frame::ack(&self.id, lease.honoured())).unwrap_or_default();
        let output = Output::new(Box::new(sink), head, ack.as_bytes(), is_chunked);
        self.seat.server.gateway.inboxes[worker::index()].attach(self, output);
    }

    fn leases(&self) -> impl Iterator<Item = &Lease> {
        self.lease.iter().chain(self.legacy.iter().flat_map(|legacy| legacy.leases.values()))
    }

    /// The stream as a body, for a reader within the process.
    pub fn into_body(self) -> Body {
        let (near, far) = tokio::io::duplex(16 << 10);
        self.attach(sink::Socket(far), Vec::new(), false);
        body::from_stream(futures_util::TryStreamExt::err_into(tokio_util::io::ReaderStream::with_capacity(near, 1024)))
    }
}

/// The last frame of a stream that the gateway ends, which it counts.
fn farewell(server: &Server, id: &Id, reason: Reason) -> String {
    server.metrics.shed(reason);
    tracing::debug!(server = server.name, reason = reason.name(), "shedding a stream");
    match *server.gateway.snapshot.load().config.abrupt_endings {
        true => String::new(),
        false => frame::closing(id, Some((reason.name(), reason.retry_hint(&mut fastrand::Rng::new())))),
    }
}

/// The same for a legacy stream, whose client comes back by itself after this long.
pub fn legacy_farewell(server: &Server, reason: Reason) -> String {
    server.metrics.shed(reason);
    format!("retry: {}\n\n", reason.retry_hint(&mut fastrand::Rng::new()).as_millis())
}

/// The whole answer to a newcomer that is shed. Two SDKs take a result without an ack for an error.
pub fn shed(server: &Server, id: &Id, filter: &Filter, reason: Reason) -> Response<Body> {
    body::event_stream(body::full(frame::ack(id, filter) + &farewell(server, id, reason)))
}

/// The whole answer to a listen of which nothing is honoured.
pub fn nothing_honoured(id: &Id) -> Response<Body> {
    body::event_stream(body::full(frame::ack(id, &Filter::default()) + &frame::closing(id, None)))
}
