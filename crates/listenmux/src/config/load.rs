//! From the command line and the file to a valid [`Config`].

use std::io::Read;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::{Address, Config, Name, ServerConfig, desktop};

const MAX_FILE_BYTES: u64 = 16 << 20;

pub enum Origin {
    /// The address of the example server.
    Demo(SocketAddr),
    Upstream(String),
    File(PathBuf),
}

/// Where the configuration comes from, with the flags that override it.
pub struct Source {
    pub origin: Origin,
    pub bind: Option<Address>,
    pub admin_bind: Option<Address>,
}

impl Source {
    pub fn load(&self) -> anyhow::Result<Config> {
        match &self.origin {
            Origin::Demo(address) => self.finish(single_server("demo", &format!("http://{address}/mcp"))?),
            Origin::Upstream(url) => self.finish(single_server("upstream", url).context("--upstream")?),
            Origin::File(path) => {
                let load = || {
                    let mut config = parse_file(&read_text(path)?)?;
                    for (key, file) in config.files_mut() {
                        file.0.path = path.with_file_name("").join(&file.path);
                        file.0.text =
                            read_text(&file.path).with_context(|| format!("{key}: {}", file.path.display()))?;
                    }
                    self.finish(config)
                };
                load().with_context(|| path.display().to_string())
            }
        }
    }

    /// The files that a load of `config` read.
    pub fn paths(&self, config: &Config) -> Vec<PathBuf> {
        let Origin::File(path) = &self.origin else { return Vec::new() };
        config.clone().files_mut().into_iter().map(|(_, file)| file.path.clone()).chain([path.clone()]).collect()
    }

    fn finish(&self, mut config: Config) -> anyhow::Result<Config> {
        config.bind = self.bind.unwrap_or(config.bind);
        config.admin_bind = self.admin_bind.unwrap_or(config.admin_bind);
        config.validate()?;
        Ok(config)
    }
}

fn single_server(name: &str, url: &str) -> anyhow::Result<Config> {
    let server = ServerConfig { url: Some(url.parse().map_err(anyhow::Error::msg)?), ..ServerConfig::default() };
    Ok(Config { servers: [(Name(name.to_owned()), server)].into(), ..Config::default() })
}

pub fn read_text(path: &Path) -> anyhow::Result<String> {
    let mut text = String::new();
    std::fs::File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_string(&mut text)?;
    ensure!(text.len() as u64 <= MAX_FILE_BYTES, "the file is larger than the limit of {MAX_FILE_BYTES} bytes");
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// JSON comes first, since it allows escapes and repeated keys that YAML does not.
fn parse_file(text: &str) -> anyhow::Result<Config> {
    let members = serde_json::from_str::<Map<String, Value>>(text).or_else(|error| parse(text).or(Err(error)));
    match members {
        Ok(members) if members.contains_key(desktop::ENTRIES) => desktop::convert(members),
        Err(error) if text.contains(r#""mcpServers""#) => bail!("expected JSON without comments: {error}"),
        _ => parse(text),
    }
}

fn parse<T: DeserializeOwned>(text: &str) -> anyhow::Result<T> {
    // A snippet of the file could show a secret.
    let options = serde_saphyr::options! { with_snippet: false };
    let mut track = serde_path_to_error::Track::new();
    let parsed = serde_saphyr::with_deserializer_from_str_with_options(text, options, |yaml| {
        T::deserialize(serde_path_to_error::Deserializer::new(yaml, &mut track))
    });
    parsed.map_err(|error| {
        let mut cause = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
        // Text pasted from a web page often has one, and no editor shows it.
        let line = error.location().and_then(|at| text.lines().zip(1..).find(|(_, number)| *number == at.line()));
        if line.is_some_and(|(line, _)| line.contains('\u{a0}')) {
            cause.push_str("; that line has a no-break space (U+00A0), which YAML does not take for a space");
        }
        match track.path().to_string().trim_end_matches(['.', '?']) {
            "" => anyhow!(cause),
            key => anyhow!("{key}: {cause}"),
        }
    })
}
