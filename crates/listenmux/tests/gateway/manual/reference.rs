//! The files that are generated from the program. With `UPDATE_REFERENCE` set, these tests write them.

use std::collections::{BTreeMap, BTreeSet};
use std::{env, fs};

use listenmux_testkit::Server;

use super::keys;
use super::pages::repository;
use crate::support::*;

const NOTICE: &str =
    "<!-- Generated from the program. CONTRIBUTING.md says how to change it. -->\n\n";

fn assert_current(name: &str, text: &str) {
    let path = repository().join(name);
    if env::var_os("UPDATE_REFERENCE").is_some() {
        fs::write(&path, text).unwrap();
    }
    assert!(
        fs::read_to_string(path).is_ok_and(|shipped| shipped == text),
        "{name} is out of date: run `UPDATE_REFERENCE=1 cargo test --test gateway manual::`"
    );
}

fn assert_page_is_current(name: &str, text: &str) {
    assert_current(
        &format!("docs/reference/{name}.md"),
        &format!("{NOTICE}{text}"),
    );
}

#[tokio::test]
async fn the_schema_and_the_page_of_keys_are_current() {
    let schema = launch().args(["schema"]).run().await.stdout;
    assert_current("config/schema.json", &schema);
    assert_page_is_current(
        "configuration",
        &keys::page(&serde_json::from_str(&schema).unwrap()),
    );
}

#[tokio::test]
async fn the_page_of_commands_is_current_and_each_has_an_example() {
    let help = async |command: &[&str]| launch().args(command).args(["--help"]).run().await.stdout;
    let overview = help(&[]).await;
    let mut page = format!(
        "# Commands\n\nThis is what `--help` prints. A flag wins over its variable, and both win over the config file.\n\n\
         ## `listenmux`\n\nWithout a command, it runs the gateway. It prints its addresses and routes on standard output, \
         and logs on standard error.\n\n```text\n{overview}```\n"
    );
    let listed = overview
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1);
    let names = listed.map_while(|line| line.split_whitespace().next());
    for name in names.filter(|name| *name != "help") {
        let text = help(&[name]).await;
        assert!(text.contains("\nExample"), "{name} has no example");
        page += &format!("\n## `listenmux {name}`\n\n```text\n{text}```\n");
    }
    assert_page_is_current("commands", &page);
}

pub struct Metric {
    name: String,
    kind: String,
    help: String,
    /// Each with the values that it has from the start.
    pub labels: BTreeMap<String, BTreeSet<String>>,
}

/// The gateway's own metrics.
pub async fn metrics() -> Vec<Metric> {
    // A refusal has a series only while it lasts.
    let file = config(&Server::start(), "", "include: missing.yaml");
    let gateway = launch().config(&file).start().await;
    let text = gateway.admin("/metrics?series=all").get().await.body;
    let families = str::from_utf8(&text).unwrap().split("# HELP ");
    let own = families.filter(|family| family.starts_with("listenmux_"));
    let mut metrics = Vec::from_iter(own.map(metric_of));
    metrics.sort_by(|one, other| one.name.cmp(&other.name));
    metrics
}

fn metric_of(family: &str) -> Metric {
    let mut lines = family.lines();
    let (name, help) = lines.next().unwrap().split_once(' ').unwrap();
    let (_, kind) = lines.next().unwrap().rsplit_once(' ').unwrap();
    let mut labels = BTreeMap::<_, BTreeSet<_>>::new();
    let all_pairs = lines.filter_map(|series| series.split(['{', '}']).nth(1));
    for pair in all_pairs.flat_map(|pairs| pairs.split(',')) {
        let (label, value) = pair.split_once('=').unwrap();
        let values = labels.entry(label.to_owned()).or_default();
        let is_fixed = !["server", "tool", "origin", "version"].contains(&label);
        values.extend(is_fixed.then(|| value.trim_matches('"').replace("/docs", "/SERVER")));
    }
    labels.remove("le");
    Metric {
        name: name.to_owned(),
        kind: kind.to_owned(),
        help: help.to_owned(),
        labels,
    }
}

const ABOUT_METRICS: &str = "\
# Metrics

The admin port serves these at `/metrics`. On Linux it also has the usual `process_*` metrics, for CPU, memory and descriptors.

- Some of a server's series [appear when they are first used](observing.md#when-a-series-appears). No label's value comes from a client.
- `server` may name a group. A group's streams, deliveries and `calls_total` count only under the group. Its listens, changes and
  tools' calls count only under its members. So a sum counts each once.
- [Errors](errors.md) explains each `reason`, `cause` and `status`. [Tools](observing.md#tools) explains a tool's `outcome`,
  [the memory budget](limits.md#the-memory-budget) each `kind`, and [this runbook](../monitoring.md#listenmuxnearlimit) each `limit`.
- A list or a read is a `hit` if it came from the store, `collapsed` if it shared another's call, `fetched` if it made a call that
  others could share, and otherwise `relayed`.

| Metric | Type | Labels | Meaning |
|---|---|---|---|
";

#[tokio::test]
async fn the_page_of_metrics_is_current() {
    let mut page = ABOUT_METRICS.to_owned();
    for Metric {
        name,
        kind,
        help,
        labels,
    } in metrics().await
    {
        let describe = |(label, values): (String, BTreeSet<String>)| match values.is_empty() {
            true => format!("`{label}`"),
            false => format!("`{label}`: {}", Vec::from_iter(values).join(", ")),
        };
        let labels = Vec::from_iter(labels.into_iter().map(describe)).join("<br>");
        page += &format!("| `{name}` | {kind} | {labels} | {help} |\n");
    }
    assert_page_is_current("metrics", &page);
}
