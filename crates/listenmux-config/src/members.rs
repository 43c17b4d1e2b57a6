//! Which servers a group has.

use std::collections::HashSet;

use indexmap::{IndexMap, IndexSet};
use wildmatch::WildMatch;

use crate::entry::ServerEntry;
use crate::error::{InvalidKey, require};
use crate::group::GroupConfig;
use crate::rule::note_places;
use crate::server::{Backend, CacheMode, LegacyClients, ServerConfig};
use crate::settings::Config;
use crate::values::Name;

/// The rules that hold whichever servers there are. `file` is the one that has the group.
pub(crate) fn check_group(
    name: &Name,
    group: &GroupConfig,
    file: &Config,
) -> Result<(), InvalidKey> {
    require(
        !group.named.is_empty(),
        "servers",
        "expected at least one server",
    )?;
    let mut seen = HashSet::new();
    for member in group.named.iter().map(|member| Name(member.0.clone())) {
        require(
            member != *name,
            "servers",
            format_args!("the group {name} cannot name itself"),
        )?;
        require(
            !file.groups.contains_key(&member),
            "servers",
            format_args!("{member} is a group, and groups do not nest"),
        )?;
        require(
            seen.insert(member.clone()),
            "servers",
            format_args!("{member} is named twice"),
        )?;
    }
    for member in &group.as_caller {
        require(
            group.takes(member),
            "as_caller",
            format_args!("{member} is not in `servers`"),
        )?;
    }
    let is_prefixed = |text: &str| {
        text.split_once("__")
            .is_some_and(|(prefix, _)| group.takes(prefix))
    };
    for (alias, target) in &group.aliases {
        let key = format!("aliases.{alias}");
        require(
            is_prefixed(target),
            &key,
            "expected SERVER__NAME, with a server of this group",
        )?;
        require(
            !alias.is_empty() && !is_prefixed(alias),
            &key,
            "an alias cannot start with a member's prefix",
        )?;
        let aliases = group
            .aliases
            .values()
            .filter(|other| *other == target)
            .count();
        require(aliases == 1, &key, format_args!("{target} has two aliases"))?;
    }
    Ok(())
}

impl Config {
    /// Puts the groups after the servers, with those members that they can have. Returns why they lack others.
    pub(crate) fn add_groups(&mut self) -> Vec<(Name, InvalidKey)> {
        let (mut groups, mut lacking) = (Vec::new(), Vec::new());
        for (name, group) in &self.groups {
            let (mut group, errors) = self.with_members(group);
            note_places(
                group.access.as_deref_mut().unwrap_or_default(),
                &format!("groups.{name}.access"),
            );
            let place =
                |error: InvalidKey| (name.clone(), error.under(format_args!("groups.{name}")));
            lacking.extend(errors.into_iter().map(place));
            let mut server = as_server(group, &self.servers);
            server.access = self.with_top_level_rules(server.access.take());
            groups.push((name.clone(), server));
        }
        for group in groups.iter().filter_map(|(_, server)| server.group()) {
            self.isolate_members_if_callers_are_known(group);
        }
        self.servers.extend(groups);
        lacking
    }

    /// A token that one member is given tells the group's callers apart for all its members, even without `auth`.
    fn isolate_members_if_callers_are_known(&mut self, group: &GroupConfig) {
        let mut given_callers = group
            .as_caller
            .iter()
            .filter_map(|name| self.servers.get(name));
        if !given_callers.any(ServerConfig::tells_callers_apart) {
            return;
        }
        for name in &group.servers {
            if let Some(member) = self.servers.get_mut(name) {
                member.isolation = member.isolation.or(member.isolation_of_known);
            }
        }
    }

    fn with_members(&self, group: &GroupConfig) -> (GroupConfig, Vec<InvalidKey>) {
        let (mut members, mut errors) = (IndexSet::new(), Vec::new());
        for member in &group.named {
            let name = Name(member.0.clone());
            if member.contains('*') {
                let glob = WildMatch::new(member);
                let matching = self.servers.keys().filter(|name| glob.matches(name));
                let mut matching = Vec::from_iter(matching.cloned());
                // Every replica of the gateway then has the same order, whenever it learnt of each.
                matching.sort_unstable();
                if !self.is_open() && !self.entries.keys().any(|name| glob.matches(name)) {
                    errors.push(InvalidKey::new(
                        "servers",
                        format_args!("no server matches {name}"),
                    ));
                }
                members.extend(matching);
            } else if self.servers.contains_key(&name) {
                members.insert(name);
            } else if self.groups.contains_key(&name) {
                errors.push(InvalidKey::new(
                    "servers",
                    format_args!("{name} is a group, and groups do not nest"),
                ));
            } else if !self.entries.contains_key(&name) {
                errors.push(InvalidKey {
                    is_unknown_server: true,
                    ..InvalidKey::new("servers", format_args!("unknown server {name}"))
                });
            }
        }
        members.retain(|name| {
            let needs_caller = self.servers.get(name).is_some_and(ServerConfig::exchanges);
            let checked = require(
                !needs_caller || group.passes_caller_to(name),
                "as_caller",
                format_args!("{name} exchanges each user's token, so it must be named here"),
            );
            checked.map_err(|error| errors.push(error)).is_ok()
        });
        let mut group = group.clone();
        group.as_caller.retain(|name| members.contains(name));
        // `user_oauth` has no other use.
        for name in &members {
            let is_linked = self
                .servers
                .get(name)
                .is_some_and(ServerConfig::links_each_user);
            if is_linked && !group.passes_caller_to(name) {
                group.as_caller.push(name.clone());
            }
        }
        group.aliases.retain(|_, target| {
            (target.split_once("__"))
                .is_some_and(|(prefix, _)| members.contains(&Name(prefix.to_owned())))
        });
        group.servers = members.into_iter().collect();
        (group, errors)
    }
}

/// To the rest of the gateway, a group is one more server.
fn as_server(group: GroupConfig, servers: &IndexMap<Name, ServerConfig>) -> ServerConfig {
    let mut members = group.servers.iter().filter_map(|name| servers.get(name));
    let is_any_uncached = members.any(|member| member.cache_mode == CacheMode::Off);
    ServerConfig {
        // Only the members store, since only they know when an entry is outdated.
        cache_mode: if is_any_uncached {
            CacheMode::Off
        } else {
            CacheMode::Collapse
        },
        legacy_clients: LegacyClients::Bridge,
        access: group.access.clone(),
        quotas: group.quotas.clone(),
        max_rate: group.max_rate.map(|limit| *limit),
        ..ServerEntry::default().with_backend(Backend::Group(group.into()), Vec::new())
    }
}
