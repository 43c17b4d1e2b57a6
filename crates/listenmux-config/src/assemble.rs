//! Putting the main file, the included files and the discovered Services together. Nothing but the first can fail.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use crate::diagnose::{MAX_ERRORS, with_line};
use crate::discovery::{Findings, Service};
use crate::entry::ServerEntry;
use crate::error::{InvalidKey, Refused};
use crate::files::read_plain_file;
use crate::group::GroupConfig;
use crate::included::{Included, Vet};
use crate::server::{Backend, Location, ServerConfig};
use crate::settings::Config;
use crate::values::Name;

/// Servers and groups together. Those of the main file count, but are never refused.
const MAX_SERVERS: usize = 10_000;

/// Remembers what must outlast a reload: each file's last good content, and who has each name.
pub struct Assembler {
    vet: Vet,
    included: Included,
    holders: HashMap<Name, Arc<str>>,
}

/// A wish for a name.
struct Claim<'a> {
    name: Name,
    origin: Arc<str>,
    /// The text of its file.
    text: &'a str,
    claimant: Claimant,
}

enum Claimant {
    Server(Box<ServerConfig>),
    Group(Box<GroupConfig>),
}

impl Assembler {
    pub fn new(vet: Vet) -> Self {
        Self {
            vet,
            included: Included::default(),
            holders: HashMap::new(),
        }
    }

    /// The files that the included ones name.
    pub fn named_paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.included.named_paths()
    }

    /// `findings` are `None` where nobody has looked. `unsettled` files are being written.
    pub fn assemble(
        &mut self,
        main: &Config,
        findings: Option<&Findings>,
        unsettled: &HashSet<PathBuf>,
    ) -> Config {
        let mut config = main.clone();
        let main_origin: Arc<str> = match &main.path {
            Some(path) => path.display().to_string().into(),
            None => "the command line".into(),
        };
        let own_names = main.servers.keys().chain(main.groups.keys());
        config.origins = own_names
            .map(|name| (name.clone(), main_origin.clone()))
            .collect();
        config.refused = self.included.refresh(main, unsettled, self.vet);

        let mut claims = self.claims_of_files(&mut config);
        config
            .refused
            .extend(findings.iter().flat_map(|found| found.troubles.clone()));
        for service in findings.iter().flat_map(|found| &found.services) {
            let origin = format!("Service {}/{}", service.namespace, service.name).into();
            match self.claim_of(service, &origin, main) {
                Ok(claim) => claims.push(claim),
                Err(cause) => config.refused.push(Refused::new(&origin, cause)),
            }
        }
        // Whoever has a name keeps it.
        claims.sort_by_cached_key(|claim| self.holders.get(&claim.name) != Some(&claim.origin));
        for claim in claims {
            config.grant(claim);
        }
        self.holders = config.origins.clone();
        if main.is_open() {
            let may_be_discovered = findings.is_none() && main.discovery.kubernetes.is_some();
            config.finish_groups(&main_origin, may_be_discovered);
        }
        config
    }

    fn claims_of_files(&self, config: &mut Config) -> Vec<Claim<'_>> {
        let mut claims = Vec::new();
        for tracked in self.included.files.values() {
            let origin = &tracked.origin;
            let Some(content) = &tracked.last_good else {
                continue;
            };
            let file = &content.file;
            let servers = content
                .servers
                .iter()
                .map(|(name, server)| (name, Claimant::Server(server.clone().into())));
            let groups = file
                .groups
                .iter()
                .map(|(name, group)| (name, Claimant::Group(group.clone().into())));
            claims.extend(servers.chain(groups).map(|(name, claimant)| Claim {
                name: name.clone(),
                origin: origin.clone(),
                text: &content.text,
                claimant,
            }));
            config
                .notes
                .extend(file.notes.iter().map(|note| format!("{origin}: {note}")));
            config
                .refused
                .extend(file.unserved.iter().map(|note| Refused::new(origin, note)));
        }
        claims
    }

    fn claim_of(
        &self,
        service: &Service,
        origin: &Arc<str>,
        main: &Config,
    ) -> Result<Claim<'static>, String> {
        let url = service.url.clone()?;
        let name = format!("{}-{}", service.namespace, service.name);
        let name: Name = name.parse().map_err(|error| format!("{error}"))?;
        let no_defaults = ServerEntry::default();
        let entry =
            ServerEntry::of_service(url.clone(), main.defaults.as_ref().unwrap_or(&no_defaults));
        let mut server = main
            .server_of(&name, &entry)
            .map_err(|error| error.to_string())?;
        if let Backend::Http(http) = &mut server.backend {
            Arc::make_mut(http).location = Location::Discovered {
                url,
                pods: service.pods.clone(),
            };
        }
        (self.vet)(&name, &server)?;
        Ok(Claim {
            name,
            origin: origin.clone(),
            text: "",
            claimant: Claimant::Server(server.into()),
        })
    }
}

impl Config {
    fn grant(&mut self, claim: Claim) {
        let name = claim.name;
        let obstacle = match self.origins.get(&name) {
            Some(holder) => Some(format!("the name is taken by {holder}")),
            None => (self.origins.len() >= MAX_SERVERS)
                .then(|| format!("over the limit of {MAX_SERVERS} servers and groups")),
        };
        if let Some(problem) = obstacle {
            let section = match claim.claimant {
                Claimant::Server(_) => "servers",
                Claimant::Group(_) => "groups",
            };
            let error = InvalidKey::new(format!("{section}.{name}"), problem);
            return self.refuse(&claim.origin, error, || claim.text.to_owned());
        }
        self.origins.insert(name.clone(), claim.origin);
        match claim.claimant {
            Claimant::Server(server) => drop(self.servers.insert(name, *server)),
            Claimant::Group(group) => drop(self.groups.insert(name, *group)),
        }
    }

    /// A member that is missing costs its group only that member.
    fn finish_groups(&mut self, main_origin: &Arc<str>, may_be_discovered: bool) {
        let mut errors = Vec::new();
        if let Err(error) = self.check_default() {
            errors.extend((!may_be_discovered).then(|| (main_origin.clone(), error)));
            self.default = None;
        }
        for (group, error) in self.add_groups() {
            if !(may_be_discovered && error.is_unknown_server) {
                errors.push((
                    self.origins.get(&group).unwrap_or(main_origin).clone(),
                    error,
                ));
            }
        }
        for (origin, error) in errors {
            let text = || read_plain_file(origin.as_ref().as_ref()).unwrap_or_default();
            self.refuse(&origin, error, text);
        }
    }

    /// Finding a line takes a pass over the file's text, so a copy of a large file must not ask for one per server.
    fn refuse(&mut self, origin: &Arc<str>, mut error: InvalidKey, text: impl FnOnce() -> String) {
        if self.refused.len() < MAX_ERRORS {
            error = with_line(error, &text());
        }
        self.refused.push(Refused::new(origin, error));
    }
}
