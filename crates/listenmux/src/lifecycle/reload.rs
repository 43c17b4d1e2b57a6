//! Taking up a changed config file.

use std::path::PathBuf;
use std::time::Duration;

use tokio::signal::unix::Signal;
use tracing::{error, info, warn};

use crate::clock;
use crate::config::{Config, Source, read_text};
use crate::gateway::Gateway;

/// Reading the content sees every way to change a file, a ConfigMap's swap of symlinks included.
const CHECK_EVERY: Duration = Duration::from_secs(1);
/// A file that is being written in place may be valid while it is only half there.
const SETTLE: Duration = Duration::from_millis(100);

/// The text of the config file and of the files that it names.
pub(super) struct Watched(Vec<(PathBuf, Option<String>)>);

impl Watched {
    pub(super) fn read(paths: Vec<PathBuf>) -> Self {
        Self(paths.into_iter().map(|path| (path.clone(), read_text(&path).ok())).collect())
    }

    /// Watches `paths` from now on. A file that was already watched keeps the text that it had before the load.
    pub(super) fn follow(&mut self, mut paths: Vec<PathBuf>) {
        self.0.retain(|(path, _)| paths.contains(path));
        paths.retain(|path| self.0.iter().all(|(watched, _)| watched != path));
        self.0.extend(Self::read(paths).0);
    }

    fn has_changed(&self) -> bool {
        self.0.iter().any(|(path, text)| read_text(path).ok() != *text)
    }
}

pub(super) async fn watch(gateway: &'static Gateway, source: Source, mut seen: Watched, mut hangup: Signal) {
    record_success(gateway);
    let paths = || source.paths(&gateway.snapshot.load().config);
    loop {
        let is_asked = tokio::time::timeout(CHECK_EVERY, hangup.recv()).await.is_ok();
        if !is_asked && !seen.has_changed() {
            continue;
        }
        let latest = Watched::read(paths());
        if !is_asked {
            tokio::time::sleep(SETTLE).await;
            if latest.has_changed() {
                continue;
            }
        }
        seen = latest;
        match reload(gateway, &source) {
            Ok(()) => {
                record_success(gateway);
                seen.follow(paths());
            }
            Err(error) => {
                gateway.metrics.reload_success.set(0);
                error!(error = format!("{error:#}"), "reload failed: the old configuration stays in force");
            }
        }
    }
}

fn record_success(gateway: &Gateway) {
    gateway.metrics.reload_success.set(1);
    gateway.metrics.reload_time.set(clock::unix_seconds());
}

fn reload(gateway: &'static Gateway, source: &Source) -> anyhow::Result<()> {
    let mut config = source.load()?;
    if keep_fixed_settings(&mut config, &gateway.snapshot.load().config) {
        warn!(
            "bind, admin_bind, workers, log.level, log.format, traces and limits.max_cache_size change only with a restart"
        );
        // What is safe depends on the bind that is really in use.
        config.validate()?;
    }
    let routes = config.describe_routes();
    gateway.configure(config)?;
    info!(routes, "configuration reloaded");
    Ok(())
}

/// Returns whether the file tried to change any.
fn keep_fixed_settings(config: &mut Config, running: &Config) -> bool {
    let asked = config.clone();
    (config.bind, config.admin_bind, config.workers) = (running.bind, running.admin_bind, running.workers);
    (config.log.level, config.log.format) = (running.log.level, running.log.format);
    (config.traces, config.limits.max_cache_size) = (running.traces.clone(), running.limits.max_cache_size);
    *config != asked
}
