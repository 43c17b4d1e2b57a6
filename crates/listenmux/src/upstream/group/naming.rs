//! What a member's things are called in its group.

use std::collections::{BTreeMap, HashMap};

use indexmap::IndexSet;
use listenmux_wire::json::Object;
use listenmux_wire::{Key, List};
use serde_json::value::RawValue;

use crate::config::GroupConfig;

/// Hosts know an app's resources by this scheme, so the prefix goes after it.
const UI: &str = "ui://";

#[derive(PartialEq)]
pub struct Naming {
    pub members: IndexSet<String>,
    pub targets: BTreeMap<String, String>,
    aliases: HashMap<String, String>,
}

pub fn outer_uri(member: &str, uri: &str) -> String {
    uri.strip_prefix(UI).map_or_else(|| format!("{member}+{uri}"), |rest| format!("{UI}{member}+{rest}"))
}

pub fn outer_key(member: &str, key: &Key) -> Key {
    key.uri().map_or_else(|| key.clone(), |uri| Key::Uri(outer_uri(member, uri).into()))
}

impl Naming {
    pub fn new(config: &GroupConfig) -> Self {
        Self {
            members: config.servers.iter().map(ToString::to_string).collect(),
            targets: config.aliases.clone(),
            aliases: config.aliases.iter().map(|(alias, target)| (target.clone(), alias.clone())).collect(),
        }
    }

    pub fn outer(&self, list: List, member: &str, name: &str) -> String {
        if list == List::Resources {
            return outer_uri(member, name);
        }
        let prefixed = format!("{member}__{name}");
        self.aliases.get(&prefixed).cloned().unwrap_or(prefixed)
    }

    /// The prefixed name behind an alias, or the name itself.
    pub fn unaliased<'a>(&'a self, list: List, name: &'a str) -> &'a str {
        self.targets.get(name).filter(|_| list != List::Resources).map_or(name, String::as_str)
    }

    /// The member, and its own name for the thing. A member's name has no `_` and no `+`, so the first one splits.
    pub fn inner(&self, list: List, name: &str) -> Option<(&str, String)> {
        let (member, own) = match (list, name.strip_prefix(UI)) {
            (List::Resources, Some(rest)) => {
                rest.split_once('+').map(|(member, rest)| (member, format!("{UI}{rest}")))?
            }
            // Each URI has one outer form, so that rules and notifications agree on it.
            (List::Resources, None) => name
                .split_once('+')
                .filter(|(_, uri)| !uri.starts_with(UI))
                .map(|(member, uri)| (member, uri.to_owned()))?,
            _ => self.unaliased(list, name).split_once("__").map(|(member, own)| (member, own.to_owned()))?,
        };
        Some((self.members.get(member)?, own))
    }
}

/// Prefixes a member of an object that holds a URI or a task's id.
fn prefix(member: &str, object: &mut Object, field: &str) {
    if let Some(own) = object.get::<String>(field) {
        object.set(field, outer_uri(member, &own));
    }
}

/// Edits a member that is an object, or each object of a member that is a list.
fn each(object: &mut Object, field: &str, edit: &dyn Fn(&mut Object)) {
    let edited = |raw: &RawValue| {
        let mut item = Object::parse(raw.get().as_bytes())?;
        edit(&mut item);
        serde_json::value::to_raw_value(&item).ok()
    };
    if let Some(items) = object.get::<Vec<Box<RawValue>>>(field) {
        object.set(field, items.into_iter().map(|item| edited(&item).unwrap_or(item)).collect::<Vec<_>>());
    } else if let Some(item) = object.raw(field).and_then(edited) {
        object.set(field, item);
    }
}

/// Prefixes the app resource that a tool names.
pub fn prefix_app(member: &str, tool: &mut Object) {
    each(tool, "_meta", &|meta| {
        prefix(member, meta, "ui/resourceUri");
        each(meta, "ui", &|ui| prefix(member, ui, "resourceUri"));
    });
}

/// Prefixes the URIs and task ids wherever the protocol has them in a result. A tool's own data is left alone.
pub fn prefix_result(member: &str, result: &mut Object) {
    prefix_complete(member, result);
    // A finished task holds the result of its call.
    if result.has("taskId") {
        prefix(member, result, "taskId");
        each(result, "result", &|inner| prefix_complete(member, inner));
    }
    each(result, "task", &|task| prefix(member, task, "taskId"));
}

fn prefix_complete(member: &str, result: &mut Object) {
    let block = |block: &mut Object| match block.string("type").as_deref() {
        Some("resource_link") => prefix(member, block, "uri"),
        Some("resource") => each(block, "resource", &|resource| prefix(member, resource, "uri")),
        _ => {}
    };
    each(result, "content", &block);
    each(result, "messages", &|message| each(message, "content", &block));
    each(result, "contents", &|contents| prefix(member, contents, "uri"));
}
