//! A desktop client's `mcpServers` file as the config.

use listenmux_testkit::{Exit, Server};
use serde_json::json;

use crate::eras::peers::*;
use crate::support::*;

async fn check(text: &str) -> Exit {
    launch().args(["check"]).config(text).run().await
}

#[track_caller]
fn assert_line(output: &str, title: &str, words: &[&str]) {
    let line = output
        .lines()
        .find(|line| line.contains(&format!("{title:?}")));
    assert_mentions(
        line.unwrap_or_else(|| panic!("nothing about {title:?} in {output}")),
        words,
    );
}

#[tokio::test]
async fn commands_and_urls_are_served_from_a_file_written_on_windows() {
    let server = Server::start();
    let file = json!({"globalShortcut": "Ctrl+Space", "mcpServers": {
        "My Files": {"command": child_program(), "args": ["legacy", r"C:\Users\Zoë", "null", 8], "env": {"PORT": 80}},
        "docs": {"type": "http", "url": server.url(), "headers": {"X-Key": "k"}, "autoApprove": []},
    }});
    let text = format!("\u{feff}{file:#}\n")
        .replace("  ", "\t")
        .replace('\n', "\r\n");
    let gateway = launch().config(&text).start().await;

    let child = steer(&gateway.client().at("/mcp/my-files"), "describe", json!({})).await;
    assert_eq!(
        child["arguments"],
        json!(["legacy", r"C:\Users\Zoë", "null", "8"])
    );
    assert_eq!(child["environment"]["PORT"], "80");
    gateway
        .client()
        .at("/mcp/docs")
        .call_tool("search")
        .await
        .result();
    assert_eq!(
        server.arrival("tools/call", 1).await.header("x-key"),
        Some("k")
    );
    assert_line(&gateway.stdout(), "My Files", &["/mcp/my-files"]);
}

#[tokio::test]
async fn odd_titles_get_routes_of_their_own() {
    let routes = [
        ("GitHub", "github"),
        ("github", "github-2"),
        ("@scope/server_name", "scope-server-name"),
        ("1password", "server-1password"),
        ("日本語", "server"),
        ("", "server-2"),
        ("../admin", "admin"),
        ("null", "null"),
    ];
    let entries = routes.iter().map(|(title, route)| {
        let entry = json!({"command": child_program(), "args": ["modern", route]});
        ((*title).to_owned(), entry)
    });
    let gateway = launch()
        .config(&json!({"mcpServers": serde_json::Map::from_iter(entries)}).to_string())
        .start()
        .await;
    for (title, route) in routes {
        let path = format!("/mcp/{route}");
        assert_eq!(
            steer(&gateway.client().at(&path), "describe", json!({})).await["arguments"][1],
            route
        );
        assert_line(&gateway.stdout(), title, &[&path]);
    }
}

