//! From the command line and the file to a valid [`Config`].

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use crate::diagnose::load_text;
use crate::entry::ServerEntry;
use crate::error::{InvalidKey, LoadError};
use crate::files::{Role, read_text};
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
    /// Reads and validates the configuration, without what it includes or discovers. It blocks.
    pub fn load(&self) -> Result<Config, LoadError> {
        let (name, entry) = match &self.origin {
            Origin::File(path) => {
                return self.load_file(path);
            }
            Origin::Demo(address) => ("demo", entry_at(&format!("http://{address}/mcp"))?),
            Origin::Upstream(url) => ("upstream", entry_at(url)?),
            Origin::ForLocalClient { url, headers } => {
                // With one client nothing is shared, and the gateway's own session is the one that it can rebuild.
                let entry = ServerEntry {
                    headers: headers.iter().cloned().collect(),
                    share_session: Flag(true),
                    is_for_desktop: true,
                    legacy_clients: LegacyClients::Bridge,
                    ..entry_at(url)?
                };
                ("upstream", entry)
            }
        };
        let entries = [(Name(name.to_owned()), entry.into())].into();
        let mut config = Config {
            entries,
            portal: Flag(matches!(self.origin, Origin::Demo(_))),
            ..Config::default()
        };
        self.apply_flags(&mut config);
        config.validate()?;
        Ok(config)
    }

    /// The files that a load of `config` read.
    pub fn paths(&self, config: &Config) -> Vec<PathBuf> {
        let Origin::File(path) = &self.origin else {
            return Vec::new();
        };
        let mut paths = config.named_paths();
        paths.push(path.clone());
        paths
    }

    fn load_file(&self, path: &Path) -> Result<Config, LoadError> {
        let text = read_text(path).map_err(|cause| cause.in_file(path))?;
        load_text(&text, path, Role::Main, |config| {
            config.path = Some(path.to_owned());
            self.apply_flags(config);
            config.find_errors()
        })
    }

    fn apply_flags(&self, config: &mut Config) {
        config.bind = self.bind.unwrap_or(config.bind);
        config.admin_bind = self.admin_bind.unwrap_or(config.admin_bind);
        config.resume = self.resumes.then_some(Flag(true)).or(config.resume);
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
