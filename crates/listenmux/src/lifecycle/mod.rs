//! The gateway from start-up to exit.

mod drain;
mod pressure;
mod reload;

use std::io::{self, Write};
use std::path::PathBuf;

use listenmux_auth::Authenticator;
use listenmux_config::{Config, Origin, Source};
use listenmux_runtime::reaper::Reaper;
use tokio::signal::unix::{SignalKind, signal};

use self::pressure::{Watcher, keep_returning_memory};
use self::reload::{Reloader, Watched};
use crate::downstream::{Downstream, Roster};
use crate::signals::Stop;
use crate::wiring::Parts;
use crate::{admin, demo, sockets, telemetry, wiring};

/// Reads the configuration, and makes every check that needs no network.
pub fn load(source: &Source) -> anyhow::Result<Config> {
    let config = source.load()?;
    if let Some(auth) = &config.auth {
        Authenticator::new(auth, None)?;
    }
    Ok(config)
}

/// On Linux this path works even after an upgrade has replaced the file.
fn own_program() -> io::Result<PathBuf> {
    if cfg!(target_os = "linux") {
        Ok("/proc/self/exe".into())
    } else {
        std::env::current_exe()
    }
}

pub async fn serve(source: Source) -> anyhow::Result<()> {
    // Read before the load, so that a change in between is not missed.
    let mut watched = Watched::read(source.paths(&Config::default()));
    let config = load(&source)?;
    watched.follow(source.paths(&config));
    let mut stop = Stop::new()?;
    let hangup = signal(SignalKind::hangup())?;
    telemetry::start_logs(&config.log)?;
    telemetry::start_traces(&config.traces)?;
    let listener = sockets::bind(*config.bind)?;
    let admin_listener = sockets::bind(*config.admin_bind)?;
    let address = listener.local_addr()?;
    let mut banner = format!(
        "listening on {}://{address}\nadmin on http://{}\n{}",
        config.scheme(),
        admin_listener.local_addr()?,
        config.describe_routes()
    );
    if matches!(source.origin, Origin::Demo(_)) {
        banner += &demo::invitation(address);
    }

    let workers = config.worker_count();
    let Parts {
        stack,
        factory,
        status,
    } = wiring::start(config, workers, Some(Reaper::new(own_program()?)))?;
    let admin::Status {
        current,
        phase,
        admission,
        sessions,
        metrics,
        ..
    } = status;
    let (hubs, tasks) = (factory.hubs, factory.tasks.clone());
    let (budget, store) = (factory.budget.clone(), factory.store);
    let downstream = wiring::for_ever(Downstream {
        stack,
        hubs,
        current,
        phase,
        admission,
        budget: budget.clone(),
        roster: Roster::new(metrics.connections.clone()),
        accept_errors: metrics.accept_errors.clone(),
        idle_closed: metrics.idle_connections_closed.clone(),
    });
    tokio::spawn(downstream.serve(listener, workers, keep_returning_memory)?);
    tokio::spawn(admin::serve(status, admin_listener));
    Watcher {
        current,
        budget,
        store,
        hubs,
    }
    .start()?;
    tokio::spawn(keep_returning_memory());
    tokio::spawn(sessions.keep_expiring(current));
    tokio::spawn(
        wiring::for_ever(Reloader {
            source,
            current,
            factory,
        })
        .watch(watched, hangup),
    );
    phase.set_ready(true);
    // Nobody may be reading, and that is no reason to stop.
    #[expect(clippy::disallowed_methods, reason = "it is off the serving threads")]
    tokio::task::spawn_blocking(move || writeln!(io::stdout(), "{banner}"));
    tracing::info!(%address, version = env!("CARGO_PKG_VERSION"), workers, "started");

    stop.signalled().await;
    let leave = async {
        drain::run(current, phase, hubs, &metrics.connections).await;
        tokio::join!(tasks.stop_children(), telemetry::flush_traces());
    };
    tokio::select! {
        () = leave => {}
        () = stop.signalled() => tracing::warn!("a second signal: exiting at once"),
    }
    Ok(())
}
