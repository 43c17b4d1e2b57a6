//! Finding the included files, and keeping the last good content of each.

use std::collections::{BTreeMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;

use crate::diagnose::load_text;
use crate::error::{InvalidKey, LoadError, Refused};
use crate::files::{Role, read_text, resolve};
use crate::group::GroupConfig;
use crate::server::ServerConfig;
use crate::settings::Config;
use crate::values::Name;

const MAX_FILES: usize = 10_000;

/// Changes whenever a file is written or replaced, also behind a symlink. It is cheaper to compare than the text.
#[derive(Clone, Copy, PartialEq)]
pub struct Stamp {
    inode: u64,
    size: u64,
    changed: (i64, i64),
}

/// The included files, with no stamp for one that is missing or is no plain file.
pub type Stamps = BTreeMap<PathBuf, Option<Stamp>>;

/// Says why the gateway could not make a server of a valid entry.
pub type Vet = fn(&Name, &ServerConfig) -> Result<(), String>;

fn stamp_of(path: &Path) -> Option<Stamp> {
    // Reading a pipe would never end.
    let file = path.metadata().ok().filter(|file| file.is_file())?;
    Some(Stamp {
        inode: file.ino(),
        size: file.size(),
        changed: (file.ctime(), file.ctime_nsec()),
    })
}

impl Config {
    /// Looks for the files that `include` names. It blocks.
    pub fn included_files(&self) -> Stamps {
        let Some(main) = &self.path else {
            return Stamps::new();
        };
        let folder = main.with_file_name("");
        let literal_folder = PathBuf::from(glob::Pattern::escape(&folder.to_string_lossy()));
        // Editors and the kubelet keep their own files under names that start with a dot.
        let options = glob::MatchOptions {
            require_literal_leading_dot: true,
            ..glob::MatchOptions::new()
        };
        let own_stamp = stamp_of(main);
        let mut stamps = Stamps::new();
        for pattern in self.include.iter().map(|pattern| &pattern.text) {
            if !pattern.contains(['*', '?', '[']) {
                let path = resolve(&folder, pattern);
                stamps.insert(path.clone(), stamp_of(&path));
                continue;
            }
            let pattern = resolve(&literal_folder, pattern);
            let found = glob::glob_with(&pattern.to_string_lossy(), options)
                .into_iter()
                .flatten();
            // One more than the limit is enough to say that it is passed.
            for found in found.take(MAX_FILES + 1) {
                match found {
                    Ok(path) => stamps.extend(stamp_of(&path).map(|stamp| (path, Some(stamp)))),
                    Err(unreadable) => drop(stamps.insert(unreadable.path().to_owned(), None)),
                }
            }
        }
        stamps.retain(|_, stamp| stamp.is_none() || *stamp != own_stamp);
        stamps
    }
}

/// A file's content, as checked against the main file.
pub(crate) struct Content {
    pub(crate) origin: Arc<str>,
    pub(crate) text: String,
    pub(crate) servers: IndexMap<Name, ServerConfig>,
    pub(crate) groups: IndexMap<Name, GroupConfig>,
    pub(crate) notes: Vec<String>,
    pub(crate) unserved: Vec<String>,
    /// Whether it names other files, which may have changed while it has not.
    names_files: bool,
}

#[derive(Default)]
pub(crate) struct Included {
    pub(crate) contents: BTreeMap<PathBuf, Content>,
    /// The files that they name, the refused ones too.
    pub(crate) named_paths: Vec<PathBuf>,
    /// What the contents were checked against.
    main: Config,
}

impl Included {
    /// Takes up each file that is good, and returns why the others are not. An `unsettled` one stays as it was.
    pub(crate) fn refresh(
        &mut self,
        main: &Config,
        unsettled: &HashSet<PathBuf>,
        vet: Vet,
    ) -> Vec<Refused> {
        let is_same_main = self.main == *main;
        if !is_same_main {
            self.main = main.clone();
        }
        let mut before = std::mem::take(&mut self.contents);
        self.named_paths.clear();
        let mut files = main.included_files();
        for path in unsettled.iter().filter(|path| before.contains_key(*path)) {
            files.entry(path.clone()).or_default();
        }
        let (mut refused, mut room) = (Vec::new(), MAX_FILES.saturating_sub(before.len()));
        for (path, stamp) in files {
            let origin: Arc<str> = path.display().to_string().into();
            let last_good = before.remove(&path);
            if last_good.is_none() && room == 0 {
                refused.push(Refused::new(
                    &origin,
                    format_args!("over the limit of {MAX_FILES} included files"),
                ));
                continue;
            }
            room -= usize::from(last_good.is_none());
            let is_unsettled = unsettled.contains(&path);
            if stamp.is_none() && !is_unsettled {
                let cause = path.metadata().map_or_else(
                    |error| error.to_string(),
                    |_| "not a file that can be read".to_owned(),
                );
                refused.push(Refused::new(&origin, cause));
                continue;
            }
            let text =
                (!is_unsettled).then(|| read_text(&path).map_err(|cause| cause.in_file(&path)));
            let is_as_before = |text: &str| {
                (last_good.as_ref())
                    .is_some_and(|last| is_same_main && !last.names_files && last.text == text)
            };
            let loaded = match text {
                Some(Ok(text)) if is_as_before(&text) => None,
                text => text.map(|text| self.load(text?, &path, vet)),
            };
            let content = match loaded {
                Some(Ok(content)) => Some(content),
                Some(Err(error)) => {
                    refused.push(Refused {
                        origin,
                        error: error.to_string(),
                    });
                    last_good.and_then(|last| self.still_good(last, &path, is_same_main, vet))
                }
                None if is_unsettled => {
                    last_good.and_then(|last| self.still_good(last, &path, is_same_main, vet))
                }
                None => last_good,
            };
            self.contents.extend(content.map(|content| (path, content)));
        }
        refused
    }

    /// Old content must follow a main file that has changed: new `defaults` may restrict access, or drop a credential.
    fn still_good(
        &mut self,
        last: Content,
        path: &Path,
        is_same_main: bool,
        vet: Vet,
    ) -> Option<Content> {
        match is_same_main {
            true => Some(last),
            false => self.load(last.text, path, vet).ok(),
        }
    }

    fn load(&mut self, text: String, path: &Path, vet: Vet) -> Result<Content, LoadError> {
        let (mut servers, known_paths) = (IndexMap::new(), self.named_paths.len());
        let role = Role::Included {
            has_auth: self.main.auth.is_some(),
        };
        let file = load_text(&text, path, role, |file| {
            self.named_paths.extend(file.named_paths());
            let mut errors = Vec::new();
            servers = self.main.check_entries(file, &mut errors);
            for (name, server) in &servers {
                errors.extend(
                    vet(name, server)
                        .err()
                        .map(|cause| InvalidKey::new(format!("servers.{name}"), cause)),
                );
            }
            errors
        })?;
        Ok(Content {
            origin: path.display().to_string().into(),
            text,
            servers,
            groups: file.groups,
            notes: file.notes,
            unserved: file.unserved,
            names_files: self.named_paths.len() > known_paths,
        })
    }
}
