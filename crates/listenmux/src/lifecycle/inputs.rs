//! Everything that the configuration is made of, and noticing when that changes. All of it may block.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::time::Duration;

use listenmux_auth::Authenticator;
use listenmux_config::{
    Assembler, Config, Findings, Kubernetes, Name, ServerConfig, Source, Stamps, read_plain_file,
    read_text,
};
use tokio::sync::watch;

use crate::shared;

/// A file that is being written in place may be valid while it is only half there.
const SETTLE: Duration = Duration::from_millis(100);
/// How long start-up waits for the first list of Services, so that a new replica has their routes when it is ready.
const FIRST_LIST_TIMEOUT: Duration = Duration::from_secs(20);

/// The files at one moment.
#[derive(Default, PartialEq)]
struct Look {
    /// The main file and those that any file names. The text shows every way to change one, a swap of symlinks too.
    texts: HashMap<PathBuf, Option<String>>,
    included: Stamps,
}

pub struct Inputs {
    source: Source,
    /// The last good content of the main file.
    pub(super) main: Config,
    assembler: Assembler,
    findings: Option<watch::Receiver<Findings>>,
    /// The main file and those that it names.
    own_paths: HashSet<PathBuf>,
    /// As they were before the last load, so that no change is missed.
    seen: Look,
    /// The files that were still being written then.
    unsettled: HashSet<PathBuf>,
}

/// What has changed.
pub(super) struct News {
    pub(super) is_of_main: bool,
}

fn vet(name: &Name, server: &ServerConfig) -> Result<(), String> {
    let checked = server
        .http()
        .map(|http| listenmux_upstream::check_backend(name, http));
    checked.unwrap_or(Ok(())).map_err(|error| error.to_string())
}

impl Inputs {
    /// Fails wherever start-up would for the main file's sake.
    pub fn load(source: Source) -> anyhow::Result<Self> {
        let mut inputs = Self {
            own_paths: source.paths(&Config::default()).into_iter().collect(),
            source,
            main: Config::default(),
            assembler: Assembler::new(vet),
            findings: None,
            seen: Look::default(),
            unsettled: HashSet::new(),
        };
        inputs.seen = inputs.look();
        let main = inputs.source.load()?;
        if let Some(auth) = &main.auth {
            Authenticator::new(auth, &main, None)?;
        }
        if let Some(shared_state) = &main.shared_state {
            shared::client_for(shared_state)?;
        }
        inputs.accept(main);
        inputs.seen.included = inputs.main.included_files();
        Ok(inputs)
    }

    pub(super) async fn start_discovery(&mut self) -> anyhow::Result<()> {
        let Some(settings) = self.main.discovery.kubernetes.clone() else {
            return Ok(());
        };
        let mut findings = discover(settings).await?;
        let listed = findings.wait_for(|findings| findings.is_complete);
        if tokio::time::timeout(FIRST_LIST_TIMEOUT, listed)
            .await
            .is_err()
        {
            tracing::warn!(
                "the Kubernetes API server has not answered yet: starting without its Services"
            );
        }
        self.findings = Some(findings);
        Ok(())
    }

    pub(super) fn read_main(&self) -> anyhow::Result<Config> {
        Ok(self.source.load()?)
    }

    pub(super) fn accept(&mut self, main: Config) {
        self.own_paths = self.source.paths(&main).into_iter().collect();
        self.main = main;
    }

    /// The main file with all that it includes and discovers. A `candidate` stands in for the one in force.
    pub fn assemble(&mut self, candidate: Option<&Config>) -> Config {
        let main = candidate.unwrap_or(&self.main);
        let findings = self
            .findings
            .as_mut()
            .map(|findings| findings.borrow_and_update().clone());
        self.assembler
            .assemble(main, findings.as_ref(), &self.unsettled)
    }

    fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.own_paths.iter().chain(self.assembler.named_paths())
    }

    fn text_of(&self, path: &PathBuf) -> Option<String> {
        match self.own_paths.contains(path) {
            true => read_text(path).ok(),
            false => read_plain_file(path).ok(),
        }
    }

    fn look(&self) -> Look {
        let paths: HashSet<_> = self.paths().collect();
        Look {
            texts: paths
                .into_iter()
                .map(|path| (path.clone(), self.text_of(path)))
                .collect(),
            included: self.main.included_files(),
        }
    }

    /// Watches the files that the last load named. One that was watched before keeps the text that it had before it.
    pub(super) fn follow(&mut self) {
        let mut before = std::mem::take(&mut self.seen.texts);
        let paths: HashSet<_> = self.paths().cloned().collect();
        for path in paths {
            let text = before.remove(&path).unwrap_or_else(|| self.text_of(&path));
            self.seen.texts.insert(path, text);
        }
    }

    /// `is_asked` says that an operator wants everything read again, changed or not.
    #[expect(clippy::disallowed_methods, reason = "it is off the serving threads")]
    pub(super) fn news(&mut self, is_asked: bool) -> Option<News> {
        let has_findings = (self.findings.as_ref())
            .is_some_and(|findings| findings.has_changed().unwrap_or(false));
        let first = self.look();
        if is_asked || (first == self.seen && self.unsettled.is_empty()) {
            self.seen = first;
            self.unsettled.clear();
            return (is_asked || has_findings).then_some(News {
                is_of_main: is_asked,
            });
        }
        std::thread::sleep(SETTLE);
        let mut second = self.look();
        let differs = |a: &Look, b: &Look| {
            self.own_paths
                .iter()
                .any(|path| a.texts.get(path) != b.texts.get(path))
        };
        let is_main_settled = !differs(&first, &second);
        let is_of_main = is_main_settled && differs(&second, &self.seen);
        // One team's file that keeps changing must not hold back another's.
        let included = first.included.keys().chain(second.included.keys());
        let unsettled =
            included.filter(|path| first.included.get(*path) != second.included.get(*path));
        self.unsettled = unsettled.cloned().collect();
        second.texts = if is_main_settled {
            first.texts
        } else {
            std::mem::take(&mut self.seen.texts)
        };
        self.seen = second;
        Some(News { is_of_main })
    }
}

#[cfg(feature = "kubernetes")]
async fn discover(settings: Kubernetes) -> anyhow::Result<watch::Receiver<Findings>> {
    use anyhow::Context;
    let advice =
        "discovery.kubernetes needs a service account's token, or KUBECONFIG outside a cluster";
    listenmux_discovery::start(settings).await.context(advice)
}

#[cfg(not(feature = "kubernetes"))]
async fn discover(_: Kubernetes) -> anyhow::Result<watch::Receiver<Findings>> {
    anyhow::bail!(
        "discovery.kubernetes needs a build with the Cargo feature `kubernetes`: build without --no-default-features"
    )
}
