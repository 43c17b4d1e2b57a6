//! From the command line and the file to a valid [`Config`].

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::editors::{self, Members};
use crate::entry::ServerEntry;
use crate::error::{InvalidKey, LoadError};
use crate::files::read_text;
use crate::server::LegacyClients;
use crate::settings::Config;
use crate::values::{Address, Flag, Header, HeaderText, Name};

/// What describes the servers.
pub enum Origin {
    /// The address of the example server.
    Demo(SocketAddr),
    Upstream(String),
    /// The one server of `listenmux stdio`.
    ForLocalClient {
        url: String,
        headers: Vec<(Header, HeaderText)>,
    },
    File(PathBuf),
}

/// Where the configuration comes from, with the flags that override it.
pub struct Source {
    pub origin: Origin,
    pub bind: Option<Address>,
    pub admin_bind: Option<Address>,
    /// Turns `resume` on, whatever the file says.
    pub resumes: bool,
}

impl Source {
    /// Reads and validates the configuration. It blocks.
    pub fn load(&self) -> Result<Config, LoadError> {
        let (name, entry) = match &self.origin {
            Origin::File(path) => {
                return self.load_file(path).map_err(|cause| in_file(path, cause));
            }
            Origin::Demo(address) => ("demo", entry_at(&format!("http://{address}/mcp"))?),
            Origin::Upstream(url) => ("upstream", entry_at(url)?),
            Origin::ForLocalClient { url, headers } => {
                // With one client nothing is shared, and the gateway's own session is the one that it can rebuild.
                let entry = ServerEntry {
                    headers: headers.iter().cloned().collect(),
                    share_session: Flag(true),
                    legacy_clients: LegacyClients::Bridge,
                    ..entry_at(url)?
                };
                ("upstream", entry)
            }
        };
        let entries = [(Name(name.to_owned()), entry)].into();
        self.finish(Config {
            entries,
            ..Config::default()
        })
    }

    /// The files that a load of `config` read.
    pub fn paths(&self, config: &Config) -> Vec<PathBuf> {
        let Origin::File(path) = &self.origin else {
            return Vec::new();
        };
        let mut config = config.clone();
        let named = config
            .files_mut()
            .into_iter()
            .map(|(_, file)| file.path.clone());
        let mut paths: Vec<_> = named.chain([path.clone()]).collect();
        paths.append(&mut config.other_files);
        paths
    }

    fn load_file(&self, path: &Path) -> Result<Config, LoadError> {
        let mut config = parse_file(&read_text(path)?, path, false)?;
        for (key, file) in config.files_mut() {
            file.0.path = path.with_file_name("").join(&file.path);
            file.0.text = read_text(&file.path)
                .map_err(|cause| InvalidKey::new(key, in_file(&file.path, cause)))?;
        }
        self.finish(config)
    }

    fn finish(&self, mut config: Config) -> Result<Config, LoadError> {
        config.bind = self.bind.unwrap_or(config.bind);
        config.admin_bind = self.admin_bind.unwrap_or(config.admin_bind);
        config.resume.0 |= self.resumes;
        config.validate()?;
        Ok(config)
    }
}

fn in_file(path: &Path, cause: LoadError) -> LoadError {
    LoadError::InFile {
        path: path.to_owned(),
        cause: cause.into(),
    }
}

fn entry_at(url: &str) -> Result<ServerEntry, InvalidKey> {
    let url = url
        .parse()
        .map_err(|error| InvalidKey::new("--upstream", error))?;
    Ok(ServerEntry {
        url: Some(url),
        ..ServerEntry::default()
    })
}

/// JSON as editors read it, with comments and trailing commas.
fn parse_json(text: &str) -> Result<Option<Members>, LoadError> {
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
fn parse_file(text: &str, path: &Path, has_auth: bool) -> Result<Config, LoadError> {
    let is_meant_as_json = text.trim_start().starts_with("//")
        || text.contains(r#""mcpServers""#)
        || path
            .extension()
            .is_some_and(|extension| extension == "json");
    match parse_json(text) {
        Ok(Some(members)) if editors::recognises(&members, path, true) => {
            editors::convert(members, path, has_auth)
        }
        // The text itself gives better messages, and shows a repeated key.
        Ok(Some(_)) if serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok() => parse(text),
        Ok(Some(members)) => parse(&Value::Object(members).to_string()),
        not_json => match (parse::<Members>(text), not_json) {
            (Ok(members), _) if editors::recognises(&members, path, false) => {
                editors::convert(members, path, has_auth)
            }
            (Err(_), Err(error)) if is_meant_as_json => Err(error),
            _ => parse(text),
        },
    }
}

fn parse<T: DeserializeOwned>(text: &str) -> Result<T, LoadError> {
    // A snippet of the file could show a secret.
    let options = serde_saphyr::options! { with_snippet: false };
    let mut track = serde_path_to_error::Track::new();
    let parsed = serde_saphyr::with_deserializer_from_str_with_options(text, options, |yaml| {
        T::deserialize(serde_path_to_error::Deserializer::new(yaml, &mut track))
    });
    parsed.map_err(|error| {
        let mut cause = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
        // Text pasted from a web page often has one, and no editor shows it.
        let line = error.location().and_then(|at| {
            text.lines()
                .zip(1..)
                .find(|(_, number)| *number == at.line())
        });
        if line.is_some_and(|(line, _)| line.contains('\u{a0}')) {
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
