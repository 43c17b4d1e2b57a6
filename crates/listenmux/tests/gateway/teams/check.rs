//! `listenmux check` names every error.

use super::INCLUDE;
use crate::support::{assert_mentions, launch};

const MISTAKES: &str = "servers:
  a:
    url: http://localhost/mcp
    timeuot: 1m
  b:
    url: http://localhost/mcp
    timeout: 1ms
  c:
    url: nowhere
groups:
  team:
    servers: [a, b, b]
";

async fn errors_of(config: &str, included: &str) -> Vec<String> {
    let launch = launch()
        .args(["check"])
        .file("servers.d/team.yaml", included);
    let exit = launch.config(config).run().await;
    assert_eq!(exit.code, Some(1), "{}", exit.stdout);
    exit.stderr.lines().map(str::to_owned).collect()
}

#[tokio::test]
async fn each_error_has_its_file_its_line_and_its_key() {
    for (config, file) in [(MISTAKES, "listenmux.yaml"), (INCLUDE, "team.yaml")] {
        let errors = errors_of(config, MISTAKES).await;
        let expected = [
            ("servers.a.timeuot", "line 4"),
            ("servers.c.url", "line 9"),
            ("groups.team.servers", "line 12"),
            ("servers.b.timeout", "line 7"),
        ];
        assert_eq!(errors.len(), expected.len(), "{errors:#?}");
        for (error, (key, line)) in errors.iter().zip(expected) {
            assert_mentions(error, &[file, key, line]);
        }
    }
}

#[tokio::test]
async fn the_new_keys_are_checked() {
    for (config, words) in [
        ("include: '[a'", ["include", "line 1"]),
        (
            "include: a/*\ndefaults: {url: 'http://a'}",
            ["defaults.url", "line 2"],
        ),
        (
            "include: a/*\ndefaults: {timeout: 1ms}",
            ["defaults.timeout", "50ms"],
        ),
        (
            "discovery: {kubernetes: {selector: ''}}",
            ["selector", "every Service"],
        ),
        (
            "discovery: {kubernetes: {namespaces: [a, '*']}}",
            ["namespaces", "only"],
        ),
        (
            "servers: {a: {command: [cat]}}\ngroups: {g: {servers: ['b*']}}",
            ["no server matches", "line 2"],
        ),
    ] {
        assert_mentions(&errors_of(config, "").await.concat(), &words);
    }
}

#[tokio::test]
async fn a_member_may_be_yet_to_be_discovered() {
    let config = "discovery: {kubernetes: {}}\ngroups: {team: {servers: [team-docs]}}";
    let exit = launch().args(["check"]).config(config).run().await;
    assert_eq!(exit.code, Some(0), "{}", exit.stderr);
}
