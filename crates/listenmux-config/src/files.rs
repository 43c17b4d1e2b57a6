//! Reading the files that a config is made of.

use std::io::Read;
use std::path::{Path, PathBuf};

use crate::error::LoadError;

const MAX_FILE_BYTES: u64 = 16 << 20;

/// A file's text, without a byte-order mark.
pub fn read_text(path: &Path) -> Result<String, LoadError> {
    let mut text = String::new();
    std::fs::File::open(path)?
        .take(MAX_FILE_BYTES + 1)
        .read_to_string(&mut text)?;
    if text.len() as u64 > MAX_FILE_BYTES {
        return Err(LoadError::TooLarge(MAX_FILE_BYTES));
    }
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// A path from a file in `folder`. It may start with `~/`.
pub(crate) fn resolve(folder: &Path, path: &str) -> PathBuf {
    match path.strip_prefix("~/").zip(std::env::home_dir()) {
        Some((rest, home)) => home.join(rest),
        None => folder.join(path),
    }
}

/// What a file is to the gateway.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    Main,
    /// `has_auth` says whether the main file has `auth`.
    Included {
        has_auth: bool,
    },
}

impl Role {
    /// Reads a file that one of this role names.
    pub(crate) fn read(self, path: &Path) -> Result<String, LoadError> {
        match self {
            Self::Main => read_text(path),
            Self::Included { .. } => read_plain_file(path),
        }
    }
}

/// For what a team names. A pipe might never end, and would stop every reload.
pub fn read_plain_file(path: &Path) -> Result<String, LoadError> {
    match path.metadata()?.is_file() {
        true => read_text(path),
        false => Err(std::io::Error::other("not a plain file").into()),
    }
}
