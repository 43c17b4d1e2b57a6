//! What to do about an error that ends the program.

use std::io::{self, ErrorKind};

use listenmux_config::LoadError;

use crate::sockets::CannotListen;

/// `None` where the error says that itself.
pub fn next_step(error: &anyhow::Error) -> Option<&'static str> {
    if error.is::<CannotListen>() {
        return Some(for_port(error.downcast_ref::<io::Error>()?.kind()));
    }
    error.downcast_ref().and_then(for_config)
}

fn for_port(kind: ErrorKind) -> &'static str {
    match kind {
        ErrorKind::AddrInUse => {
            "Stop the program that has this port, or choose another with --bind or --admin-bind."
        }
        ErrorKind::PermissionDenied => "Choose a port above 1023 with --bind or --admin-bind.",
        _ => "Choose an address of this machine with --bind or --admin-bind, or 0.0.0.0 for all.",
    }
}

fn for_config(error: &LoadError) -> Option<&'static str> {
    const OF_FILE: &str = "Correct the file, and try it with `listenmux check --config FILE`. \
                           `listenmux --help` has an example, and docs/reference/configuration.md every key.";
    match error {
        LoadError::InFile { cause, .. } if matches!(**cause, LoadError::Unreadable(_)) => {
            Some("Check the path after --config, and that this user may read the file.")
        }
        LoadError::InFile { .. } => Some(OF_FILE),
        LoadError::Several(errors) => errors.first().and_then(for_config),
        _ => Some("Correct that, and run it again. `listenmux --help` has examples."),
    }
}
