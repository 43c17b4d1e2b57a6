//! The programs under test: finding them, starting them, and making them announce a change.

pub mod floor;
mod gateway;
pub mod hyper_proxy;
mod relay;
pub mod stdio;

use std::{
    env, fmt, fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use rustix::process::{Resource, getrlimit};
use serde_json::{Value, json};

pub use gateway::Gateway;
pub use relay::Relay;

use crate::{
    Setup,
    client::{Endpoint, calls::Call},
    mcp::{Key, Request},
    process::Process,
};

pub const DEMO_RESOURCE: &str = "file:///project/config.json";

const INSTALL_FROM_PYPI: &str = "python3 -m venv benches/peers/.venv && \
    benches/peers/.venv/bin/pip install -r benches/peers/requirements.txt";

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Peer {
    Listenmux,
    /// The gateway, with HTTP/2 to its server
    ListenmuxHttp2,
    Baseline,
    Floor,
    Hyper,
    Nchan,
    Nginx,
    Haproxy,
    Envoy,
    Fastmcp,
    McpProxy,
    Typescript,
    Python,
    Rmcp,
}

impl fmt::Display for Peer {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Listenmux => "listenmux",
            Self::ListenmuxHttp2 => "listenmux, HTTP/2 to the server",
            Self::Hyper => "minimal hyper proxy",
            Self::Baseline => "baseline",
            Self::Floor => "bare write loop",
            Self::Nchan => "Nchan",
            Self::Nginx => "nginx",
            Self::Haproxy => "HAProxy",
            Self::Envoy => "Envoy",
            Self::Fastmcp => "FastMCP's proxy",
            Self::McpProxy => "mcp-proxy",
            Self::Typescript => "TypeScript SDK",
            Self::Python => "Python SDK",
            Self::Rmcp => "rmcp",
        })
    }
}

fn on_path(program: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path)
        .chain(["/usr/sbin".into()])
        .map(|directory| directory.join(program))
        .find(|file| file.is_file())
}

fn existing(path: impl Into<PathBuf>) -> Option<PathBuf> {
    Some(path.into()).filter(|path| path.exists())
}

impl Peer {
    /// The program, and the script or module that it loads. The error says how to install them.
    pub fn locate(self, setup: &Setup) -> Result<(PathBuf, Option<PathBuf>)> {
        let in_checkout = |path: &str| existing(setup.root.join(path));
        let node = || in_checkout("interop/.node/bin/node").or_else(|| on_path("node"));
        let alone = |program: Option<PathBuf>| program.map(|program| (program, None));
        let with = |program: Option<PathBuf>, file: Option<PathBuf>| Some((program?, Some(file?)));
        let (found, install) = match self {
            Self::Listenmux | Self::ListenmuxHttp2 | Self::Rmcp => {
                (alone(existing(&setup.gateway)), "cargo build --release")
            }
            Self::Baseline => (
                alone(setup.baseline.clone().and_then(existing)),
                "benches/run --baseline FILE",
            ),
            Self::Floor | Self::Hyper => return Ok((env::current_exe()?, None)),
            Self::Nginx => (alone(on_path("nginx")), "apt-get install nginx"),
            Self::Haproxy => (alone(on_path("haproxy")), "apt-get install haproxy"),
            Self::Envoy => (
                alone(in_checkout("benches/peers/.venv/bin/envoy").or_else(|| on_path("envoy"))),
                INSTALL_FROM_PYPI,
            ),
            Self::Fastmcp => (
                with(
                    in_checkout("benches/peers/.venv/bin/python"),
                    in_checkout("benches/peers/fastmcp_proxy.py"),
                ),
                INSTALL_FROM_PYPI,
            ),
            Self::Nchan => (
                with(
                    on_path("nginx"),
                    existing("/usr/lib/nginx/modules/ngx_nchan_module.so"),
                ),
                "apt-get install nginx libnginx-mod-nchan",
            ),
            Self::McpProxy => (
                with(
                    node(),
                    in_checkout("benches/peers/node_modules/mcp-proxy/dist/bin/mcp-proxy.mjs"),
                ),
                "npm install --prefix benches/peers",
            ),
            Self::Typescript => (
                in_checkout("interop/node_modules")
                    .and(with(node(), in_checkout("interop/ts_server.mjs"))),
                "interop/install",
            ),
            Self::Python => (
                with(
                    in_checkout("interop/.venv/bin/python"),
                    in_checkout("interop/py_server.py"),
                ),
                "interop/install",
            ),
        };
        found.with_context(|| format!("{self} is missing: run `{install}`"))
    }

    /// Starts a server that needs no upstream.
    pub async fn serve(self, setup: &Setup, address: SocketAddr) -> Result<Process> {
        let (program, file) = self.locate(setup)?;
        let (mut command, port) = (Command::new(program), address.port().to_string());
        match self {
            Self::Nchan => return Self::serve_nchan(setup, address, None).await,
            Self::Floor => command.args(["serve-floor", &address.to_string()]),
            Self::Rmcp => command.args(["demo-server", "--bind", &address.to_string()]),
            Self::Typescript | Self::Python => command.args(file).arg(port),
            Self::McpProxy => {
                command.args(file).args([
                    "--host",
                    "127.0.0.1",
                    "--port",
                    &port,
                    "--server",
                    "stream",
                    "--",
                ]);
                command.arg(env::current_exe()?).arg("serve-stdio")
            }
            _ => bail!("{self} does not take part in this scenario"),
        };
        Process::spawn(|_| Ok(command))?.accepting(address).await
    }

