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
    let mut lines: Vec<_> = exit.stderr.lines().map(str::to_owned).collect();
    assert_mentions(&lines.pop().unwrap(), &["Correct the"]);
    lines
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

#[tokio::test]
async fn no_error_repeats_a_value_of_the_wrong_type() {
    let own = "servers:\n  a: {timeout: x, headers: 'Bearer hidden'}\n  b: {command: 'run --token hidden'}";
    let editors = r#"{"mcpServers": {"a": {"url": "http://a", "headers": "Bearer hidden"}}}"#;
    for included in [own, editors] {
        let errors = errors_of(INCLUDE, included).await.concat();
        assert_mentions(&errors, &["headers: expected a map"]);
        assert!(!errors.contains("hidden"), "{errors}");
    }
}

#[tokio::test]
async fn an_editors_list_of_tools_does_not_replace_the_default_rules() {
    let included = r#"{"mcpServers": {"a": {"url": "http://a", "disabledTools": ["x"]}}}"#;
    let errors = errors_of(&format!("{INCLUDE}defaults: {{access: []}}"), included).await;
    assert_mentions(&errors.concat(), &["servers.a.access", "defaults.access"]);
}

#[tokio::test]
async fn only_a_plain_file_is_read_for_a_team() {
    let included = "servers: {a: {url: 'http://a', credential: {token_file: /dev/null}}}";
    assert_mentions(
        &errors_of(INCLUDE, included).await.concat(),
        &["token_file", "not a plain file"],
    );
}
