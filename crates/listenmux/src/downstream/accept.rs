//! Taking connections, as long as that leaves descriptors for the gateway's own work.

use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use listenmux_runtime::fingerprint;
use tokio::net::TcpListener;

use super::{Arrival, Downstream, Workers};
use crate::sockets;

/// The least time between two looks at all connections.
const CLOSE_EVERY: Duration = Duration::from_millis(10);
/// Streams and calls also take descriptors, so there is a look this often even when nobody connects.
const QUIET_LOOK: Duration = Duration::from_millis(500);

impl Downstream {
    /// Gives connections to the workers in turn.
    pub async fn accept(&'static self, listener: &TcpListener, workers: &Workers) {
        let mut closed_at = Instant::now();
        for worker in workers.0.iter().cycle() {
            let (socket, from) = loop {
                if !self.make_room(&mut closed_at) {
                    tokio::time::sleep(CLOSE_EVERY).await;
                    continue;
                }
                let next = sockets::accept(listener, &self.accept_errors);
                if let Ok(accepted) = tokio::time::timeout(QUIET_LOOK, next).await {
                    break accepted;
                }
            };
            let address = owner_of(from);
            if let Ok(socket) = socket.into_std() {
                let arrival = Arrival {
                    socket,
                    entry: self.roster.enter(address),
                    account: self.budget.account(address),
                    address: from.ip().to_canonical(),
                };
                // A worker ends only with the process.
                let _ = worker.send(arrival).await;
            }
        }
    }

    /// Closes idle connections if there are too many. Returns whether another may be accepted now.
    fn make_room(&self, closed_at: &mut Instant) -> bool {
        let limit = self.current.load().config.limits.max_connections;
        let limit = limit.map_or(usize::MAX, |limit| *limit);
        let (descriptors, sockets) = (self.admission.descriptors, self.admission.sockets());
        let surplus = descriptors.surplus(sockets, limit);
        if surplus > 0 && closed_at.elapsed() >= CLOSE_EVERY {
            self.idle_closed.inc_by(self.roster.dismiss(surplus) as u64);
            *closed_at = Instant::now();
        }
        descriptors.may_accept(sockets, limit)
    }
}

/// One IPv6 host usually has a whole /64 to itself.
fn owner_of(from: SocketAddr) -> u64 {
    match from.ip().to_canonical() {
        IpAddr::V4(address) => fingerprint::of(&("IPv4", address)),
        IpAddr::V6(address) => fingerprint::of(&("IPv6", address.to_bits() >> 64)),
    }
}
