//! What a member's things are called in its group.

use std::collections::{BTreeMap, HashMap};

use indexmap::IndexSet;
use listenmux_wire::{Key, List};

use crate::group::GroupConfig;

/// Hosts know an app's resources by this scheme, so the prefix goes after it.
const UI: &str = "ui://";

/// One group's members and aliases.
#[derive(PartialEq)]
pub struct Naming {
    /// Only the config adds to it, so a quick hash is safe.
    pub members: IndexSet<String, foldhash::fast::RandomState>,
    /// The prefixed name that each alias stands for.
    pub targets: BTreeMap<String, String>,
    aliases: HashMap<String, String>,
}

/// A member's URI, or a task's id, as the group's clients know it.
pub fn outer_uri(member: &str, uri: &str) -> String {
    match uri.strip_prefix(UI) {
        Some(rest) => format!("{UI}{member}+{rest}"),
        None => format!("{member}+{uri}"),
    }
}

/// What comes before a member's instructions in the group's.
pub fn heading_of(member: &str) -> String {
    format!("# {member} (names start with {member}__)\n\n")
}

/// A member's key as the group's clients know it.
pub fn outer_key(member: &str, key: &Key) -> Key {
    match key.uri() {
        Some(uri) => Key::Uri(outer_uri(member, uri).into()),
        None => key.clone(),
    }
}

impl Naming {
    pub fn new(config: &GroupConfig) -> Self {
        let reversed = config
            .aliases
            .iter()
            .map(|(alias, target)| (target.clone(), alias.clone()));
        Self {
            members: config.servers.iter().map(ToString::to_string).collect(),
            targets: config.aliases.clone(),
            aliases: reversed.collect(),
        }
    }

    /// A member's tool, prompt, resource or event as the group's clients know it.
    pub fn outer(&self, list: List, member: &str, name: &str) -> String {
        if list == List::Resources {
            return outer_uri(member, name);
        }
        let prefixed = format!("{member}__{name}");
        let alias = self.aliases.get(&prefixed).filter(|_| list != List::Events);
        alias.cloned().unwrap_or(prefixed)
    }

    /// The prefixed name behind an alias, or the name itself.
    pub fn unaliased<'a>(&'a self, list: List, name: &'a str) -> &'a str {
        match self.targets.get(name) {
            Some(target) if matches!(list, List::Tools | List::Prompts) => target,
            _ => name,
        }
    }

    /// The member, and its own name for the thing. A member's name has no `_` and no `+`, so the first one splits.
    pub fn inner(&self, list: List, name: &str) -> Option<(&str, String)> {
        let (member, own) = match list {
            List::Resources => split_uri(name)?,
            _ => {
                let (member, own) = split_name(self.unaliased(list, name))?;
                (member, own.to_owned())
            }
        };
        Some((self.members.get(member)?, own))
    }

    /// The same for a tool, with the member's place and no copy. Each call asks several times.
    pub fn owner_of_tool<'a>(&'a self, name: &'a str) -> Option<(usize, &'a str)> {
        let (member, own) = split_name(self.unaliased(List::Tools, name))?;
        Some((self.members.get_index_of(member)?, own))
    }
}

fn split_name(outer: &str) -> Option<(&str, &str)> {
    let (member, rest) = outer.split_at(outer.bytes().position(|byte| byte == b'_')?);
    Some((member, rest.strip_prefix("__")?))
}

fn split_uri(outer: &str) -> Option<(&str, String)> {
    if let Some(rest) = outer.strip_prefix(UI) {
        let (member, rest) = rest.split_once('+')?;
        return Some((member, format!("{UI}{rest}")));
    }
    let (member, uri) = outer.split_once('+')?;
    // Each URI has one outer form, so that rules and notifications agree on it.
    (!uri.starts_with(UI)).then(|| (member, uri.to_owned()))
}
