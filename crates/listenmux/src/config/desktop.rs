//! The `mcpServers` file of a desktop client, read as it is.

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::Value;

use super::{Config, Header, HeaderText, Name, Secret, ServerConfig};

/// Such a file has other settings too, which are not the gateway's business.
#[derive(Deserialize)]
pub(super) struct DesktopFile {
    #[serde(rename = "mcpServers")]
    pub(super) entries: Option<IndexMap<String, Value>>,
}

/// An entry that cannot be served is left out, with the reason.
pub(super) fn convert(entries: IndexMap<String, Value>) -> Config {
    let mut config = Config::default();
    for (title, entry) in entries {
        let server = server(&entry)
            .and_then(|server| server.validate(&config).map(|()| server).map_err(|error| format!("{error:#}")));
        match server {
            Ok(server) => {
                let name = free_name(&title, &config);
                config.notes.push(format!("entry {title:?} is served at /mcp/{name}"));
                config.servers.insert(name, server);
            }
            Err(reason) => config.notes.push(format!("entry {title:?} is not served: {reason}")),
        }
    }
    config
}

fn free_name(title: &str, config: &Config) -> Name {
    let lower = title.to_ascii_lowercase();
    let mut words: Vec<_> = lower.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    if !words.first().is_some_and(|word| word.starts_with(|c: char| c.is_ascii_alphabetic())) {
        words.insert(0, "server");
    }
    let base = words.join("-");
    let numbered = (2..).map(|number| Name(format!("{base}-{number}")));
    std::iter::once(Name(base.clone()))
        .chain(numbered)
        .find(|name| !config.servers.contains_key(name))
        .unwrap_or(Name(base.clone()))
}

fn scalar<T: std::str::FromStr<Err = String>>(key: &str, value: &Value) -> Result<T, String> {
    let parsed = match value {
        Value::String(text) => text.parse(),
        Value::Number(_) | Value::Bool(_) => value.to_string().parse(),
        _ => Err("expected text".to_owned()),
    };
    parsed.map_err(|error| format!("{key}: {error}"))
}

fn members<'a>(entry: &'a Value, key: &str) -> Result<impl Iterator<Item = (&'a String, &'a Value)>, String> {
    match &entry[key] {
        value @ (Value::Null | Value::Object(_)) => Ok(value.as_object().into_iter().flatten()),
        _ => Err(format!("{key}: expected an object")),
    }
}

fn server(entry: &Value) -> Result<ServerConfig, String> {
    if entry["disabled"] == true {
        return Err("it is disabled".to_owned());
    }
    if entry["type"] == "sse" || entry["transport"] == "sse" {
        return Err("it uses the HTTP+SSE transport of 2024-11-05, which the gateway does not speak".to_owned());
    }
    let optional = |key| Some(&entry[key]).filter(|value| !value.is_null());
    let mut server = ServerConfig::default();
    if let Some(command) = optional("command") {
        let arguments = optional("args").map(|args| args.as_array().ok_or("args: expected a list")).transpose()?;
        let arguments = arguments.into_iter().flatten().map(|argument| scalar("args", argument));
        server.command = Some(std::iter::once(scalar("command", command)).chain(arguments).collect::<Result<_, _>>()?);
        let variable =
            |(name, value): (&String, _)| Ok((name.clone(), scalar::<Secret>(&format!("env.{name}"), value)?));
        server.env = members(entry, "env")?.map(variable).collect::<Result<_, String>>()?;
        server.cwd = optional("cwd").map(|directory| scalar("cwd", directory)).transpose()?;
    } else {
        server.url = Some(scalar(
            "url",
            optional("url").or(optional("serverUrl")).ok_or("it has neither `command` nor `url`")?,
        )?);
        let header = |(name, value): (&String, _)| {
            Ok((name.parse::<Header>()?, scalar::<HeaderText>(&format!("headers.{name}"), value)?))
        };
        server.headers = members(entry, "headers")?.map(header).collect::<Result<_, String>>()?;
        server.share_session =
            optional("share_session").map(|flag| scalar("share_session", flag)).transpose()?.unwrap_or_default();
    }
    Ok(server)
}
