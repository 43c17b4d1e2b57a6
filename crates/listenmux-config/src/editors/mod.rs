//! A file as an editor or a desktop client writes it.
//!
//! The gateway's own keys count in such a file as in any other, at the top and inside an entry.
//! The client's keys are not the gateway's business, and start-up names them as unused.

mod entry;
mod keys;
mod variables;

use std::path::Path;
use std::sync::Arc;

use serde_json::Value;

use self::entry::Unserved;
pub(crate) use self::keys::{Members, scalars_to_text};
use self::keys::{read, take_foreign_keys};
use self::variables::Workspace;
use crate::error::{InvalidKey, LoadError};
use crate::files::Role;
use crate::settings::Config;
use crate::values::Name;

const ENTRIES: &str = "mcpServers";

/// VS Code keeps its entries under `servers`, as the gateway does, but writes them differently.
fn has_vs_code_entries(file: &Members, path: &Path) -> bool {
    let is_foreign = |entry: &Value| {
        entry["command"].is_string()
            || ["type", "args", "envFile"]
                .iter()
                .any(|key| entry.get(key).is_some())
    };
    let entries = file.get("servers").and_then(Value::as_object);
    entries.is_some_and(|entries| {
        file.contains_key("inputs")
            || path.ends_with(".vscode/mcp.json")
            || entries.values().any(is_foreign)
    })
}

/// `is_json` says whether the file is in the editors' dialect of JSON, and not YAML.
pub(crate) fn recognises(file: &Members, path: &Path, is_json: bool) -> bool {
    let has_nested = file
        .get("mcp")
        .is_some_and(|mcp| mcp["servers"].is_object());
    file.contains_key(ENTRIES) || (is_json && (has_nested || has_vs_code_entries(file, path)))
}

/// An entry that cannot be served is left out, with the reason.
pub(crate) fn convert(mut file: Members, path: &Path, role: Role) -> Result<Config, LoadError> {
    let mcp = file.get("mcp").cloned().unwrap_or_default();
    let (entries, is_vs_code) = match file.shift_remove(ENTRIES) {
        Some(entries) => (entries, false),
        None if has_vs_code_entries(&file, path) => {
            (file.shift_remove("servers").unwrap_or_default(), true)
        }
        None => (mcp.get("servers").cloned().unwrap_or_default(), true),
    };
    let Value::Object(entries) = entries else {
        return Err(InvalidKey::new(ENTRIES, "expected an object").into());
    };
    // These two only help an editor to check the file and to prompt.
    file.shift_remove("$schema");
    file.shift_remove("inputs");
    if ["servers", "allowed", "excluded"]
        .iter()
        .any(|key| mcp.get(key).is_some())
    {
        file.shift_remove("mcp");
    }
    let unused = take_foreign_keys::<Config>(&mut file)?;
    if let Some(key) = file
        .keys()
        .find(|key| role != Role::Main && *key != "groups")
    {
        return Err(InvalidKey::new(key, "this key belongs in the main file").into());
    }
    let own_entries = file.get("servers").cloned().unwrap_or_default();
    let mut config: Config = read(file)?;
    note_own_keys(&mut config, &own_entries);
    if !unused.is_empty() {
        config.notes.push(format!(
            "these keys are not the gateway's, and have no effect: {unused:?}"
        ));
    }

    let is_gemini = path.ends_with(".gemini/settings.json")
        || entries.values().any(|entry| entry.get("httpUrl").is_some());
    let mut workspace = Workspace::around(path, role, is_vs_code, is_gemini);
    let has_auth = role == Role::Included { has_auth: true } || config.auth.is_some();
    for (title, entry) in entries {
        let server = match is_switched_off(&mcp, &title) {
            true => Err(Unserved::Disabled),
            false => entry::convert(entry, &mut workspace, has_auth),
        };
        let note = match server {
            Ok((server, unused)) => {
                let name = free_name(&title, &config);
                let mut note = format!("entry {title:?} is served at /mcp/{name}");
                if !unused.is_empty() {
                    note += &format!("; these keys have no effect: {unused:?}");
                }
                config.entries.insert(name, server.into());
                note
            }
            Err(reason) => {
                let note = format!("entry {title:?} is not served: {reason}");
                if !matches!(reason, Unserved::Disabled) {
                    config.unserved.push(note.clone());
                }
                note
            }
        };
        config.notes.push(note);
    }
    config.other_files = workspace.files_read;
    Ok(config)
}

/// `entries` is the value of `servers`.
pub(crate) fn note_own_keys(config: &mut Config, entries: &Value) {
    for (name, entry) in &mut config.entries {
        let keys = entries[name.as_str()]
            .as_object()
            .into_iter()
            .flat_map(Members::keys);
        Arc::make_mut(entry).own_keys = keys.cloned().collect();
    }
}

/// Gemini CLI lists the entries that it uses, or those that it does not.
fn is_switched_off(mcp: &Value, title: &str) -> bool {
    let has_it = |list: &Vec<Value>| list.iter().any(|name| name == title);
    mcp["excluded"].as_array().is_some_and(has_it) || !mcp["allowed"].as_array().is_none_or(has_it)
}

fn free_name(title: &str, config: &Config) -> Name {
    let lower = title.to_ascii_lowercase();
    let mut words = Vec::from_iter(lower.split(|c: char| !c.is_ascii_alphanumeric()));
    words.retain(|word| !word.is_empty());
    let starts_with_letter = words
        .first()
        .is_some_and(|word| word.starts_with(|c: char| c.is_ascii_alphabetic()));
    if !starts_with_letter {
        words.insert(0, "server");
    }
    let base = words.join("-");
    let mut name = Name(base.clone());
    for number in 2.. {
        if !config.entries.contains_key(&name) && !config.groups.contains_key(&name) {
            break;
        }
        name = Name(format!("{base}-{number}"));
    }
    name
}
