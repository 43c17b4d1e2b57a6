//! The two listeners, and how each is left to the next process.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use listenmux_config::Address;
use tokio::net::TcpListener;

use crate::phase::Phase;
use crate::sockets;

/// How long connections that are already open get to be told, by a response, that they must close.
const LAST_REQUESTS: Duration = Duration::from_secs(2);

pub(super) struct Port<Listener = TcpListener> {
    pub(super) listener: Listener,
    succession: Succession,
}

/// How the next process gets a port.
#[derive(Clone, Copy, PartialEq)]
enum Succession {
    /// It binds when this one has gone.
    AfterExit,
    /// It listens beside this one.
    Beside,
    /// systemd holds the socket, in which connections wait meanwhile.
    Inherited,
}

impl Port {
    pub(super) fn open(
        inherited: Option<TcpListener>,
        address: Address,
        reuses_port: bool,
    ) -> anyhow::Result<Self> {
        let (listener, succession) = match inherited {
            Some(listener) => (listener, Succession::Inherited),
            None if reuses_port => (sockets::bind(*address, true)?, Succession::Beside),
            None => (sockets::bind(*address, false)?, Succession::AfterExit),
        };
        Ok(Self {
            listener,
            succession,
        })
    }

    /// For a port on which another thread accepts. This one would otherwise be woken for every connection too.
    pub(super) fn unregistered(self) -> io::Result<Port<std::net::TcpListener>> {
        Ok(Port {
            listener: self.listener.into_std()?,
            succession: self.succession,
        })
    }
}

impl<Listener: AsFd> Port<Listener> {
    /// How long to wait for open connections before closing the idle ones, which a request may be about to use.
    pub(super) fn grace(&self) -> Duration {
        match self.succession {
            Succession::AfterExit => Duration::ZERO,
            Succession::Beside | Succession::Inherited => LAST_REQUESTS,
        }
    }

    /// Resolves when the listener is to be closed. Unless a successor listens too, that is at `otherwise`.
    pub(super) async fn given_up(&self, phase: &Phase, otherwise: impl Future<Output = ()>) {
        if self.succession == Succession::Beside {
            phase.draining.cancelled().await;
            sockets::step_aside(&self.listener).await;
        } else {
            otherwise.await;
        }
    }
}
