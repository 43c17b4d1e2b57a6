//! Taking sockets from the clients' listener, with as few system calls as Linux allows.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use socket2::{SockRef, Socket};
use tokio::io::Interest;
use tokio::net::TcpListener;
use tokio::runtime::Handle;

/// The kernel would otherwise hold megabytes for each client that does not read, outside the budget.
const UNSENT_BYTES: u32 = 128 << 10;

/// Unlike tokio's listener, it does not register each socket with this thread, only for a worker to take it away.
pub struct Intake {
    /// As a stream, since that alone lets others wait for its readiness without `unsafe`.
    listener: tokio::net::TcpStream,
    /// What the listener's options were last set for.
    patience: Option<Duration>,
    /// Whether every socket in the queue came after that, and so has them too.
    do_sockets_inherit: bool,
}

impl Intake {
    /// It is to be used on `runtime`.
    pub fn new(listener: &TcpListener, runtime: &Handle) -> io::Result<Self> {
        let _within = runtime.enter();
        let listener = SockRef::from(listener).try_clone()?;
        Ok(Self {
            listener: tokio::net::TcpStream::from_std(listener.into())?,
            patience: None,
            do_sockets_inherit: false,
        })
    }

    /// The kernel gives up on the socket once its peer has acknowledged nothing for `patience`.
    pub(super) fn poll_accept(
        &mut self,
        cx: &mut Context<'_>,
        patience: Duration,
    ) -> Poll<io::Result<(TcpStream, SocketAddr)>> {
        let listener = SockRef::from(&self.listener);
        if self.patience != Some(patience) {
            set_options(&listener, patience)?;
            (self.patience, self.do_sockets_inherit) = (Some(patience), false);
        }
        let (socket, from) = loop {
            ready!(self.listener.poll_read_ready(cx))?;
            match (self.listener).try_io(Interest::READABLE, || accept_nonblocking(&listener)) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    self.do_sockets_inherit = cfg!(target_os = "linux");
                }
                accepted => break accepted?,
            }
        };
        if !self.do_sockets_inherit {
            set_options(&socket, patience)?;
        }
        let from = from.as_socket().ok_or(io::ErrorKind::ConnectionAborted)?;
        Poll::Ready(Ok((socket.into(), from)))
    }
}

#[cfg(target_os = "linux")]
fn accept_nonblocking(listener: &Socket) -> io::Result<(Socket, socket2::SockAddr)> {
    use rustix::net::SocketFlags;
    listener.accept4(
        (SocketFlags::NONBLOCK | SocketFlags::CLOEXEC)
            .bits()
            .cast_signed(),
    )
}

#[cfg(not(target_os = "linux"))]
fn accept_nonblocking(listener: &Socket) -> io::Result<(Socket, socket2::SockAddr)> {
    let (socket, from) = listener.accept()?;
    socket.set_nonblocking(true)?;
    Ok((socket, from))
}

#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
fn set_options(socket: &Socket, patience: Duration) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    {
        socket.set_tcp_notsent_lowat(UNSENT_BYTES)?;
        socket.set_tcp_user_timeout(Some(patience))?;
    }
    socket.set_tcp_nodelay(true)
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[tokio::test]
    async fn every_socket_has_the_options_whether_it_came_before_they_were_set_or_after() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let mut intake = Intake::new(&listener, &Handle::current()).unwrap();
        for (seconds, is_early) in [(1, true), (1, false), (1, true), (2, true), (2, false)] {
            let patience = Duration::from_secs(seconds);
            let connect = || tokio::net::TcpStream::connect(address);
            let _early = if is_early {
                Some(connect().await)
            } else {
                None
            };
            let late = async {
                if is_early {
                    None
                } else {
                    Some(connect().await)
                }
            };
            let (accepted, _late) = tokio::join!(biased; std::future::poll_fn(|cx| intake.poll_accept(cx, patience)), late);
            let socket = Socket::from(accepted.unwrap().0);
            assert!(socket.tcp_nodelay().unwrap() && socket.nonblocking().unwrap());
            assert_eq!(socket.tcp_notsent_lowat().unwrap(), UNSENT_BYTES);
            assert_eq!(socket.tcp_user_timeout().unwrap(), Some(patience));
        }
    }
}
