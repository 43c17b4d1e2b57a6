//! A file with `mcpServers`, as a desktop client writes it.
//!
//! The gateway's own keys count in such a file as in any other, at the top and inside an entry.
//! The client's keys are not the gateway's business, and start-up names them as unused.

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::entry::ServerEntry;
use crate::error::{InvalidKey, LoadError};
use crate::settings::Config;
use crate::values::Name;

pub(super) const ENTRIES: &str = "mcpServers";

type Members = Map<String, Value>;

/// Why an entry is left out.
#[derive(Debug, thiserror::Error)]
enum Unserved {
    #[error("it is disabled")]
    Disabled,
    #[error("it uses the HTTP+SSE transport of 2024-11-05, which the gateway does not speak")]
    OldTransport,
    #[error("it has neither `command` nor `url`")]
    NoBackend,
    #[error(transparent)]
    Unreadable(#[from] LoadError),
    #[error(transparent)]
    Invalid(#[from] InvalidKey),
}

/// An entry that cannot be served is left out, with the reason.
pub(super) fn convert(mut file: Members) -> Result<Config, LoadError> {
    let Some(Value::Object(entries)) = file.shift_remove(ENTRIES) else {
        return Err(InvalidKey::new(ENTRIES, "expected an object").into());
    };
    let unused = take_foreign_keys::<Config>(&mut file)?;
    let mut config: Config = read(file)?;
    if !unused.is_empty() {
        config.notes.push(format!(
            "these keys are not the gateway's, and have no effect: {unused:?}"
        ));
    }
    for (title, entry) in entries {
        let note = match server(entry, &config) {
            Ok((server, unused)) => {
                let name = free_name(&title, &config);
                let mut note = format!("entry {title:?} is served at /mcp/{name}");
                if !unused.is_empty() {
                    note += &format!("; these keys have no effect: {unused:?}");
                }
                config.entries.insert(name, server);
                note
            }
            Err(reason) => format!("entry {title:?} is not served: {reason}"),
        };
        config.notes.push(note);
    }
    Ok(config)
}

/// Removes the keys that a `T` does not have, and returns them.
///
/// A near miss is refused: a misspelt `auth` or `access` would leave the servers open.
fn take_foreign_keys<T: JsonSchema>(members: &mut Members) -> Result<Vec<String>, LoadError> {
    let schema = schemars::schema_for!(T);
    let own_keys = schema
        .get("properties")
        .and_then(Value::as_object)
        .cloned()
        .unwrap_or_default();
    let foreign: Vec<String> = members
        .keys()
        .filter(|key| !own_keys.contains_key(*key))
        .cloned()
        .collect();
    for key in &foreign {
        let folded = key.to_lowercase();
        if let Some(meant) = own_keys
            .keys()
            .find(|own| strsim::damerau_levenshtein(own, &folded) <= 1)
        {
            return Err(LoadError::Misspelt {
                found: key.clone(),
                meant: meant.clone(),
            });
        }
        members.shift_remove(key);
    }
    Ok(foreign)
}

fn read<T: DeserializeOwned>(members: Members) -> Result<T, InvalidKey> {
    let mut value = Value::Object(members);
    scalars_to_text(&mut value);
    serde_path_to_error::deserialize(value)
        .map_err(|error| InvalidKey::new(error.path().to_string(), error.inner()))
}

/// The config reads every scalar from its text, as YAML gives it.
fn scalars_to_text(value: &mut Value) {
    match value {
        Value::Bool(_) | Value::Number(_) => *value = value.to_string().into(),
        Value::Array(items) => items.iter_mut().for_each(scalars_to_text),
        Value::Object(members) => members.values_mut().for_each(scalars_to_text),
        Value::Null | Value::String(_) => {}
    }
}

fn free_name(title: &str, config: &Config) -> Name {
    let lower = title.to_ascii_lowercase();
    let mut words: Vec<_> = lower
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect();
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

/// Returns the entry as a server, and its keys that have no effect.
fn server(entry: Value, config: &Config) -> Result<(ServerEntry, Vec<String>), Unserved> {
    let mut entry = entry.as_object().cloned().unwrap_or_default();
    entry.retain(|_, value| !value.is_null());
    if entry
        .shift_remove("disabled")
        .is_some_and(|disabled| disabled == true)
    {
        return Err(Unserved::Disabled);
    }
    for key in ["type", "transport"] {
        if entry
            .shift_remove(key)
            .is_some_and(|transport| transport == "sse")
        {
            return Err(Unserved::OldTransport);
        }
    }
    if let Some(url) = entry.shift_remove("serverUrl") {
        entry.entry("url").or_insert(url);
    }

    let mut inapplicable = if entry.contains_key("command") {
        join_command_and_arguments(&mut entry)?;
        vec!["url", "headers"]
    } else if entry.contains_key("url") || entry.contains_key("endpoints") {
        vec!["env", "cwd"]
    } else {
        return Err(Unserved::NoBackend);
    };
    // A bare number is the client's own timeout, in seconds for some and milliseconds for others.
    let is_bare_number = |value: &Value| {
        value.is_number()
            || value
                .as_str()
                .is_some_and(|text| text.parse::<f64>().is_ok())
    };
    if entry.get("timeout").is_some_and(is_bare_number) {
        inapplicable.push("timeout");
    }
    inapplicable.retain(|key| entry.shift_remove(*key).is_some());

    let mut unused = take_foreign_keys::<ServerEntry>(&mut entry)?;
    unused.extend(inapplicable.into_iter().map(str::to_owned));
    let server: ServerEntry = read(entry)?;
    server.validate(config.auth.is_some())?;
    Ok((server, unused))
}

/// Clients write the program and its arguments apart, and the gateway as one list.
fn join_command_and_arguments(entry: &mut Members) -> Result<(), InvalidKey> {
    let arguments = match entry.shift_remove("args") {
        Some(Value::Array(arguments)) => arguments,
        Some(_) => return Err(InvalidKey::new("args", "expected a list")),
        None => Vec::new(),
    };
    let mut command = match entry.shift_remove("command") {
        Some(Value::Array(command)) => command,
        program => Vec::from_iter(program),
    };
    command.extend(arguments);
    entry.insert("command".to_owned(), command.into());
    Ok(())
}
