//! The gateway from start-up to exit.

mod banner;
mod drain;
mod inputs;
mod ports;
mod pressure;
mod reload;

use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::PathBuf;

use listenmux_config::{Address, Origin, Source};
use listenmux_runtime::reaper::Reaper;
use tokio::signal::unix::{SignalKind, signal};

pub use self::inputs::Inputs;
use self::ports::Port;
use self::pressure::{keep_returning_memory, watch_memory};
use self::reload::Reloader;
use crate::downstream::{Downstream, Intake, Roster};
use crate::signals::Stop;
use crate::wiring::Parts;
use crate::{admin, sockets, telemetry, wiring};

/// On Linux this path works even after an upgrade has replaced the file.
fn own_program() -> io::Result<PathBuf> {
    if cfg!(target_os = "linux") {
        Ok("/proc/self/exe".into())
    } else {
        std::env::current_exe()
    }
}

/// Serves until it is stopped. Once the banner is printed, `announced` gets an address at which to reach the gateway.
/// It runs off the serving threads, so it may block.
pub async fn serve(
    mut source: Source,
    announced: impl FnOnce(SocketAddr) + Send + 'static,
) -> anyhow::Result<()> {
    // What is safe depends on the addresses that are really in use.
    let [inherited, inherited_admin] = sockets::inherited()?;
    for (listener, bind) in [
        (&inherited, &mut source.bind),
        (&inherited_admin, &mut source.admin_bind),
    ] {
        if let Some(listener) = listener {
            *bind = Some(Address(listener.local_addr()?));
        }
    }

    let is_demo = matches!(source.origin, Origin::Demo(_));
    let mut inputs = Inputs::load(source)?;
    telemetry::start_logs(&inputs.main.log)?;
    inputs.start_discovery().await?;
    let config = inputs.assemble(None);
    inputs.follow();
    for warning in config.warnings() {
        tracing::warn!("{warning}");
    }
    let mut stop = Stop::new()?;
    let hangup = signal(SignalKind::hangup())?;
    telemetry::start_traces(&config.traces)?;
    let port = Port::open(inherited, config.bind, *config.reuse_port)?;
    let admin_port = Port::open(inherited_admin, config.admin_bind, *config.reuse_port)?;
    let (address, grace) = (port.listener.local_addr()?, port.grace());
    let banner = banner::text(&config, address, admin_port.listener.local_addr()?, is_demo);

    let workers = config.worker_count();
    let (reaper, scheme) = (Reaper::new(own_program()?), config.scheme());
    let parts = wiring::start(config, workers, Some(reaper), |oauth| {
        oauth.set_own_address(scheme, address)
    })?;
    let (status, tasks) = (parts.status, parts.factory.tasks.clone());
    if let Some(shared) = status.shared {
        shared.first_attempt().await;
    }
    if status.current.load().config.login().is_some() {
        status.oauth.first_news().await;
    }
    start_serving(&parts, workers, port, admin_port)?;
    let webhooks = parts.factory.webhooks;
    let reloader = wiring::for_ever(Reloader {
        current: status.current,
        factory: parts.factory,
        last_error: status.reload_error,
        phase: status.phase,
    });
    status.phase.set_awaits_discovery(inputs.awaits_discovery);
    tokio::spawn(reloader.watch(inputs, hangup));
    status.phase.set_ready(true);
    // Nobody may be reading, and that is no reason to stop.
    #[expect(clippy::disallowed_methods, reason = "it is off the serving threads")]
    tokio::task::spawn_blocking(move || {
        if writeln!(io::stdout(), "{banner}").is_ok() {
            announced(banner::reachable(address));
        }
    });
    tracing::info!(%address, version = env!("CARGO_PKG_VERSION"), workers, "started");

    stop.signalled().await;
    let leave = async {
        drain::run(status, grace).await;
        webhooks.hand_over().await;
        tokio::join!(
            tasks.stop_children(),
            status.oauth.finish_refreshes(),
            telemetry::flush_traces()
        );
    };
    tokio::select! {
        () = leave => {}
        () = stop.signalled() => tracing::warn!("a second signal: exiting at once"),
    }
    Ok(())
}

/// Starts the workers, both listeners, and what keeps their memory in bounds.
fn start_serving(
    parts: &Parts,
    workers: usize,
    port: Port,
    admin_port: Port,
) -> anyhow::Result<()> {
    let status = parts.status;
    let (current, phase, hubs, metrics) =
        (status.current, status.phase, status.hubs, status.metrics);
    let budget = parts.factory.budget;
    let downstream = wiring::for_ever(Downstream {
        front: parts.front,
        hubs,
        current,
        phase,
        admission: status.admission,
        budget: budget.clone(),
        roster: Roster::new(metrics.connections.clone()),
        accept_errors: metrics.accept_errors.clone(),
        idle_closed: metrics.idle_connections_closed.clone(),
    });
    let return_memory = || keep_returning_memory(budget.clone());
    let threads = downstream.start_workers(workers, return_memory)?;
    tokio::spawn(return_memory());
    let (accepting, address) = (threads.accepting.clone(), port.listener.local_addr()?);
    let intake = Intake::new(&port.listener, &accepting)?;
    let port = port.unregistered()?;
    phase.set_accepting(true);
    accepting.spawn(async move {
        tokio::select! {
        () = downstream.accept(intake, &threads) => {}
        () = port.given_up(phase, phase.drained.cancelled()) => {}
        }
        phase.set_accepting(false);
    });
    tokio::spawn(async move {
        tokio::select! {
        () = admin::serve(status, &admin_port.listener, address) => {}
        () = admin_port.given_up(phase, std::future::pending()) => {}
        }
    });
    tokio::spawn(status.sessions.keep_expiring(current));
    let store = parts.factory.store;
    let thread = std::thread::Builder::new().name("memory".to_owned());
    thread.spawn(move || watch_memory(current, budget, store, hubs))?;
    Ok(())
}
