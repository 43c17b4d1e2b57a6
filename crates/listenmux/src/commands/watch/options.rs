//! What `listenmux watch` is asked for, and how it prints.

use std::io::Write;
use std::time::SystemTime;

use listenmux_wire::{Filter, Key, List};
use serde_json::Value;

use crate::commands::header_args::HeaderArgs;

#[derive(clap::Args, Default)]
pub struct Options {
    /// A route of a gateway, or any MCP server of revision 2026-07-28
    pub(super) url: String,
    /// Watch the list of tools
    #[arg(long)]
    tools: bool,
    /// Watch the list of prompts
    #[arg(long)]
    prompts: bool,
    /// Watch the list of resources
    #[arg(long)]
    resources: bool,
    /// Watch this resource; may be repeated
    #[arg(long = "uri", value_name = "URI")]
    uris: Vec<String>,
    /// Watch this event, in place of lists and resources
    #[arg(long, value_name = "NAME", conflicts_with_all = ["tools", "prompts", "resources", "uris"])]
    pub(super) event: Option<String>,
    /// The event's arguments, as a JSON object
    #[arg(long, value_name = "JSON", requires = "event")]
    pub(super) arguments: Option<String>,
    #[command(flatten)]
    pub(super) headers: HeaderArgs,
    /// Print JSON lines
    #[arg(long)]
    json: bool,
}

impl Options {
    pub(super) fn at(url: String) -> Self {
        Self {
            url,
            ..Self::default()
        }
    }

    pub(super) fn filter(&self) -> Filter {
        let chosen = [self.tools, self.prompts, self.resources];
        let wants_all = !chosen.contains(&true) && self.uris.is_empty();
        let lists = List::CORE.into_iter().zip(chosen);
        let lists = lists.filter(|(_, is_chosen)| wants_all || *is_chosen);
        let uris = self.uris.iter().map(|uri| Key::Uri(uri.as_str().into()));
        lists.map(|(list, _)| Key::List(list)).chain(uris).collect()
    }

    #[expect(clippy::disallowed_methods, reason = "`watch` serves nobody")]
    pub(super) fn print(&self, event: &str, line: &str, fields: Value) -> std::io::Result<()> {
        let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        if !self.json {
            return writeln!(std::io::stdout(), "{time} {}", printable(line));
        }
        let mut record = serde_json::Map::from_iter([
            ("time".to_owned(), time.into()),
            ("event".to_owned(), event.into()),
        ]);
        record.extend(fields.as_object().cloned().unwrap_or_default());
        writeln!(std::io::stdout(), "{}", Value::from(record))
    }
}

/// A server's text must not steer the terminal.
pub fn printable(text: &str) -> String {
    let show = |c: char| match c.is_control() {
        true => c.escape_default().to_string(),
        false => c.to_string(),
    };
    text.chars().map(show).collect()
}
