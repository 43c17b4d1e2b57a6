//! The gateway, with its defaults except for what a scenario sets.

use std::{
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::Peer;
use crate::{Setup, client::Endpoint, process::Process, wait};

const STATE_FOLDER: &str = "state";

pub struct Gateway {
    pub process: Process,
    pub endpoint: Endpoint,
    admin: SocketAddr,
}

impl Gateway {
    /// In front of one server, with `extra` as further top-level keys.
    pub async fn before(setup: &Setup, server: &Endpoint, extra: Value) -> Result<Self> {
        Self::build_before(Peer::Listenmux, setup, server, extra).await
    }

    /// The same, for the build under test or for the baseline.
    pub async fn build_before(
        build: Peer,
        setup: &Setup,
        server: &Endpoint,
        mut extra: Value,
    ) -> Result<Self> {
        extra["servers"] = json!({"upstream": {"url": server.url()}});
        if build == Peer::ListenmuxHttp2 {
            extra["servers"]["upstream"]["http2"] = "always".into();
        }
        Self::start_build(build, setup, extra).await
    }

    pub async fn start(setup: &Setup, config: Value) -> Result<Self> {
        Self::start_build(Peer::Listenmux, setup, config).await
    }

    async fn start_build(build: Peer, setup: &Setup, config: Value) -> Result<Self> {
        let mut process = Process::spawn(|directory| {
            let file = write_config(directory, setup, config)?;
            let mut command = Command::new(build.locate(setup)?.0);
            command.arg("--config").arg(file);
            command.env("STATE_DIRECTORY", directory.join(STATE_FOLDER));
            Ok(command)
        })?;
        let (address, admin) = wait::until("the gateway's addresses", async || {
            let output = process.output()?;
            Ok(announced(&output, "listening on ").zip(announced(&output, "admin on ")))
        })
        .await?;
        Ok(Self {
            process,
            endpoint: Endpoint::new(address, "/mcp"),
            admin,
        })
    }

    /// Replaces the config, and waits until that is in force.
    pub async fn reload(&self, setup: &Setup, config: Value) -> Result<()> {
        let loaded_at =
            async || (self.metric("listenmux_config_last_reload_timestamp_seconds")).await;
        let before = loaded_at().await?;
        write_config(self.process.directory(), setup, config)?;
        wait::until("a reload", async || {
            Ok((loaded_at().await? > before).then_some(()))
        })
        .await
    }

    /// The route of one server or group.
    pub fn route(&self, name: &str) -> Endpoint {
        Endpoint::new(self.endpoint.address, &format!("/mcp/{name}"))
    }

    /// The size of the state file, with its journal or whatever else lies beside it.
    pub fn state_bytes(&self) -> Result<f64> {
        let folder = self.process.directory().join(STATE_FOLDER);
        let files = fs::read_dir(folder).context("the gateway has no state")?;
        // A journal may go at any moment.
        let sizes = files.filter_map(|file| Some(file.ok()?.metadata().ok()?.len()));
        Ok(sizes.sum::<u64>() as f64)
    }

    /// What the admin listener answers at a path.
    pub async fn admin(&self, path: &str) -> Result<String> {
        let admin = Endpoint::new(self.admin, path);
        let mut connection = admin.connect().await?;
        connection.exchange(&admin.encode("GET", &[], "")).await
    }

    /// The sum of a metric over all its labels.
    pub async fn metric(&self, name: &str) -> Result<f64> {
        self.metric_with(name, "").await
    }

    /// The sum of those of its series that have `label`, such as `mode="push"`.
    pub async fn metric_with(&self, name: &str, label: &str) -> Result<f64> {
        let text = self.admin("/metrics?series=all").await?;
        let series = text
            .lines()
            .filter_map(|line| line.strip_prefix(name))
            .filter(|rest| rest.starts_with(['{', ' ']) && rest.contains(label));
        let values = series.filter_map(|rest| rest.rsplit(' ').next()?.parse::<f64>().ok());
        values
            .reduce(|sum, value| sum + value)
            .with_context(|| format!("the gateway exports no {name} {label}"))
    }
}

fn write_config(directory: &Path, setup: &Setup, mut config: Value) -> Result<PathBuf> {
    config["bind"] = "127.0.0.1:0".into();
    config["admin_bind"] = "127.0.0.1:0".into();
    config["workers"] = setup.workers.into();
    let file = directory.join("config.json");
    fs::write(&file, config.to_string())?;
    Ok(file)
}

fn announced(output: &str, prefix: &str) -> Option<SocketAddr> {
    let line = output
        .split_inclusive('\n')
        .find_map(|line| line.strip_prefix(prefix)?.strip_suffix('\n'))?;
    line.split_once("://")?.1.parse().ok()
}
