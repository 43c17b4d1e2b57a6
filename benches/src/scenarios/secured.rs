//! What a call costs with the features that most installations turn on.

use std::{fs, path::PathBuf};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::load::{CPU, Load, Row};
use crate::{
    Setup,
    client::{Endpoint, calls::Call},
    credentials::Credentials,
    peers::{Gateway, Peer, Relay},
    process,
    report::Report,
    upstream::Upstream,
    wait,
};

/// A file that must have a line for each call that was answered.
struct Log {
    file: PathBuf,
    /// Each of those lines has this, and no other does.
    mark: &'static str,
}

impl Log {
    fn lines(&self) -> Result<usize> {
        Ok(memchr::memmem::find_iter(&fs::read(&self.file)?, self.mark).count())
    }
}

/// The benchmark's user matches some and not others, and the grant of `echo` comes last.
fn rules() -> Value {
    json!([
        {"subjects": ["admin-*"], "tools": ["*"]},
        {"claims": {"groups": "writers"}, "tools": ["create_*", "update_*"]},
        {"deny": true, "tools": ["delete_*", "read_secrets"]},
        {"tools": ["read_*", "list_*", "search"], "resources": ["file:///public/*"]},
        {"subjects": ["bench"], "tools": ["echo"]},
    ])
}

pub async fn run(load: Load, setup: &Setup, report: &mut Report) -> Result<()> {
    report.section(format!(
        "Calls with TLS, a JWT, rules and a log, on {} connections",
        load.connections
    ));
    let (upstream, credentials) = (Upstream::start()?, Credentials::new()?);
    let ((tls, connector), (jwt, token)) = (credentials.tls()?, credentials.jwt()?);
    // nginx ignores the token, but reads the same bytes.
    let secured = |endpoint| Endpoint {
        tls: Some(connector.clone()),
        bearer: Some(token.clone()),
        ..endpoint
    };

    let config = json!({
        "tls": tls,
        "auth": {"jwt": jwt},
        "log": {"allowed_calls": true},
        "servers": {"upstream": {"url": upstream.endpoint().url(), "access": rules()}},
    });
    let mut gateway = Gateway::start(setup, config).await?;
    gateway.endpoint = secured(gateway.endpoint);
    ensure_refusals(&gateway.endpoint).await?;
    let mut logs = vec![Log {
        file: gateway.process.output_file(),
        mark: "audit: allowed",
    }];
    let mut rows = vec![Row::echoing(Relay::of_gateway(Peer::Listenmux, gateway))];
    for peer in report.installed(setup, &[Peer::Nginx]) {
        let address = process::free_address()?;
        let process = Peer::relay_tls(setup, address, upstream.address, &tls).await?;
        logs.push(Log {
            file: process.directory().join("access.log"),
            mark: r#""POST /mcp HTTP/1.1" 200"#,
        });
        rows.push(Row::echoing(Relay {
            name: peer.to_string(),
            process,
            endpoint: secured(Endpoint::new(address, "/mcp")),
        }));
    }
    for (row, log) in rows.iter().zip(&logs) {
        ensure_logging(row, log).await?;
    }

    let mut table = load.compare(setup, &rows).await?;
    report.plot(&table, CPU);
    table.add_ratios_to(Peer::Nginx);
    print!("{table}");
    let ratio = table.ratio(Peer::Listenmux, Peer::Nginx, CPU);
    report.at_most("CPU per call ÷ nginx's", ratio, 1.1);

    // A log that drops lines under load would meet the target for the wrong reason.
    wait::quiet().await;
    for (row, log) in rows.iter().zip(&logs) {
        let what = format!("Lines in the log of {}, one for each call", row.relay.name);
        report.exactly(&what, log.lines()?, row.answered.get());
    }
    Ok(())
}

async fn ensure_refusals(user: &Endpoint) -> Result<()> {
    let anonymous = Endpoint {
        bearer: None,
        ..user.clone()
    };
    let cases = [
        ("no token", &anonymous, "echo", 401),
        ("a tool that a rule denies", user, "read_secrets", 403),
        ("a tool that only others may use", user, "create_file", 403),
    ];
    for (case, endpoint, tool, status) in cases {
        let mut call = Call::echo(endpoint, tool, 1).await?;
        let is_refused = call.is_refused_with(status).await;
        ensure!(is_refused, "a call with {case} did not get {status}");
    }
    Ok(())
}

async fn ensure_logging(row: &Row, log: &Log) -> Result<()> {
    let mut call = Call::echo(&row.relay.endpoint, "echo", 1).await?;
    call.send().await?;
    row.answered.set(1);
    let what = format!("a line in the log of {}", row.relay.name);
    wait::until(&what, async || Ok((log.lines()? == 1).then_some(()))).await
}
