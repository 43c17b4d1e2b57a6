//! The variables that editors know besides the environment's.

use std::path::{Path, PathBuf};

use crate::error::LoadError;
use crate::files::Role;

/// Folders in which editors keep a project's settings.
const SETTINGS_FOLDERS: [&str; 6] = [
    ".vscode",
    ".cursor",
    ".gemini",
    ".claude",
    ".windsurf",
    ".roo",
];

#[derive(Debug, thiserror::Error)]
pub(super) enum BadVariable {
    #[error("the editor would prompt for {0:?}: set the environment variable {1}")]
    Prompt(String, String),
    #[error(
        "only the editor knows ${{{0}}}: write its value, or a variable of the environment, in its place"
    )]
    Unknown(String),
    #[error("{}: {}", .0.display(), .1)]
    Unreadable(PathBuf, LoadError),
}

/// The project that a file belongs to.
pub(super) struct Workspace {
    pub(super) folder: PathBuf,
    /// VS Code starts children in the project's folder.
    pub(super) is_vs_code: bool,
    /// Gemini CLI reads `$NAME` without braces too.
    is_gemini: bool,
    role: Role,
    /// A change to any of these is a change to the config.
    pub(super) files_read: Vec<PathBuf>,
}

impl Workspace {
    pub(super) fn around(file: &Path, role: Role, is_vs_code: bool, is_gemini: bool) -> Self {
        let mut folder = std::path::absolute(file).unwrap_or_else(|_| file.to_owned());
        folder.pop();
        if SETTINGS_FOLDERS.iter().any(|name| folder.ends_with(name)) {
            folder.pop();
        }
        Self {
            folder,
            is_vs_code,
            is_gemini,
            role,
            files_read: Vec::new(),
        }
    }

    pub(super) fn read(&mut self, path: &str) -> Result<String, BadVariable> {
        let path = crate::files::resolve(&self.folder, path);
        self.files_read.push(path.clone());
        self.role
            .read(&path)
            .map_err(|cause| BadVariable::Unreadable(path, cause))
    }

    /// Leaves only variables of the environment, which the config replaces as in any file.
    pub(super) fn substitute(&mut self, text: &str) -> Result<String, BadVariable> {
        let mut parts = text.split('$');
        let mut done = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let braced = part.strip_prefix('{').and_then(|part| part.split_once('}'));
            let name_ends = part.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
            let (bare, after_bare) = part.split_at(name_ends.unwrap_or(part.len()));
            done += &match braced {
                Some((name, rest)) => self.value_of(name)? + rest,
                None if self.is_gemini && !bare.is_empty() && std::env::var_os(bare).is_some() => {
                    format!("${{{bare}}}{after_bare}")
                }
                None => format!("${part}"),
            };
        }
        Ok(done)
    }

    fn value_of(&mut self, name: &str) -> Result<String, BadVariable> {
        Ok(match name.split_once(':').unwrap_or((name, "")) {
            ("workspaceFolder" | "workspaceRoot" | "cwd", _) => self.folder.display().to_string(),
            ("workspaceFolderBasename", _) => self
                .folder
                .file_name()
                .unwrap_or_default()
                .display()
                .to_string(),
            ("userHome", _) => "${HOME}".to_owned(),
            ("pathSeparator" | "/", _) => "/".to_owned(),
            ("file", path) if !path.is_empty() => self.read(path)?.trim().to_owned(),
            ("input", id) => {
                let variable = format!("LISTENMUX_INPUT_{}", id.to_uppercase());
                let variable = variable.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
                if std::env::var_os(&variable).is_none() {
                    return Err(BadVariable::Prompt(id.to_owned(), variable));
                }
                format!("${{{variable}}}")
            }
            ("config" | "command", _) => return Err(BadVariable::Unknown(name.to_owned())),
            _ => format!("${{{name}}}"),
        })
    }
}