    /// `tls` names the files of a certificate and its key, as the gateway's section does.
    pub async fn serve_nchan(
        setup: &Setup,
        address: SocketAddr,
        tls: Option<&Value>,
    ) -> Result<Process> {
        let (_, module) = Self::Nchan.locate(setup)?;
        let modules = format!("load_module {};", module.unwrap_or_default().display());
        let config = nginx_config(include_str!("../../peers/nchan.conf"), &modules)
            .replace("@TLS@", &tls.map(nginx_tls).unwrap_or_default());
        Self::Nchan.configured(setup, address, &config).await
    }

    /// Starts a proxy other than the gateway.
    pub async fn relay(
        self,
        setup: &Setup,
        address: SocketAddr,
        upstream: SocketAddr,
    ) -> Result<Process> {
        let config = match self {
            Self::Nginx => nginx_config(include_str!("../../peers/nginx.conf"), ""),
            Self::Haproxy => include_str!("../../peers/haproxy.cfg").to_owned(),
            Self::Envoy => include_str!("../../peers/envoy.yaml")
                .replace("@PORT@", &address.port().to_string())
                .replace("@UPSTREAM_PORT@", &upstream.port().to_string()),
            Self::Fastmcp => {
                let (python, script) = self.locate(setup)?;
                let mut command = Command::new(python);
                command.args(script).arg(address.port().to_string());
                command.arg(Endpoint::new(upstream, "/mcp").url());
                return Process::spawn(|_| Ok(command))?.accepting(address).await;
            }
            Self::Hyper => {
                let mut command = Command::new(self.locate(setup)?.0);
                command.args(["serve-hyper", &address.to_string(), &upstream.to_string()]);
                return Process::spawn(|_| Ok(command))?.accepting(address).await;
            }
            _ => bail!("{self} does not take part in this scenario"),
        };
        self.configured(
            setup,
            address,
            &config.replace("@UPSTREAM@", &upstream.to_string()),
        )
        .await
    }

    /// Starts nginx with a config for noisy clients and for streams.
    pub async fn relay_noise(
        setup: &Setup,
        address: SocketAddr,
        upstream: SocketAddr,
    ) -> Result<Process> {
        let config = nginx_config(include_str!("../../peers/nginx-noisy.conf"), "")
            .replace("@UPSTREAM@", &upstream.to_string());
        Self::Nginx.configured(setup, address, &config).await
    }

    /// Starts nginx with TLS, and with `access.log` in its directory. `tls` is as for `serve_nchan`.
    pub async fn relay_tls(
        setup: &Setup,
        address: SocketAddr,
        upstream: SocketAddr,
        tls: &Value,
    ) -> Result<Process> {
        let config = nginx_config(include_str!("../../peers/nginx-tls.conf"), "")
            .replace("@UPSTREAM@", &upstream.to_string())
            .replace("@TLS@", &nginx_tls(tls));
        Self::Nginx.configured(setup, address, &config).await
    }

    async fn configured(self, setup: &Setup, address: SocketAddr, config: &str) -> Result<Process> {
        let mut command = Command::new(self.locate(setup)?.0);
        let config = config
            .replace("@ADDRESS@", &address.to_string())
            .replace("@WORKERS@", &setup.workers.to_string());
        let process = Process::spawn(|directory: &Path| {
            // Envoy tells the format by the name.
            let file = directory.join(match self {
                Self::Envoy => "config.yaml",
                _ => "config",
            });
            fs::write(&file, config)?;
            match self {
                Self::Haproxy => command.args(["-db", "-f"]).arg(file),
                Self::Envoy => command
                    .args(["--disable-hot-restart", "--log-level", "error"])
                    .args(["--concurrency", &setup.workers.to_string(), "-c"])
                    .arg(file),
                _ => command
                    .args(["-e", "stderr", "-p"])
                    .arg(directory)
                    .arg("-c")
                    .arg(file),
            };
            Ok(command)
        });
        process?.accepting(address).await
    }

    /// The call that makes this MCP server announce a change of `key`.
    pub async fn change(self, endpoint: &Endpoint, key: &Key) -> Result<Call> {
        let (tool, arguments) = match (self, key) {
            (Self::Rmcp, Key::Tools) => ("toggle_beta_tool", json!({})),
            (Self::Rmcp, Key::Uri(_)) => ("touch_config", json!({})),
            (_, Key::Tools) => ("change_tools", json!({})),
            (_, Key::Uri(uri)) => ("touch", json!({"uri": uri})),
            _ => bail!("{self} has no tool that changes {key:?}"),
        };
        Call::prepare(endpoint, &Request::tool(1, tool, arguments), "content").await
    }
}

/// The end of a `listen` directive, and the directives that go with it.
fn nginx_tls(tls: &Value) -> String {
    let (cert, key) = (&tls["cert"], &tls["key"]);
    format!("ssl; ssl_protocols TLSv1.3; ssl_certificate {cert}; ssl_certificate_key {key}")
}

fn nginx_config(site: &str, modules: &str) -> String {
    let connections = getrlimit(Resource::Nofile)
        .current
        .unwrap_or(u64::MAX)
        .min(65_536);
    include_str!("../../peers/nginx-base.conf")
        .replace("@SITE@", site)
        .replace("@MODULES@", modules)
        .replace("@CONNECTIONS@", &connections.to_string())
}
