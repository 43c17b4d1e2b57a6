//! Rules that involve more than one value. Each message starts with the key at fault.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use listenmux_wire::header;

use super::{Config, Header, ServerConfig, Span};

const MAX_WORKERS: usize = 1024;

impl Config {
    pub fn validate(&self) -> anyhow::Result<()> {
        ensure!(!self.servers.is_empty(), "servers: expected at least one server");
        ensure!((1..=MAX_WORKERS).contains(&self.worker_count()), "workers: expected a number from 1 to {MAX_WORKERS}");
        if let Some(name) = &self.default {
            ensure!(self.servers.contains_key(name), "default: expected the name of a server, found {name}");
        }
        let limits = &self.limits;
        not_too_short("limits.request_timeout", Some(limits.request_timeout))?;
        not_too_short("limits.ack_timeout", Some(limits.ack_timeout))?;
        not_too_short("limits.stall_timeout", Some(limits.stall_timeout))?;
        not_too_short("limits.max_stream_age", limits.max_stream_age)?;
        for origin in &self.allowed_origins {
            let is_origin = origin.split_once("://").is_some_and(|(_, host)| !host.trim_end_matches('/').contains('/'));
            ensure!(origin == "*" || is_origin, "allowed_origins: expected * or an origin such as https://app.example");
        }
        for (name, server) in &self.servers {
            server.validate(self).map_err(|error| anyhow::anyhow!("servers.{name}.{error:#}"))?;
            if server.lends() && !self.bind.ip().is_loopback() && !*self.allow_anonymous {
                bail!(
                    "servers.{name}: the gateway would lend this server's credentials to anyone who reaches {}; \
                     set `allow_anonymous: true`, or bind to loopback",
                    *self.bind
                );
            }
        }
        Ok(())
    }
}

impl ServerConfig {
    fn validate(&self, _config: &Config) -> anyhow::Result<()> {
        self.url.as_ref().context("url: expected the server's URL")?;
        not_too_short("timeout", Some(self.timeout))?;
        not_too_short("max_listen_age", Some(self.max_listen_age))?;
        for name in self.headers.keys() {
            ensure!(!is_managed(name), "headers: {} is managed by the gateway", name.as_str());
        }
        for name in self.forward_headers.iter().flatten() {
            let is_ours = is_managed(name) || header::is_protocol(name) || matches!(name.as_str(), "host" | "origin");
            ensure!(!is_ours, "forward_headers: {} is managed by the gateway", name.as_str());
            ensure!(!self.headers.contains_key(name), "forward_headers: {} is also set by `headers`", name.as_str());
        }
        Ok(())
    }
}

fn is_managed(name: &Header) -> bool {
    header::is_hop_by_hop(name) || matches!(name.as_str(), "content-length" | "accept-encoding" | "expect")
}

fn not_too_short(key: &str, span: Option<Span>) -> anyhow::Result<()> {
    ensure!(span.is_none_or(|span| *span >= Duration::from_millis(50)), "{key}: expected at least 50ms");
    Ok(())
}
