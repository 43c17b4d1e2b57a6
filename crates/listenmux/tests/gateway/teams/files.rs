//! Included files come, break and go.

use std::fs;
use std::os::unix::fs::symlink;

use listenmux_testkit::{Server, eventually};
use serde_json::json;

use super::{INCLUDE, answers, file_with, refuses, save, server_with_a_tool, status};
use crate::support::{NOTHING, SENTINEL, heard, launch};

const REFUSED: &str = "listenmux_config_refused";

#[tokio::test]
async fn a_file_that_comes_and_goes_touches_no_other_server() {
    let (docs, wiki) = (Server::start(), Server::start());
    let launch = launch().file("servers.d/docs.yaml", file_with("docs", &docs));
    let gateway = launch.config(INCLUDE).start().await;
    let mut bystander = gateway
        .client()
        .at("/mcp/docs")
        .listen(&["tools", SENTINEL])
        .await;
    // /mcp would otherwise change its meaning with the second file.
    assert_eq!(gateway.client().call_tool("search").await.status, 404);

    save(&gateway, "wiki.yaml", file_with("wiki", &wiki));
    answers(&gateway, "wiki", 200).await;
    let origin = status(&gateway).await["servers"][1]["origin"].take();
    assert!(
        origin.as_str().unwrap().ends_with("servers.d/wiki.yaml"),
        "{origin}"
    );
    let mut stream = gateway.client().at("/mcp/wiki").listen(&["tools"]).await;

    fs::remove_file(gateway.path("servers.d/wiki.yaml")).unwrap();
    assert_eq!(stream.closing_reason().await, "reconfigured");
    gateway.logged("removed: its origin is gone").await;
    assert_eq!(heard(&docs, &mut bystander).await, NOTHING);
    assert_eq!(docs.requests_for("subscriptions/listen").len(), 1);
}

#[tokio::test]
async fn a_bad_file_keeps_its_last_good_content() {
    let docs = Server::start();
    let good = file_with("docs", &docs);
    let gateway = launch()
        .file("servers.d/docs.yaml", &good)
        .config(INCLUDE)
        .start()
        .await;
    let mut stream = gateway
        .client()
        .at("/mcp/docs")
        .listen(&["tools", SENTINEL])
        .await;
    for (bad, cause) in [
        (&b""[..], "the file is empty"),
        (b"servers:\n  docs: {url: \"http://", "line 2"),
        (b"# later\nservers:\n", "the file is empty"),
        (b"servers:\n  docs: {timeout: 1m}", "servers.docs.url"),
        (b"bind: 127.0.0.1:1", "unknown field `bind`"),
        (b"servers: \xff", "UTF-8"),
        (
            b"servers: {docs: {url: \"https://a..b/mcp\"}}",
            "not a valid name",
        ),
    ] {
        save(&gateway, "docs.yaml", bad);
        refuses(&gateway, &["docs.yaml", cause]).await;
        assert_eq!(gateway.metric(REFUSED).await, 1.0);
    }
    assert_eq!(heard(&docs, &mut stream).await, NOTHING);

    save(&gateway, "docs.yaml", good);
    eventually("no refusal", async || {
        status(&gateway).await["refused"] == json!([])
    })
    .await;
    assert_eq!(docs.requests_for("subscriptions/listen").len(), 1);
}

#[tokio::test]
async fn nothing_that_is_included_stops_a_start() {
    let docs = server_with_a_tool();
    let gateway = launch()
        .file("servers.d/a.yaml", "servers: [")
        .file("servers.d/b.yaml", format!("\u{feff}{}", file_with("docs", &docs).replace('\n', "\r\n")))
        .file("servers.d/.hidden.yaml", "servers: [")
        .config("include: [servers.d/*.yaml, '*.yaml', gone.yaml]\ndefault: lost\ngroups: {team: {servers: [docs, lost]}}")
        .start()
        .await;
    answers(&gateway, "docs", 200).await;
    let listed = gateway
        .client()
        .at("/mcp/team")
        .call("tools/list", json!({}))
        .await;
    assert!(
        listed.result()["tools"][0]["name"]
            .as_str()
            .unwrap()
            .starts_with("docs__")
    );
    for words in [
        ["a.yaml", "line 1"],
        ["gone.yaml", "No such file"],
        ["unknown server lost", "line 3"],
        ["default", "line 2"],
    ] {
        refuses(&gateway, &words).await;
    }
    assert_eq!(gateway.metric(REFUSED).await, 4.0);
}

