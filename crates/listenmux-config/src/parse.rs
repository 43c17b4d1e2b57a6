//! From a file's text to its keys, whoever wrote it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use crate::editors::{self, Members};
use crate::entry::ServerEntry;
use crate::error::{InvalidKey, LoadError};
use crate::files::Role;
use crate::group::GroupConfig;
use crate::settings::Config;
use crate::values::Name;

/// All that an included file may have.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct IncludedFile {
    servers: Option<IndexMap<Name, Arc<ServerEntry>>>,
    groups: Option<IndexMap<Name, GroupConfig>>,
}

impl IncludedFile {
    /// A file that is being written is empty at first, and must not take its servers away.
    pub(crate) fn into_config(self) -> Result<Config, LoadError> {
        if self.servers.is_none() && self.groups.is_none() {
            return Err(LoadError::Empty);
        }
        Ok(Config {
            entries: self.servers.unwrap_or_default(),
            groups: self.groups.unwrap_or_default(),
            ..Config::default()
        })
    }
}

/// Which keys each server has, since `defaults` gives it the others.
#[derive(Deserialize)]
struct Outline {
    servers: Option<IndexMap<Name, Option<IndexMap<String, IgnoredAny>>>>,
}

fn parse_own(text: &str, role: Role) -> Result<Config, LoadError> {
    let mut config = match role {
        Role::Main => parse(text)?,
        Role::Included { .. } => {
            let file: Option<IncludedFile> = parse(text)?;
            file.ok_or(LoadError::Empty)?.into_config()?
        }
    };
    if config.defaults.is_some() || role != Role::Main {
        for (name, keys) in parse::<Outline>(text)?.servers.unwrap_or_default() {
            if let Some(entry) = config.entries.get_mut(&name).map(Arc::make_mut) {
                entry.own_keys = keys.unwrap_or_default().into_keys().collect();
            }
        }
    }
    Ok(config)
}

/// Fills in the text of the files that the config at `path` names, and returns those that cannot be read.
pub(crate) fn read_named_files(config: &mut Config, path: &Path, role: Role) -> Vec<InvalidKey> {
    let mut errors = Vec::new();
    for (key, file) in config.files_mut() {
        file.0.path = path.with_file_name("").join(&file.path);
        match role.read(&file.path) {
            Ok(text) => file.0.text = text,
            Err(cause) => errors.push(InvalidKey::new(key, cause.in_file(&file.path))),
        }
    }
    errors
}

impl Config {
    /// `state_dir`, which like a named file is relative to the config. An empty one counts as unset.
    pub fn named_state_folder(&self) -> Option<PathBuf> {
        let named = self
            .state_dir
            .as_ref()
            .filter(|name| !name.text.is_empty())?;
        let file = self.path.clone().unwrap_or_default();
        Some(file.with_file_name("").join(&named.text))
    }
}

/// JSON as editors read it, with comments and trailing commas.
pub(crate) fn parse_json(text: &str) -> Result<Option<Members>, LoadError> {
    // The parser's recursion has no limit of its own.
    if listenmux_wire::json::nests_too_deep(text.as_bytes()) {
        return Err(LoadError::Syntax(
            "the file is nested too deeply".to_owned(),
        ));
    }
    let options = jsonc_parser::ParseOptions {
        allow_loose_object_property_names: false,
        ..Default::default()
    };
    match jsonc_parser::parse_to_serde_value(text, &options) {
        Ok(Some(Value::Object(members))) => Ok(Some(members)),
        Ok(_) => Ok(None),
        Err(error) => Err(LoadError::Syntax(format!("expected JSON: {error}"))),
    }
}

/// JSON comes first, since it allows comments, escapes and repeated keys that YAML does not.
pub(crate) fn parse_file(text: &str, path: &Path, role: Role) -> Result<Config, LoadError> {
    let is_meant_as_json = text.trim_start().starts_with("//")
        || text.contains(r#""mcpServers""#)
        || path.extension() == Some("json".as_ref());
    match parse_json(text) {
        Ok(Some(members)) if editors::recognises(&members, path, true) => {
            editors::convert(members, path, role)
        }
        // The text itself gives better messages, and shows a repeated key.
        Ok(Some(_)) if serde_json::from_str::<IgnoredAny>(text).is_ok() => parse_own(text, role),
        Ok(Some(members)) => parse_own(&Value::Object(members).to_string(), role),
        not_json => match (parse::<Members>(text), not_json) {
            (Ok(members), _) if editors::recognises(&members, path, false) => {
                editors::convert(members, path, role)
            }
            (Err(_), Err(error)) if is_meant_as_json => Err(error),
            _ => parse_own(text, role),
        },
    }
}

pub(crate) fn parse<T: DeserializeOwned>(text: &str) -> Result<T, LoadError> {
    // A snippet of the file could show a secret.
    let options = serde_saphyr::options! { with_snippet: false };
    let mut track = serde_path_to_error::Track::new();
    let parsed = serde_saphyr::with_deserializer_from_str_with_options(text, options, |yaml| {
        T::deserialize(serde_path_to_error::Deserializer::new(yaml, &mut track))
    });
    parsed.map_err(|error| {
        let mut cause = (error.render_with_formatter(&serde_saphyr::UserMessageFormatter))
            .replace(
                "expected sequence start",
                "expected a list, such as [first, second],",
            )
            .replace(
                "expected mapping start",
                "expected keys with values, such as {a: b},",
            );
        if cause.contains("unexpected character") {
            cause.push_str("; put text that starts with such a character in quotes");
        }
        // Text pasted from a web page often has one, and no editor shows it.
        let index = error.location().and_then(|at| at.line().checked_sub(1));
        let line = index.and_then(|index| text.lines().nth(index as usize));
        if line.is_some_and(|line| line.contains('\u{a0}')) {
            cause.push_str(
                "; that line has a no-break space (U+00A0), which YAML does not take for a space",
            );
        }
        match track.path().to_string().trim_end_matches(['.', '?']) {
            "" => LoadError::Syntax(cause),
            key => InvalidKey::new(key, cause).into(),
        }
    })
}
