//! A group's part of the config.

use std::collections::BTreeMap;

use anyhow::ensure;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Cache, CacheMode, Config, Name, ServerConfig};

/// Presents several servers as one. Tools and prompts become SERVER__NAME, and URIs SERVER+URI.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GroupConfig {
    pub servers: Vec<Name>,
    /// Globs of the prefixed tool names that the group offers. Default: all.
    pub tools: Option<Vec<String>>,
    /// The same for prompts.
    pub prompts: Option<Vec<String>>,
    /// The same for URIs.
    pub resources: Option<Vec<String>>,
    /// Other names for tools and prompts, each with the prefixed name that it stands for.
    #[serde(default)]
    pub aliases: BTreeMap<String, String>,
}

impl GroupConfig {
    /// To the rest of the gateway, a group is one more server.
    pub(super) fn as_server(&self, config: &Config) -> ServerConfig {
        let members = || self.servers.iter().filter_map(|name| config.servers.get(name));
        // Only the members store, since only they know when an entry is outdated.
        let mode = if members().any(|member| member.cache.mode == CacheMode::Off) {
            CacheMode::Off
        } else {
            CacheMode::Collapse
        };
        ServerConfig {
            group: Some(self.clone()),
            forward_headers: Some(Vec::new()),
            cache: Cache { mode },
            ..ServerConfig::default()
        }
    }

    pub(super) fn validate(&self, name: &Name, config: &Config) -> anyhow::Result<()> {
        ensure!(!self.servers.is_empty(), "servers: expected at least one server");
        for (at, member) in self.servers.iter().enumerate() {
            ensure!(member != name, "servers: the group {name} cannot name itself");
            ensure!(!config.groups.contains_key(member), "servers: {member} is a group, and groups do not nest");
            ensure!(config.servers.contains_key(member), "servers: unknown server {member}");
            ensure!(!self.servers[..at].contains(member), "servers: {member} is named twice");
        }
        let is_prefixed = |text: &str| {
            text.split_once("__").is_some_and(|(prefix, _)| self.servers.iter().any(|member| **member == prefix))
        };
        for (alias, target) in &self.aliases {
            ensure!(is_prefixed(target), "aliases.{alias}: expected SERVER__NAME, with a server of this group");
            ensure!(
                !alias.is_empty() && !is_prefixed(alias),
                "aliases.{alias}: an alias cannot start with a member's prefix"
            );
            ensure!(
                self.aliases.values().filter(|other| *other == target).count() == 1,
                "aliases.{alias}: {target} has two aliases"
            );
        }
        Ok(())
    }
}
