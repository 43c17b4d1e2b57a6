//! Taking up changed files and Services.

use std::collections::HashSet;
use std::time::Duration;

use listenmux_config::Config;
use listenmux_runtime::clock;
use parking_lot::Mutex;
use tokio::signal::unix::Signal;
use tracing::{error, info, warn};

use super::inputs::Inputs;
use crate::server::Factory;
use crate::snapshot::{Current, Snapshot};

const CHECK_EVERY: Duration = Duration::from_secs(1);

pub(super) struct Reloader {
    pub(super) current: &'static Current,
    pub(super) factory: Factory,
    pub(super) last_error: &'static Mutex<Option<String>>,
}

impl Reloader {
    pub(super) async fn watch(&'static self, mut inputs: Inputs, mut hangup: Signal) {
        self.record_success();
        self.factory.metrics.reload_time.set(clock::unix_seconds());
        log_refusals(&Config::default(), &self.current.load().config);
        loop {
            let is_asked = tokio::time::timeout(CHECK_EVERY, hangup.recv())
                .await
                .is_ok();
            // Reading files and building servers blocks, and this thread also reads the listens.
            let check = move || {
                self.reload_if_due(&mut inputs, is_asked);
                inputs
            };
            match tokio::task::spawn_blocking(check).await {
                Ok(returned) => inputs = returned,
                Err(_) => return,
            }
        }
    }

    fn reload_if_due(&self, inputs: &mut Inputs, is_asked: bool) {
        let Some(news) = inputs.news(is_asked) else {
            return;
        };
        let has_reloaded = news.is_of_main
            && self
                .reload_main(inputs)
                .map_err(|error| self.record_failure(&error))
                .is_ok();
        // A broken main file holds back neither the included files nor the Services.
        if !has_reloaded {
            let config = inputs.assemble(None);
            if config != self.current.load().config {
                self.put_in_force(config)
                    .unwrap_or_else(|error| self.record_failure(&error));
            }
        }
        inputs.follow();
    }

    fn reload_main(&self, inputs: &mut Inputs) -> anyhow::Result<()> {
        let mut main = inputs.read_main()?;
        if keep_fixed_settings(&mut main, &inputs.main) {
            warn!(
                "bind, admin_bind, workers, reuse_port, shared_state, discovery, log.level, log.format, traces and \
                 limits.max_cache_size change only with a restart"
            );
            // What is safe depends on the bind that is really in use.
            main.validate()?;
        }
        self.put_in_force(inputs.assemble(Some(&main)))?;
        inputs.accept(main);
        self.record_success();
        Ok(())
    }

    fn put_in_force(&self, config: Config) -> anyhow::Result<()> {
        let before = self.current.load_full();
        self.current.replace(
            Snapshot::build(config, &before, &self.factory)?,
            &self.factory,
        );
        self.factory.metrics.reload_time.set(clock::unix_seconds());
        let after = self.current.load_full();
        log_refusals(&before.config, &after.config);
        log_warnings(&before.config, &after.config);
        log_routes(&before.config, &after.config);
        Ok(())
    }

    fn record_success(&self) {
        self.factory.metrics.reload_success.set(1);
        *self.last_error.lock() = None;
    }

    fn record_failure(&self, error: &anyhow::Error) {
        let error = format!("{error:#}");
        self.factory.metrics.reload_success.set(0);
        *self.last_error.lock() = Some(error.clone());
        error!(error, "reload failed: the old configuration stays in force");
    }
}

fn log_warnings(before: &Config, after: &Config) {
    let known: HashSet<_> = before.warnings().into_iter().collect();
    for warning in after
        .warnings()
        .iter()
        .filter(|warning| !known.contains(*warning))
    {
        warn!("{warning}");
    }
    if let (Some(lost), None) = (before.default_route(), after.default_route()) {
        warn!(
            server = lost.as_str(),
            "nothing answers at /mcp any more: set `default` to keep its clients"
        );
    }
}

/// Only what is new, since there may be thousands.
fn log_routes(before: &Config, after: &Config) {
    for (name, origin) in before
        .origins
        .iter()
        .filter(|(name, _)| !after.origins.contains_key(*name))
    {
        info!(
            server = name.as_str(),
            origin = &**origin,
            "removed: its origin is gone, or no longer has it"
        );
    }
    let (old, new) = (before.describe_routes(), after.describe_routes());
    let old: HashSet<_> = old.lines().collect();
    let routes = Vec::from_iter(new.lines().filter(|line| !old.contains(line))).join("\n");
    let routes = (!routes.is_empty()).then_some(routes);
    info!(routes, "configuration reloaded");
}

/// Each is logged when it begins and when it ends.
fn log_refusals(before: &Config, after: &Config) {
    let known: HashSet<_> = before.refused.iter().collect();
    for refused in after
        .refused
        .iter()
        .filter(|refused| !known.contains(refused))
    {
        error!(
            error = refused.error,
            "not taken up: everything else is served"
        );
    }
    let mut said: HashSet<_> = after
        .refused
        .iter()
        .map(|refused| &refused.origin)
        .collect();
    for refused in before
        .refused
        .iter()
        .filter(|refused| said.insert(&refused.origin))
    {
        info!(
            origin = &*refused.origin,
            "nothing of it is refused any more"
        );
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
    config.discovery = running.discovery.clone();
    config.log.level = running.log.level;
    config.log.format = running.log.format;
    config.traces = running.traces.clone();
    config.limits.max_cache_size = running.limits.max_cache_size;
    *config != asked
}