#[tokio::test]
async fn whatever_json_allows_is_read() {
    for (entries, title) in [
        (r#""a\/b \ud83d\ude00": {"command": "cat"}"#, "a/b 😀"),
        (
            r#""twice": {"command": "old"}, "twice": {"command": "cat"}"#,
            "twice",
        ),
    ] {
        let exit = check(&format!(r#"{{"mcpServers": {{{entries}}}}}"#)).await;
        assert_eq!(exit.code, Some(0), "{exit:?}");
        assert_line(&exit.stdout, title, &["/mcp/"]);
    }
}

#[tokio::test]
async fn an_entry_that_cannot_be_served_is_named_with_the_reason() {
    let url = Server::start().url();
    let cases = [
        (
            "prompt",
            json!({"url": url, "headers": {"X": "${input:api-key}"}}),
            "LISTENMUX_INPUT_API_KEY",
        ),
        (
            "off",
            json!({"command": "cat", "disabled": true}),
            "disabled",
        ),
        ("empty", json!({}), "command"),
        ("number", json!(3), "command"),
        ("flat", json!({"command": "cat", "args": "-u"}), "args"),
        (
            "unset",
            json!({"command": "cat", "env": {"KEY": "${NOT_SET}"}}),
            "NOT_SET",
        ),
        ("socket", json!({"url": url.replace("http", "ws")}), "url"),
        (
            "broken",
            json!({"url": url, "headers": {"Authorization": "top-secret\nline"}}),
            "Authorization",
        ),
    ];
    let mut file = json!({"mcpServers": {}});
    cases
        .iter()
        .for_each(|(title, entry, _)| file["mcpServers"][title] = entry.clone());
    let none = check(&file.to_string()).await;
    file["mcpServers"]["good"] = json!({"command": "cat"});
    let one = check(&file.to_string()).await;

    assert_eq!([none.code, one.code], [Some(1), Some(0)]);
    for output in [none.stderr, one.stdout] {
        cases
            .iter()
            .for_each(|(title, _, reason)| assert_line(&output, title, &["not served", reason]));
        assert!(!output.contains("top-secret"));
    }
}

#[tokio::test]
async fn the_gateways_own_keys_are_honoured_beside_the_entries() {
    let server = Server::start();
    let file = json!({
        "mcpServers": {"files": {"url": server.url(), "access": [{"tools": ["search"]}], "expose": false}},
        "auth": {"api_keys": [{"name": "ci", "key": "${CI_KEY}"}]},
        "servers": {"wiki": {"url": server.url()}},
        "groups": {"all": {"servers": ["files", "wiki"]}},
        "limits": {"max_streams": 1},
    });
    let as_yaml = file
        .as_object()
        .unwrap()
        .iter()
        .map(|(key, value)| format!("{key}: {value}\n"))
        .collect();
    for text in [file.to_string(), as_yaml] {
        let gateway = launch().config(&text).env("CI_KEY", "ci-key").start().await;
        let stranger = gateway.client().at("/mcp/all");
        assert_eq!(stranger.call_tool("files__search").await.status, 401);

        let client = stranger.bearer("ci-key");
        client.call_tool("files__search").await.result();
        client.call_tool("wiki__delete").await.result();
        assert_eq!(client.call_tool("files__delete").await.status, 403);
        assert_eq!(
            client.at("/mcp/files").call_tool("search").await.status,
            404
        );
        let _admitted = client.listen(&["tools"]).await;
        let mut second = client.listen(&["tools"]).await;
        assert_eq!(second.closing_reason().await, "overloaded");
    }
}

#[tokio::test]
async fn a_broken_or_misspelt_key_of_the_gateways_serves_nothing() {
    let entry = json!({"command": "cat"});
    for (file, words) in [
        (
            json!({"mcpServers": {"a": entry}, "auth": {"api_key": []}}),
            ["auth", "api_keys"],
        ),
        (
            json!({"mcpServers": {"a": entry}, "Auth": {}}),
            ["\"Auth\"", "`auth`"],
        ),
        (
            json!({"mcpServers": {"a": entry}, "auht": {}}),
            ["auht", "`auth`"],
        ),
        (
            json!({"mcpServers": {"a": {"command": "cat", "acess": []}}}),
            ["not served", "`access`"],
        ),
        (
            json!({"mcpServers": {"a": {"command": "cat", "access": 1}}}),
            ["not served", "access"],
        ),
    ] {
        let exit = check(&file.to_string()).await;
        assert_eq!(exit.code, Some(1), "{file}");
        assert_mentions(&exit.stderr, &words);
    }
}

#[tokio::test]
async fn the_clients_own_keys_are_named_as_having_no_effect() {
    let file = json!({"theme": "dark", "mcpServers": {"a": {"command": "cat", "autoApprove": [], "timeout": 60}}});
    let exit = check(&file.to_string()).await;
    assert_eq!(exit.code, Some(0), "{exit:?}");
    assert_line(&exit.stdout, "theme", &["no effect"]);
    assert_line(&exit.stdout, "a", &["no effect", "autoApprove", "timeout"]);
}

#[tokio::test]
async fn a_vs_code_file_is_read_with_its_comments_variables_and_env_file() {
    let server = Server::start();
    let text = format!(
        r#"// A project's servers.
        {{"inputs": [{{"type": "promptString", "id": "api-key"}}], "servers": {{
          "Notes": {{"type": "stdio", "command": "{}", "args": ["legacy", "${{workspaceFolder}}/x",], "envFile": "notes.env"}},
          /* remote */ "search": {{"type": "http", "url": "${{URL:-{}}}", "headers": {{"X-A": "${{env:KEY}}", "X-B": "${{input:api-key}}"}}}},
        }}}}"#,
        child_program(),
        server.url()
    );
    let launch = launch()
        .config(&text)
        .file("notes.env", "# a comment\r\nMODE=\"read only\"\r\n");
    let gateway = launch
        .env("KEY", "a")
        .env("LISTENMUX_INPUT_API_KEY", "b")
        .start()
        .await;
    let child = steer(&gateway.client().at("/mcp/notes"), "describe", json!({})).await;
    assert_eq!(child["environment"]["MODE"], "read only");
    assert_eq!(
        child["arguments"][1],
        format!("{}/x", child["directory"].as_str().unwrap())
    );
    gateway
        .client()
        .at("/mcp/search")
        .call_tool("find")
        .await
        .result();
    let call = server.arrival("tools/call", 1).await;
    assert_eq!(
        [call.header("x-a"), call.header("x-b")],
        [Some("a"), Some("b")]
    );
}

#[tokio::test]
async fn the_tools_and_entries_that_a_file_disables_stay_hidden() {
    let server = Server::start();
    server.script(|script| script.tools = vec!["read".into(), "write".into()]);
    let url = server.url();
    let file = json!({"mcp": {"excluded": ["off"]}, "mcpServers": {
    "cline": {"type": "streamableHttp", "url": url, "disabledTools": ["write"]},
    "gemini": {"httpUrl": url, "excludeTools": ["write"], "headers": {"X-Key": "$KEY"}},
    "only": {"serverUrl": url, "includeTools": ["read"]},
    "off": {"url": url},
    }});
    let gateway = launch()
        .config(&file.to_string())
        .env("KEY", "k")
        .start()
        .await;
    for route in ["/mcp/cline", "/mcp/only", "/mcp/gemini"] {
        let client = gateway.client().at(route);
        let list = client.call("tools/list", json!({})).await;
        assert_eq!(list.result()["tools"].as_array().unwrap().len(), 1);
        assert_eq!(client.call_tool("write").await.status, 403);
        client.call_tool("read").await.result();
    }
    assert_eq!(
        server.arrival("tools/call", 3).await.header("x-key"),
        Some("k")
    );
    assert_line(&gateway.stdout(), "off", &["not served"]);
}
