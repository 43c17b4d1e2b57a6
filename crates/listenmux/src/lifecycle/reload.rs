//! Taking up a changed config file.

use std::path::PathBuf;
use std::time::Duration;

use listenmux_config::{Config, Source, read_text};
use listenmux_runtime::clock;
use parking_lot::Mutex;
use tokio::signal::unix::Signal;
use tracing::{error, info, warn};

use crate::server::Factory;
use crate::snapshot::{Current, Snapshot};

/// Reading the content sees every way to change a file, a ConfigMap's swap of symlinks included.
const CHECK_EVERY: Duration = Duration::from_secs(1);
/// A file that is being written in place may be valid while it is only half there.
const SETTLE: Duration = Duration::from_millis(100);

/// The text of the config file and of the files that it names.
pub(super) struct Watched(Vec<(PathBuf, Option<String>)>);

impl Watched {
    pub(super) fn read(paths: Vec<PathBuf>) -> Self {
        Self(
            paths
                .into_iter()
                .map(|path| (path.clone(), read_text(&path).ok()))
                .collect(),
        )
    }

    /// Watches `paths` from now on. A file that was already watched keeps the text that it had before the load.
    pub(super) fn follow(&mut self, mut paths: Vec<PathBuf>) {
        self.0.retain(|(path, _)| paths.contains(path));
        paths.retain(|path| self.0.iter().all(|(watched, _)| watched != path));
        self.0.extend(Self::read(paths).0);
    }

    fn has_changed(&self) -> bool {
        self.0
            .iter()
            .any(|(path, text)| read_text(path).ok() != *text)
    }
}

pub(super) struct Reloader {
    pub(super) source: Source,
    pub(super) current: &'static Current,
    pub(super) factory: Factory,
    pub(super) last_error: &'static Mutex<Option<String>>,
}

impl Reloader {
    pub(super) async fn watch(&'static self, mut seen: Watched, mut hangup: Signal) {
        self.record_success();
        loop {
            let is_asked = tokio::time::timeout(CHECK_EVERY, hangup.recv())
                .await
                .is_ok();
            // Reading files and building servers blocks, and this thread also reads the listens.
            match tokio::task::spawn_blocking(move || self.reload_if_due(seen, is_asked)).await {
                Ok(latest) => seen = latest,
                Err(_) => return,
            }
        }
    }

    /// Returns the files as they were before the last attempt.
    #[expect(clippy::disallowed_methods, reason = "it is off the serving threads")]
    fn reload_if_due(&self, seen: Watched, is_asked: bool) -> Watched {
        if !is_asked && !seen.has_changed() {
            return seen;
        }
        let paths = || self.source.paths(&self.current.load().config);
        let mut latest = Watched::read(paths());
        if !is_asked {
            std::thread::sleep(SETTLE);
            if latest.has_changed() {
                return seen;
            }
        }
        match self.reload() {
            Ok(()) => latest.follow(paths()),
            Err(error) => {
                *self.last_error.lock() = Some(format!("{error:#}"));
                self.factory.metrics.reload_success.set(0);
                error!(
                    error = format!("{error:#}"),
                    "reload failed: the old configuration stays in force"
                );
            }
        }
        latest
    }

    fn reload(&self) -> anyhow::Result<()> {
        let before = self.current.load_full();
        let mut config = self.source.load()?;
        if keep_fixed_settings(&mut config, &before.config) {
            warn!(
                "bind, admin_bind, workers, reuse_port, shared_state, log.level, log.format, traces and \
                 limits.max_cache_size change only with a restart"
            );
            // What is safe depends on the bind that is really in use.
            config.validate()?;
        }
        let routes = config.describe_routes();
        self.current.replace(
            Snapshot::build(config, &before, &self.factory)?,
            &self.factory,
        );
        self.record_success();
        info!(routes, "configuration reloaded");
        Ok(())
    }

    fn record_success(&self) {
        self.factory.metrics.reload_success.set(1);
        *self.last_error.lock() = None;
        self.factory.metrics.reload_time.set(clock::unix_seconds());
    }
}

/// Returns whether the file tried to change any.
fn keep_fixed_settings(config: &mut Config, running: &Config) -> bool {
    let asked = config.clone();
    config.bind = running.bind;
    config.admin_bind = running.admin_bind;
    config.workers = running.workers;
    config.reuse_port = running.reuse_port;
    config.shared_state = running.shared_state.clone();
    config.log.level = running.log.level;
    config.log.format = running.log.format;
    config.traces = running.traces.clone();
    config.limits.max_cache_size = running.limits.max_cache_size;
    *config != asked
}