#[tokio::test]
async fn a_name_that_is_taken_is_refused_for_the_newcomer() {
    let (holder, newcomer) = (Server::start(), Server::start());
    let gateway = launch()
        .file("servers.d/z.yaml", file_with("docs", &holder))
        .config(INCLUDE)
        .start()
        .await;
    save(
        &gateway,
        "a.yaml",
        format!(
            "{}  wiki: {{url: {}}}",
            file_with("docs", &newcomer),
            holder.url()
        ),
    );
    refuses(
        &gateway,
        &["a.yaml", "servers.docs", "taken by", "z.yaml", "line 2"],
    )
    .await;
    for route in ["docs", "wiki"] {
        answers(&gateway, route, 200).await;
    }
    assert!(newcomer.requests().is_empty());

    fs::remove_file(gateway.path("servers.d/z.yaml")).unwrap();
    eventually("the name to pass on", async || {
        answers(&gateway, "docs", 200).await;
        !newcomer.requests().is_empty()
    })
    .await;
}

#[tokio::test]
async fn a_broken_main_file_holds_no_team_back() {
    let docs = Server::start();
    let gateway = launch().config(INCLUDE).start().await;
    gateway.reload("include: [");
    gateway.logged("reload failed").await;
    save(&gateway, "docs.yaml", file_with("docs", &docs));
    answers(&gateway, "docs", 200).await;
    assert_eq!(status(&gateway).await["reload"]["ok"], false);
}

#[tokio::test]
async fn a_file_that_never_rests_holds_no_team_back() {
    let docs = Server::start();
    let gateway = launch().config(INCLUDE).start().await;
    save(&gateway, "docs.yaml", file_with("docs", &docs));
    let client = gateway.client().at("/mcp/docs");
    eventually("the route", async || {
        save(&gateway, "restless.yaml", "servers: {}");
        client.call_tool("search").await.status == 200
    })
    .await;
}

#[tokio::test]
async fn a_config_maps_swap_of_symlinks_is_taken_up() {
    let (old, new) = (Server::start(), Server::start());
    let gateway = launch()
        .file("servers.d/..1/team.yaml", file_with("old", &old))
        .file("servers.d/..2/team.yaml", file_with("new", &new))
        .config(INCLUDE)
        .start()
        .await;
    let path = |name| gateway.path(format!("servers.d/{name}"));
    symlink("..1", path("..data")).unwrap();
    symlink("..data/team.yaml", path("team.yaml")).unwrap();
    answers(&gateway, "old", 200).await;

    symlink("..2", path("..data_tmp")).unwrap();
    fs::rename(path("..data_tmp"), path("..data")).unwrap();
    answers(&gateway, "new", 200).await;
    answers(&gateway, "old", 404).await;
}

#[tokio::test]
async fn a_file_that_an_included_one_names_is_beside_it_and_is_watched() {
    let docs = Server::start();
    let text = format!(
        "servers: {{docs: {{url: {}, credential: {{token_file: token}}}}}}",
        docs.url()
    );
    let gateway = launch()
        .file("servers.d/docs.yaml", text)
        .config(INCLUDE)
        .start()
        .await;
    refuses(&gateway, &["credential.token_file", "servers.d/token"]).await;
    save(&gateway, "token", "abc");
    answers(&gateway, "docs", 200).await;
    assert_eq!(
        docs.requests_for("tools/call")[0].header("authorization"),
        Some("Bearer abc")
    );

    fs::remove_file(gateway.path("servers.d/token")).unwrap();
    refuses(&gateway, &["credential.token_file"]).await;
    gateway.reload(&format!("{INCLUDE}default: docs"));
    answers(&gateway, "", 200).await;
}

#[tokio::test]
async fn an_editors_file_can_be_included() {
    let docs = Server::start();
    let file = json!({"theme": "dark", "mcpServers": {"My Docs": {"url": docs.url()}, "odd": {}, "off": {"disabled": true}}});
    let config = "include: mcp.json\ndefaults: {headers: {x-team: a}}";
    let gateway = launch()
        .file("mcp.json", file.to_string())
        .config(config)
        .start()
        .await;
    answers(&gateway, "my-docs", 200).await;
    assert_eq!(
        docs.requests_for("tools/call")[0].header("x-team"),
        Some("a")
    );
    refuses(&gateway, &["mcp.json", "\"odd\" is not served"]).await;
    assert_eq!(gateway.metric(REFUSED).await, 1.0);
}

#[tokio::test]
async fn a_typo_in_an_editors_file_takes_no_server_away() {
    let docs = Server::start();
    let file = |url: &str| json!({"mcpServers": {"docs": {"url": url}}}).to_string();
    let gateway = launch()
        .file("servers.d/mcp.yaml", file(&docs.url()))
        .config(INCLUDE)
        .start()
        .await;
    save(&gateway, "mcp.yaml", file("htp:/docs"));
    refuses(&gateway, &["mcp.yaml", "is not served"]).await;
    answers(&gateway, "docs", 200).await;
}
