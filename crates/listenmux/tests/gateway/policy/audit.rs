//! Who called what, by which rule, and how it ended.

use aws_lc_rs::digest::{SHA256, digest};

use super::conditions::NO_DROP;
use super::*;

fn digest_of(text: &str) -> String {
    let hash = digest(&SHA256, text.as_bytes());
    hash.as_ref()[..8]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

#[tokio::test]
async fn each_call_has_one_line_with_its_outcome_on_every_way() {
    let rules = NO_DROP.replace("access: [", "access: [{tools: ['*']}, ");
    let setup = Setup::start(on_servers(&rules)).await;
    for caller in setup.every_way("alice").await {
        for (name, sql, message, outcome, rule) in [
            ("query", "select", "allowed", "ok", "access[0]"),
            ("tool_error", "a", "allowed", "tool_error", "access[0]"),
            ("rpc_error", "b", "allowed", "rpc_error", "access[0]"),
            ("query", "drop", "denied", "denied", "access[1]"),
        ] {
            let arguments = json!({"sql": sql, "private": format!("{:?}", caller.way)});
            let of_call = json!({"digest": digest_of(&arguments.to_string())});
            caller.call(name, arguments).await;
            let line = audited(&setup.gateway, of_call.clone()).await;
            let server = if caller.way == Way::Relayed {
                "old"
            } else {
                "db"
            };
            let expected = json!({
                "message": message, "outcome": outcome, "rule": format!("servers.{server}.{rule}"), "subject": "alice",
                "address": "127.0.0.1", "client": "editor", "method": "tools/call", "name": caller.name(name),
            });
            for (field, value) in expected.as_object().unwrap() {
                assert_eq!(&line[field], value, "{field} of {:?}: {line}", caller.way);
            }
            assert!(line["milliseconds"].is_number(), "{line}");
            assert_eq!(audit_lines(&setup.gateway, &of_call).len(), 1, "{line}");
        }
    }
    assert!(!setup.gateway.log().contains("private"));
}

#[tokio::test]
async fn a_call_that_breaks_or_is_abandoned_is_not_ok() {
    let setup = Setup::start(Policy::default()).await;
    let client = setup.client("alice");
    client.call_tool("hang_up").await;
    audited(
        &setup.gateway,
        json!({"name": "hang_up", "outcome": "failed"}),
    )
    .await;

    // The outcome of a stream is at its end, long after its status.
    let feed = setup.db.stream_next("tools/call");
    feed.send_raw(": working\n\n");
    let call = |name| request("tools/call", tool(name, json!({}))).to_string();
    let response = client.send("POST", call("late")).await;
    let id = &setup.db.requests_for("tools/call").pop().unwrap().json["id"];
    feed.send(&json!({"jsonrpc": "2.0", "id": id, "result": {"content": [], "isError": true}}));
    drop(feed);
    response.answer().await;
    audited(
        &setup.gateway,
        json!({"name": "late", "outcome": "tool_error"}),
    )
    .await;

    setup.db.hold("tools/call");
    let next = setup.calls() + 1;
    tokio::select! {
        answer = client.call_tool("slow") => panic!("{answer:?}"),
        _ = setup.db.arrival("tools/call", next) => {}
    }
    audited(
        &setup.gateway,
        json!({"name": "slow", "outcome": "cancelled"}),
    )
    .await;
}

#[tokio::test]
async fn logged_arguments_stay_on_one_line_and_are_cut() {
    for format in ["text", "json"] {
        let top = format!("log: {{allowed_calls: true, arguments: true, format: {format}}}");
        let (_server, gateway, client) = start("", &top).await;
        let caller = Caller::new(client.at("/mcp/docs"), Way::Modern).await;
        let spread = "{\r\n\"first\": \"a\\nb\",\n\"second\": 1\n}";
        caller.call_with_text("spread", spread).await.result();
        caller
            .call("large", json!({"text": "é".repeat(50_000)}))
            .await;
        gateway.logged("éé").await;
        gateway.logged("second").await;
        let log = gateway.log();
        let line_with = |text| {
            log.split(['\n', '\r'])
                .find(|line| line.contains(text))
                .unwrap()
        };
        assert_mentions(line_with("second"), &["allowed", "spread", "first"]);
        assert!(line_with("éé").len() < 17 * 1024);
    }
}

#[tokio::test]
async fn a_body_that_repeats_a_key_has_a_line_wherever_the_key_is() {
    let setup = Setup::start(on_servers(NO_DROP)).await;
    for (user, arguments) in [
        ("nested", r#"{"sql": "a", "sql": "b"}"#),
        ("arguments", r#"{}, "arguments": {}"#),
        ("name", r#"{}, "name": "delete""#),
    ] {
        let caller = setup.caller(user, Way::Modern).await;
        assert_eq!(caller.call_with_text("query", arguments).await.status, 400);
        let line = audited(&setup.gateway, json!({"subject": user})).await;
        assert_eq!(
            (&line["reason"], &line["method"]),
            (&json!("ambiguous"), &json!("tools/call"))
        );
    }
}
