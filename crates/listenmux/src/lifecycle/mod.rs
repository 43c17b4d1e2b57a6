//! The gateway from start-up to exit.

mod drain;
pub mod memory;
mod reload;

use std::io::Write;
use std::sync::atomic::Ordering;

use tokio::net::TcpListener;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::config::{Config, Origin, Source};
use crate::gateway::Gateway;
use crate::{admin, bridge, demo, downstream, streams, telemetry, worker};

/// SIGTERM and SIGINT. As a container's first process, a program that does not handle them ignores them.
pub struct Stop([Signal; 2]);

impl Stop {
    pub fn new() -> std::io::Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    pub async fn signalled(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

pub async fn serve(source: Source) -> anyhow::Result<()> {
    let mut watched = reload::Watched::read(source.paths(&Config::default()));
    let config = source.load()?;
    watched.follow(source.paths(&config));
    let mut stop = Stop::new()?;
    let hangup = signal(SignalKind::hangup())?;
    telemetry::start_logs(&config.log);
    telemetry::start_traces(&config.traces)?;
    let (listener, admin_listener) = (downstream::bind(*config.bind)?, downstream::bind(*config.admin_bind)?);
    let (address, admin_address) = (listener.local_addr()?, admin_listener.local_addr()?);
    let mut banner = format!(
        "listening on {}://{address}\nadmin on http://{admin_address}\n{}",
        config.scheme(),
        config.describe_routes()
    );
    if matches!(source.origin, Origin::Demo(_)) {
        banner += &demo::invitation(address);
    }

    let gateway = Gateway::start(config)?;
    let workers = (1..gateway.inboxes.len()).map(|index| worker::spawn(gateway, index)).collect::<Result<_, _>>()?;
    tokio::spawn(streams::run_hub(gateway, 0));
    tokio::spawn(distribute(gateway, listener, workers));
    tokio::spawn(admin::serve(gateway, admin_listener));
    tokio::spawn(memory::watch(gateway));
    tokio::spawn(bridge::expire_sessions(gateway));
    tokio::spawn(reload::watch(gateway, source, watched, hangup));
    gateway.is_ready.store(true, Ordering::Relaxed);
    // Nobody may be reading, and that is no reason to stop.
    let _ = writeln!(std::io::stdout(), "{banner}");
    tracing::info!(%address, version = env!("CARGO_PKG_VERSION"), workers = gateway.worker_inboxes().len(), "started");

    stop.signalled().await;
    let leave = async {
        drain::run(gateway).await;
        gateway.stopping.cancel();
        gateway.children.close();
        tokio::join!(gateway.children.wait(), telemetry::flush_traces());
    };
    tokio::select! {
        () = leave => {}
        () = stop.signalled() => tracing::warn!("a second signal: exiting at once"),
    }
    Ok(())
}

/// Gives connections to the workers in turn.
async fn distribute(
    gateway: &'static Gateway,
    listener: TcpListener,
    workers: Vec<tokio::sync::mpsc::Sender<std::net::TcpStream>>,
) {
    let hand_out = async {
        for worker in workers.iter().cycle() {
            if let Ok(socket) = downstream::accept(gateway, &listener).await.into_std() {
                let _ = worker.send(socket).await;
            }
        }
    };
    gateway.closing.run_until_cancelled(hand_out).await;
}
