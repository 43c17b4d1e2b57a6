//! Taking up changed files and Services.

use std::collections::HashSet;
use std::time::Duration;

use listenmux_config::Config;
use listenmux_runtime::clock;
use parking_lot::Mutex;
use tokio::signal::unix::Signal;
use tracing::{error, info, warn};

use super::inputs::Inputs;
use crate::phase::Phase;
use crate::server::Factory;
use crate::snapshot::{Current, Snapshot};

const CHECK_EVERY: Duration = Duration::from_secs(1);

pub(super) struct Reloader {
    pub(super) current: &'static Current,
    pub(super) factory: Factory,
    pub(super) last_error: &'static Mutex<Option<String>>,
    pub(super) phase: &'static Phase,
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
                // Loading takes several times what the config does, which this thread would otherwise keep.
                mimalloc::collect(true);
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
                .inspect_err(|error| self.record_failure(error))
                .unwrap_or(false);
        // A broken main file holds back neither the included files nor the Services.
        if !has_reloaded {
            let config = inputs.assemble(None);
            if config != self.current.load().config
                && let Err(error) = self.put_in_force(config)
            {
                self.record_failure(&error);
                // The Services are not in force either.
                inputs.awaits_discovery = self.phase.awaits_discovery();
            }
        }
        self.phase.set_awaits_discovery(inputs.awaits_discovery);
        inputs.follow();
    }

    /// Returns false while a file is being written.
    fn reload_main(&self, inputs: &mut Inputs) -> anyhow::Result<bool> {
        let Some(mut main) = inputs.read_main()? else {
            return Ok(false);
        };
        // A file that has lost `auth` may have lost its rules too, so none of it is taken.
        anyhow::ensure!(
            main.auth.is_some() || inputs.main.auth.is_none(),
            "the file has no `auth`: turning that off takes a restart"
        );
        if keep_fixed_settings(&mut main, &inputs.main) {
            warn!(
                "bind, admin_bind, workers, reuse_port, state_dir, shared_state, discovery, log.level, log.format, \
                 traces and limits.max_cache_size change only with a restart"
            );
            // What is safe depends on the bind that is really in use.
            main.validate()?;
        }
        self.put_in_force(inputs.assemble(Some(&main)))?;
        inputs.accept(main);
        self.record_success();
        Ok(true)
    }

    fn put_in_force(&self, config: Config) -> anyhow::Result<()> {
        let before = self.current.load_full();
        let built = Snapshot::build(config, &before, &self.factory);
        let outcome = built.map(|snapshot| self.current.replace(snapshot, &self.factory));
        let (after, metrics) = (self.current.load_full(), self.factory.metrics);
        // A build that failed has made series too.
        metrics.keep_only_servers(&|name| after.servers.contains_key(name));
        outcome?;
        metrics.reload_time.set(clock::unix_seconds());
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
        let advice = match after
            .servers
            .get(lost)
            .is_some_and(|server| server.is_exposed)
        {
            true => {
                format!("set `default: {lost}` to keep its clients, or move them to /mcp/{lost}")
            }
            false => "set `default` to keep its clients".to_owned(),
        };
        warn!(
            server = lost.as_str(),
            "nothing answers at /mcp any more: {advice}"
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
    config.state_dir = running.state_dir.clone();
    config.shared_state = running.shared_state.clone();
    config.discovery = running.discovery.clone();
    config.log.level = running.log.level;
    config.log.format = running.log.format;
    config.traces = running.traces.clone();
    config.limits.max_cache_size = running.limits.max_cache_size;
    *config != asked
}
