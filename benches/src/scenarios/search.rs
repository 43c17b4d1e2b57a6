//! What a search of a large group's tools costs.

use std::time::Instant;

use anyhow::Result;
use clap::Args;
use serde_json::{Value, json};

use crate::{
    Setup,
    client::calls::{Call, result_of},
    mcp::Request,
    peers::{Gateway, Peer},
    report::Report,
    table::{MIB, Samples, Table},
    upstream::Upstream,
    wait,
};

/// So few words make each query match most tools, which is the costly case.
const VERBS: [&str; 5] = ["list", "create", "update", "delete", "export"];
const NOUNS: [&str; 7] = [
    "issue",
    "invoice",
    "message",
    "document",
    "customer",
    "deployment",
    "calendar",
];
const TOOLS_OF_SMALL_GROUP: usize = 500;
const SEARCHES: usize = 200;

#[derive(Args)]
pub struct Options {
    #[arg(long, default_value_t = 500)]
    servers: usize,
    /// On each server
    #[arg(long, default_value_t = 20)]
    tools: usize,
}

fn words(number: usize) -> (&'static str, &'static str) {
    (VERBS[number % VERBS.len()], NOUNS[number % NOUNS.len()])
}

pub fn tool(number: usize) -> Value {
    let (verb, noun) = words(number);
    let text = |about: &str| json!({"type": "string", "description": format!("The {about} of the {noun}")});
    json!({
        "name": format!("{verb}_{noun}_{number}"),
        "description": format!("Use this to {verb} a {noun} in the current project. Returns its fields, owner and history."),
        "inputSchema": {"type": "object", "properties": {"id": text("identifier"), "owner": text("owner"), "state": text("state")}},
    })
}

impl Options {
    pub async fn run(self, setup: &Setup, report: &mut Report) -> Result<()> {
        let all = self.servers * self.tools;
        report.section(format!("Searching {all} tools of {} servers", self.servers));
        let upstream = Upstream::start()?;
        upstream.set_tools((0..self.tools).map(tool).collect());
        let few = TOOLS_OF_SMALL_GROUP.div_ceil(self.tools).min(self.servers);
        let few = Vec::from_iter((0..few).map(|index| format!("s{index}")));
        let groups = json!({
            "all": {"servers": ["*"], "search": true, "access": [{"deny": true, "tools": ["hidden_*"]}]},
            "few": {"servers": few, "search": true},
        });
        let config = json!({"servers": upstream.as_servers(self.servers), "groups": groups});
        let gateway = Gateway::start(setup, config).await?;
        let (route, small) = (gateway.route("all"), gateway.route("few"));
        let list = Request::new(1, "tools/list", json!({}));
        let list: Value = result_of(&mut small.connect().await?, &small, &list).await?;

        let (empty, began) = (gateway.process.resident_bytes()?, Instant::now());
        let search = |query: &str| Request::tool(1, "search_tools", json!({"query": query}));
        let first: Value = result_of(&mut route.connect().await?, &route, &search("issue")).await?;
        let first_ms = began.elapsed().as_secs_f64() * 1e3;
        upstream.folded_to(self.servers).await?;
        let mut calls = Vec::new();
        for (verb, noun) in (0..self.tools).map(words) {
            let query = format!("I want to {verb} the {noun} of this project, and see its owner");
            let mut call =
                Call::prepare(&route, &search(&query), &format!("{verb}_{noun}")).await?;
            call.send().await?;
            calls.push(call);
        }
        wait::quiet().await;
        let resident = (gateway.process.resident_bytes()? - empty) / MIB;

        let cpu = "CPU ms per search";
        let mut table = Table::new([cpu, "ms for the first search", "MiB, with the listens"]);
        for _ in 0..setup.rounds {
            let start = gateway.process.cpu()?;
            for number in 0..SEARCHES {
                calls[number % self.tools].send().await?;
            }
            let each = gateway.process.cpu_micros_since(start)? / 1e3 / SEARCHES as f64;
            table.record(Peer::Listenmux, [each, first_ms, resident]);
        }
        print!("{table}");
        let searched = first["structuredContent"]["searched"].as_u64().unwrap_or(0);
        report.exactly("Tools searched", searched as usize, all);
        report.at_most(cpu, table.cell(Peer::Listenmux, cpu), 5.0);
        let bytes = Samples(vec![list.to_string().len() as f64]);
        report.at_most(
            "Bytes in the list of a group of 500 tools",
            Some(bytes),
            2000.0,
        );
        Ok(())
    }
}
