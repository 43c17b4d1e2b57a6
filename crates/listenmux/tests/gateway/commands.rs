//! The smaller commands, and what the program says when it cannot start.

use std::process::Command;

use listenmux_testkit::{Reply, Server};
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn tools_prints_every_page_that_the_caller_sees_as_plain_lines() {
    let rules = "access: [{deny: true, tools: [hidden]}]";
    let (server, gateway, _) = start(rules, USERS).await;
    server.intercept(|request| {
        let tool = |name, description| json!({"name": name, "description": description, "inputSchema": {}});
        Some(Reply::result(match request.json["params"]["cursor"].as_str() {
            None => json!({"tools": [tool("first", "One\u{1b}[2J\nTwo"), tool("hidden", "")], "nextCursor": "2"}),
            Some(_) => json!({"tools": [tool("second", &"é".repeat(100))]}),
        }))
    });
    let url = format!("http://{}/mcp", gateway.address());
    let as_alice = ["tools", &url, "-H", "authorization: Bearer ${KEY}"];
    let exit = launch().args(as_alice).env("KEY", "alice-key").run().await;
    let lines = exit
        .stdout
        .lines()
        .map(|line| Vec::from_iter(line.split_whitespace()));
    assert_eq!(
        Vec::from_iter(lines),
        [
            ["first", r"One\u{1b}[2J"],
            ["second", &("é".repeat(40) + "…")]
        ]
    );

    let refused = launch().args(["tools", &url]).run().await;
    assert_eq!(refused.code, Some(1));
    assert_mentions(&refused.stderr, &["401", "-H 'Authorization"]);
}

#[tokio::test]
async fn bash_completes_commands_and_flags() {
    let script = launch().args(["completions", "bash"]).run().await.stdout;
    for (line, expected) in [("che", "check"), ("check --pro", "--probe")] {
        let complete = format!(
            "{script}\nCOMP_WORDS=(listenmux {line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))\n\
             _listenmux listenmux ${{COMP_WORDS[-1]}} ${{COMP_WORDS[-2]}}; echo ${{COMPREPLY[@]}}"
        );
        let output = Command::new("bash")
            .args(["-c", &complete])
            .output()
            .unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout).trim(), expected);
    }
}

#[tokio::test]
async fn a_failure_to_start_says_what_to_do_next() {
    let server = Server::start();
    let (url, taken) = (server.url(), server.address().to_string());
    let with_file = |text: &str| launch().config(text);
    for (launch, advice) in [
        (launch(), "listenmux --demo"),
        (
            launch().args(["--config", "missing.yaml"]),
            "check the path",
        ),
        (
            launch().args(["--upstream", &url, "--bind", &taken]),
            "choose another with --bind",
        ),
        (with_file("servers: {a: {uri: x}}"), "listenmux check"),
        (
            with_file("servers: {a: {url: '${UNSET}'}}"),
            "start or restart",
        ),
        (
            with_file("servers: {a: {command: npx -y a}}"),
            "a list, such as [first, second]",
        ),
        (
            with_file("servers:\n  a:\n    command: [npx, @scope/a]"),
            "in quotes",
        ),
    ] {
        let exit = launch.run().await;
        assert_eq!(exit.code, Some(1));
        assert_mentions(&exit.stderr, &[advice]);
    }
}

#[tokio::test]
async fn start_up_names_a_url_that_works_and_advises_on_a_server_that_is_down() {
    let (server, broken) = (
        Server::start(),
        "  broken: {command: [no-such-program], expose: false}",
    );
    let gateway = launch().config(&config(&server, "", broken)).start().await;
    let url = format!("http://{}/mcp/docs", gateway.address());
    assert_mentions(&gateway.stdout(), &[&format!("such as {url}\n")]);
    assert_eq!(launch().args(["tools", &url]).run().await.code, Some(0));
    gateway.logged("on the gateway's PATH").await;
}

#[tokio::test]
async fn a_rule_with_a_groups_prefix_is_warned_of_by_check_at_start_up_and_at_a_reload() {
    let (server, gateway, _) =
        start("access: [{deny: true, resources: ['docs+file:///a']}]", "").await;
    gateway
        .logged(r#""docs+file:///a" has a group's prefix"#)
        .await;
    let file = config(&server, "access: [{deny: true, tools: [docs__drop]}]", "");
    gateway.reload(&file);
    gateway.logged(r#""docs__drop" has a group's prefix"#).await;
    let checked = launch().args(["check"]).config(&file).run().await;
    assert_mentions(
        &checked.stdout,
        &["is valid", "warning: servers.docs.access"],
    );
}

#[tokio::test]
async fn a_second_server_that_takes_the_default_route_away_is_warned_of() {
    let (server, gateway, client) = start("", "").await;
    gateway.reload(&config(
        &server,
        "",
        &format!("  other: {{url: '{}'}}", server.url()),
    ));
    gateway.logged("nothing answers at /mcp any more").await;
    assert_mentions(client.call_tool("search").await.cause(), &["`default`"]);
}
