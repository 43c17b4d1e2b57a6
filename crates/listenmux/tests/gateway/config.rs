//! The command line and the config file.

use std::fs;

use listenmux_testkit::{Exit, Server};
use serde_json::json;

use crate::support::*;

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../config");

async fn check(file: &str) -> Exit {
    launch().args(["check"]).config(file).run().await
}

#[tokio::test]
async fn check_accepts_a_valid_file_without_calling_its_servers() {
    let server = Server::start();
    assert_eq!(check(&config(&server, "", "")).await.code, Some(0));
    assert_eq!(server.connections(), 0);
}

#[tokio::test]
async fn a_bad_file_is_refused_with_the_file_the_key_and_what_was_expected() {
    let server = Server::start();
    let in_server = |settings| config(&server, settings, "");
    let at_top = |lines| config(&server, "", lines);
    let cases: [(String, &[&str]); 16] = [
        (at_top("bnid: 127.0.0.1:0"), &["bnid", "bind"]),
        (at_top("bind: nowhere"), &["bind", "a host and a port"]),
        (at_top("default: wiki"), &["default", "wiki"]),
        (at_top("limits: {max_streams: -1}"), &["limits.max_streams"]),
        (
            at_top("limits: {max_body_size: large}"),
            &["limits.max_body_size"],
        ),
        (at_top("drain: {window: 10}"), &["drain.window"]),
        (at_top("log: {level: loud}"), &["log.level", "debug"]),
        (
            in_server("timeout: ~"),
            &["servers.docs.timeout", "null is not allowed"],
        ),
        (
            in_server("time_out: 1s"),
            &["servers.docs", "time_out", "timeout"],
        ),
        (
            in_server("headers: {authorization: '${UNSET_TOKEN}'}"),
            &["servers.docs.headers", "UNSET_TOKEN"],
        ),
        (
            in_server("forward_headers: ['not a name']"),
            &["servers.docs.forward_headers"],
        ),
        (
            in_server("").replace("http://", "ftp://"),
            &["servers.docs.url", "http"],
        ),
        (
            in_server("").replace("docs", "My_Docs"),
            &["My_Docs", "a-z"],
        ),
        (
            in_server("").replace("workers: 2", "workers: 0"),
            &["workers"],
        ),
        ("workers: 2".into(), &["servers"]),
        (
            "servers:\n  docs:\n    url:\u{a0}http://127.0.0.1:1/mcp".into(),
            &["servers.docs", "no-break space"],
        ),
    ];
    for (file, words) in cases {
        let exit = check(&file).await;
        assert_eq!(exit.code, Some(1), "{file}");
        assert_mentions(&exit.stderr, &[words, &["listenmux.yaml"]].concat());
    }
}

#[tokio::test]
async fn a_missing_empty_or_broken_file_stops_start_up() {
    let files = ["", "servers: [", "servers: {}"].map(|text| launch().config(text));
    for launch in files
        .into_iter()
        .chain([launch().args(["--config", "listenmux.yaml"])])
    {
        let exit = launch
            .args(["--bind", "127.0.0.1:0", "--admin-bind", "127.0.0.1:0"])
            .run()
            .await;
        assert_eq!((exit.code, exit.stdout.as_str()), (Some(1), ""));
        assert_mentions(&exit.stderr, &["listenmux.yaml"]);
    }
}

#[tokio::test]
async fn a_server_named_twice_is_refused() {
    let server = Server::start();
    let exit = check(&config(
        &server,
        "",
        &format!("  docs: {{url: '{}'}}", server.url()),
    ))
    .await;
    assert_eq!(exit.code, Some(1));
    assert_mentions(&exit.stderr, &["docs"]);
}

#[tokio::test]
async fn credentials_are_not_lent_beyond_loopback_unless_allowed() {
    let server = Server::start();
    let public = "bind: 0.0.0.0:0";
    let with_query = config(&server, "", public).replace("/mcp", "/mcp?key=secret");
    for file in [
        config(&server, "headers: {authorization: Bearer secret}", public),
        with_query,
    ] {
        let exit = check(&file).await;
        assert_eq!(exit.code, Some(1));
        assert_mentions(&exit.stderr, &["allow_anonymous"]);
        assert!(!exit.stderr.contains("secret"), "{exit:?}");
        assert_eq!(
            check(&format!("{file}allow_anonymous: true")).await.code,
            Some(0)
        );
        assert_eq!(
            check(&file.replace("0.0.0.0", "127.0.0.1")).await.code,
            Some(0)
        );
    }
    assert_eq!(check(&config(&server, "", public)).await.code, Some(0));
}

#[tokio::test]
async fn crlf_a_byte_order_mark_quoted_numbers_and_json_all_read_alike() {
    let server = Server::start();
    let plain = config(&server, "", "limits:\n  max_streams: 1");
    let json = json!({"servers": {"docs": {"url": server.url()}}, "limits": {"max_streams": 1}});
    let quoted = plain.replace(": 1", ": \"1\"").replace(": 2", ": '2'");
    for file in [
        plain.replace('\n', "\r\n"),
        format!("\u{feff}{plain}"),
        quoted,
        format!("{json:#}"),
    ] {
        let gateway = launch().config(&file).start().await;
        let _admitted = gateway.client().listen(&[A]).await;
        assert_turned_away(&gateway.client(), "overloaded").await;
    }
}

#[tokio::test]
async fn variables_are_read_in_urls_and_headers() {
    let server = Server::start();
    let file = "servers: {docs: {url: '${URL}', headers: {authorization: 'Bearer ${TOKEN}'}}}";
    let gateway = launch()
        .config(file)
        .env("URL", server.url())
        .env("TOKEN", "a: #'${b}")
        .start()
        .await;
    gateway.client().call_tool("search").await.result();
    assert_eq!(
        server.requests()[0].header("authorization"),
        Some("Bearer a: #'${b}")
    );
}

#[tokio::test]
async fn one_upstream_needs_no_file() {
    let server = Server::start();
    for launch in [
        launch().args(["--upstream", &server.url()]),
        launch().env("LISTENMUX_UPSTREAM", server.url()),
    ] {
        let gateway = launch.start().await;
        for path in ["/mcp", "/mcp/upstream"] {
            gateway.client().at(path).call_tool("search").await.result();
        }
    }
    assert_eq!(server.requests_for("tools/call").len(), 4);
}

#[tokio::test]
async fn a_taken_port_is_named_and_can_be_overridden() {
    let server = Server::start();
    let file = config(
        &server,
        "",
        &format!("bind: {0}\nadmin_bind: {0}", server.address()),
    );
    let exit = launch().config(&file).run().await;
    assert_eq!(exit.code, Some(1));
    assert_mentions(&exit.stderr, &[&server.address().to_string()]);

    let gateway = launch().config(&file).start().await;
    gateway.client().call_tool("search").await.result();
}

#[tokio::test]
async fn every_shipped_example_loads() {
    let paths = fs::read_dir(EXAMPLES)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let examples: Vec<_> = paths
        .filter(|path| {
            path.extension()
                .is_some_and(|extension| extension == "yaml")
        })
        .collect();
    assert!(!examples.is_empty());
    for example in examples {
        let mut launch = launch().args(["check", "--config"]).args([&example]);
        let text = fs::read_to_string(&example).unwrap();
        for (variable, _) in text
            .split("${")
            .skip(1)
            .filter_map(|rest| rest.split_once('}'))
        {
            launch = launch.env(variable, format!("dummy-value-of-{variable}"));
        }
        let exit = launch.run().await;
        assert_eq!(exit.code, Some(0), "{example:?}: {exit:?}");
    }
}
