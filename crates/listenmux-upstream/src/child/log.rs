//! What a child prints, made fit for the log. It may well print the secrets that it was given.

use std::cmp::Reverse;

use listenmux_config::ChildBackend;
use listenmux_runtime::{lines, start_of};
use tokio::io::{AsyncRead, BufReader};

const MAX_LOGGED_BYTES: usize = 4096;
/// A line is cut after it is redacted, so that no half of a secret is left. This much of it is looked at.
const MAX_REDACTED_BYTES: usize = 64 << 10;
/// A shorter value is too likely to be an ordinary word.
const SHORTEST_SECRET: usize = 8;

pub(super) struct Log {
    server: String,
    /// Single lines, the longest first.
    secrets: Vec<String>,
}

impl Log {
    pub(super) fn new(server: &str, config: &ChildBackend) -> Self {
        let substituted = config
            .command
            .iter()
            .chain(config.env.values())
            .flat_map(|text| &text.variables);
        let values = config
            .env
            .values()
            .map(|value| &value.text)
            .chain(substituted);
        let lines = values.flat_map(|value| value.lines()).map(str::trim);
        let mut secrets: Vec<_> = lines
            .filter(|line| line.len() >= SHORTEST_SECRET)
            .map(str::to_owned)
            .collect();
        secrets.sort_by_key(|secret| Reverse(secret.len()));
        Self {
            server: server.to_owned(),
            secrets,
        }
    }

    /// Logs the start of each line.
    pub(super) async fn follow(&self, stderr: impl AsyncRead + Unpin) {
        let (mut stderr, mut is_continued) = (BufReader::new(stderr), false);
        while let Some(piece) = lines::next(&mut stderr, MAX_REDACTED_BYTES).await {
            if !std::mem::replace(&mut is_continued, piece.len() > MAX_REDACTED_BYTES) {
                tracing::info!(server = self.server, line = self.redacted(&piece), "stderr");
            }
        }
    }

    pub(super) fn redacted(&self, line: &[u8]) -> String {
        let text =
            String::from_utf8_lossy(line.get(..MAX_REDACTED_BYTES).unwrap_or(line)).into_owned();
        let text = self
            .secrets
            .iter()
            .fold(text, |text, secret| text.replace(secret, "[redacted]"));
        start_of(&text, MAX_LOGGED_BYTES).trim_end().to_owned()
    }
}
