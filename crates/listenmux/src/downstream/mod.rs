//! Clients' connections.

mod accept;
mod date;
mod http1;
mod http2;
mod intake;
mod linger;
mod paced;
mod roster;
mod tls;

use std::future::poll_fn;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::future::BoxFuture;
use listenmux_core::budget::{Account, Budget, Charge, Kind};
use listenmux_core::{Time, jittered};
use listenmux_http::http1::Input;
use listenmux_hub::Hubs;
use listenmux_hub::sink::{HubSocket, Sink, Socket};
use listenmux_runtime::{clock, threads, turns};
use prometheus::IntCounter;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::time::timeout;

pub use self::intake::Intake;
pub use self::roster::Roster;
use self::roster::{Entry, Presence};
use self::tls::Tls;
use crate::admission::Admission;
use crate::front::Front;
use crate::phase::Phase;
use crate::snapshot::Current;

/// Accepted sockets that a worker has yet to take. Beyond it, they wait in the kernel's backlog.
const HANDOFF_QUEUE: usize = 128;

const TLS_HANDSHAKE_BYTES: usize = 32 << 10;

/// What a connection runs on.
trait Transport: AsyncRead + AsyncWrite + Unpin + Send + Sized + 'static {
    /// What it costs the budget while nothing is read or written, its task included.
    const RESTING_BYTES: usize;

    fn tcp(&self) -> &TcpStream;

    /// Makes it a stream's own, with as much of its charge as the stream's does not cover.
    fn into_sink(self, charge: Charge) -> io::Result<impl Sink + 'static>;
}

impl Transport for TcpStream {
    const RESTING_BYTES: usize = 3 << 10;

    fn tcp(&self) -> &TcpStream {
        self
    }

    fn into_sink(self, _: Charge) -> io::Result<impl Sink + 'static> {
        Ok(Socket(HubSocket::new(self)?, ()))
    }
}

impl Transport for Box<Tls> {
    const RESTING_BYTES: usize = 8 << 10;

    fn tcp(&self) -> &TcpStream {
        Tls::tcp(self)
    }

    fn into_sink(self, mut charge: Charge) -> io::Result<impl Sink + 'static> {
        let session = Self::RESTING_BYTES - TcpStream::RESTING_BYTES;
        charge.resize(session).map_err(io::Error::other)?;
        Ok(Socket(self.into_stream()?, charge))
    }
}

/// What a connection needs.
pub struct Downstream {
    pub front: &'static Front,
    pub hubs: &'static Hubs,
    pub current: &'static Current,
    pub phase: &'static Phase,
    pub admission: &'static Admission,
    pub budget: Arc<Budget>,
    pub roster: Roster,
    pub accept_errors: IntCounter,
    pub idle_closed: IntCounter,
}

/// The threads that serve clients.
pub struct Workers {
    arrivals: Vec<mpsc::Sender<Arrival>>,
    /// Where to accept. On a worker, that worker's own connections cost no wake-up of another thread.
    pub accepting: Handle,
}

/// A connection on its way to a worker.
struct Arrival {
    socket: std::net::TcpStream,
    entry: Entry,
    /// That of the client's address.
    account: Account,
    address: IpAddr,
}

/// One connection's standing with the gateway.
struct Peer {
    address: IpAddr,
    presence: Arc<Presence>,
    /// On the account of the client's address.
    charge: Charge,
    request_timeout: Duration,
    /// When its client is asked to open another.
    retires_at: Option<Time>,
}

