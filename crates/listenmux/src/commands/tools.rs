//! `listenmux tools`: prints the tools that a client sees.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::anyhow;
use listenmux_call::{Credential, Fault};
use listenmux_catalog::ServerCatalog;
use listenmux_runtime::start_of;
use listenmux_wire::Catalog;
use listenmux_wire::json::Object;

use super::header_args::HeaderArgs;
use super::watch::printable;

const TIMEOUT: Duration = Duration::from_secs(60);
const SUMMARY_BYTES: usize = 80;

pub async fn run(url: &str, headers: &HeaderArgs, out: &mut impl Write) -> anyhow::Result<()> {
    let (server, nobody) = (headers.server_at(url, TIMEOUT)?, Credential::default());
    let catalog = ServerCatalog::default();
    let listing = catalog.fetch(&*server, &nobody, Catalog::Tools);
    let listing = listing.await.map_err(explain)?;
    let lines: String = listing.objects().map(|tool| line_for(&tool)).collect();
    match out.write_all(lines.as_bytes()) {
        // A reader such as `head` that has had enough is no failure.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Its name, and the start of its description.
fn line_for(tool: &Object) -> String {
    let name = tool.string("name").unwrap_or_default();
    let description = tool.string("description").unwrap_or_default();
    let first_line = description.trim().lines().next().unwrap_or_default();
    let summary = start_of(first_line, SUMMARY_BYTES);
    let ellipsis = if summary.len() < first_line.len() {
        "…"
    } else {
        ""
    };
    let line = format!("{name:<31} {summary}{ellipsis}");
    printable(line.trim_end()) + "\n"
}

fn explain(fault: Fault) -> anyhow::Error {
    let (status, cause) = (fault.refusal.status, printable(&fault.to_string()));
    match (fault.trouble(), status.as_u16()) {
        (Some(trouble), _) if fault.cause.is_some() => anyhow!(
            "{}\nCheck the URL, and that the gateway is running.",
            trouble.words
        ),
        (_, 401) => anyhow!(
            "refused with {status}: {cause}\nSend a valid token with -H 'Authorization: Bearer ${{TOKEN}}'."
        ),
        _ => anyhow!("refused with {status}: {cause}"),
    }
}