impl Downstream {
    /// Starts the workers, each of which also runs a `chore`.
    pub fn start_workers<Chore: Future<Output = ()> + Send + 'static>(
        &'static self,
        count: usize,
        chore: impl Fn() -> Chore,
    ) -> io::Result<Workers> {
        let (mut senders, mut first) = (Vec::new(), None);
        for index in 1..=count {
            let chore = chore();
            let (sender, mut arrivals) = mpsc::channel::<Arrival>(HANDOFF_QUEUE);
            let runtime = threads::spawn_worker(index, async move {
                tokio::spawn(self.hubs.run(self.current));
                tokio::spawn(chore);
                while let Some(arrival) = arrivals.recv().await {
                    // Until a request names its client. An address's newcomers do not wait behind its transfers.
                    let newcomers = !arrival.account.owner();
                    tokio::spawn(turns::on_behalf_of(
                        newcomers,
                        self.serve_connection(arrival),
                    ));
                }
            })?;
            senders.push(sender);
            first.get_or_insert(runtime);
        }
        Ok(Workers {
            arrivals: senders,
            accepting: first.unwrap_or_else(Handle::current),
        })
    }

    async fn serve_connection(&'static self, arrival: Arrival) {
        let presence = &arrival.entry.presence;
        tokio::select! {
            // A request that has just arrived saves its connection.
            biased;
            outcome = self.negotiate(arrival.socket, presence.clone(), arrival.account, arrival.address) => {
                if let Err(error) = outcome {
                    tracing::debug!(%error, "a connection failed");
                }
            }
            () = presence.dismissed() => {}
        }
    }

    /// Finds out which protocol the client speaks, and serves it.
    async fn negotiate(
        &'static self,
        socket: std::net::TcpStream,
        presence: Arc<Presence>,
        account: Account,
        address: IpAddr,
    ) -> io::Result<()> {
        let mut socket = TcpStream::from_std(socket)?;
        let (request_timeout, max_age, tls) = {
            let snapshot = self.current.load();
            let limits = &snapshot.config.limits;
            (
                *limits.request_timeout,
                limits.max_connection_age,
                snapshot.tls.clone(),
            )
        };
        let charge = match account.charge(Kind::Connections, TcpStream::RESTING_BYTES) {
            Ok(charge) => charge,
            Err(_) if tls.is_none() => return Box::pin(http1::turn_away(socket)).await,
            Err(no_room) => return Err(io::Error::other(no_room)),
        };
        let mut peer = Peer {
            address,
            presence,
            charge,
            request_timeout,
            retires_at: max_age.map(|age| clock::now() + jittered(*age, &mut fastrand::Rng::new())),
        };
        let closing = &self.phase.closing;
        let Some(config) = tls else {
            let mut input = Input::default();
            let sniff = async {
                first_turn(&socket, &peer.presence).await?;
                poll_fn(|cx| poll_is_http2(cx, &mut socket, &mut input)).await
            };
            let Some(is_http2) = closing
                .run_until_cancelled(timeout(request_timeout, sniff))
                .await
            else {
                return Ok(());
            };
            return self.speak(socket, input, is_http2??, peer).await;
        };
        let handshake = async {
            first_turn(&socket, &peer.presence).await?;
            (peer.charge.resize(TLS_HANDSHAKE_BYTES)).map_err(io::Error::other)?;
            Box::pin(Tls::accept(config, socket)).await
        };
        let handshake = timeout(request_timeout, handshake);
        let Some(socket) = closing.run_until_cancelled(handshake).await else {
            return Ok(());
        };
        let socket = socket??;
        let is_http2 = socket.has_chosen_http2();
        self.speak(socket, Input::default(), is_http2, peer).await
    }

    /// Boxed, so that a connection pays only for the protocol that it speaks. `input` has been read already.
    fn speak(
        &'static self,
        transport: impl Transport,
        input: Input,
        is_http2: bool,
        peer: Peer,
    ) -> BoxFuture<'static, io::Result<()>> {
        if is_http2 {
            Box::pin(http2::serve(self, transport, input, peer))
        } else {
            Box::pin(http1::serve(self, transport, input, peer))
        }
    }
}

/// Waits for a connection's first bytes, and then for a turn, since one client can open thousands at once.
async fn first_turn(socket: &TcpStream, presence: &Presence) -> io::Result<()> {
    poll_fn(|cx| socket.poll_read_ready(cx)).await?;
    // Meanwhile it waits for the gateway, and must not be closed as idle.
    presence.set_busy();
    turns::take().await;
    presence.set_idle(clock::now());
    Ok(())
}

/// Reads until the first bytes tell. Without TLS, nothing else does.
fn poll_is_http2(
    cx: &mut Context<'_>,
    socket: &mut TcpStream,
    input: &mut Input,
) -> Poll<io::Result<bool>> {
    const START_OF_PREFACE: &[u8] = b"PRI";
    while input.len() < START_OF_PREFACE.len() && ready!(input.poll_fill(cx, socket))? > 0 {}
    Poll::Ready(Ok(input.as_ref().starts_with(START_OF_PREFACE)))
}
