//! What the gateway lends to a server never comes back to a caller.

use super::*;

const SECRET: &str = "lent/0123456789abcdef";
const LENDING: &str =
    "headers: {x-api-key: lent/0123456789abcdef, x-region: europe-west-4, x-short-key: brief}";

fn mask() -> String {
    "*".repeat(SECRET.len())
}

#[tokio::test]
async fn a_lent_header_is_masked_in_results_and_errors_on_every_way() {
    let mut setup = Setup::start(on_servers(LENDING)).await;
    let callers = setup.every_way("alice").await;
    for caller in &callers {
        for name in ["mirror", "rpc_error"] {
            let reply = caller.call(name, json!({})).await.to_string();
            assert!(!reply.contains(SECRET), "{:?}: {reply}", caller.way);
            assert_mentions(
                &reply,
                &[&format!(r#"\"{}\""#, mask()), "europe-west-4", "brief"],
            );
        }
    }
    setup
        .reload(on_servers(&LENDING.replace("lent/", "next/")))
        .await;
    for caller in setup.every_way("alice").await {
        let reply = caller.call("mirror", json!({})).await;
        assert!(
            text_of(&reply).contains(&mask()) && !text_of(&reply).contains("next/"),
            "{reply}"
        );
    }
}

#[tokio::test]
async fn a_token_and_a_query_parameter_are_masked_and_a_header_with_one_is_dropped() {
    let (server, token, key) = (
        Server::start(),
        "the-gateways-own-token",
        "the-key-in-the-url",
    );
    let config = format!(
        "servers:\n  docs: {{url: '{}?api_key={key}&region=europe-west-4', credential: {{token_file: token}}}}",
        server.url()
    );
    let gateway = launch().file("token", token).config(&config).start().await;
    server.intercept(|request| {
        let bearer = request.header("authorization")?;
        let head = format!("{} {bearer}", request.target);
        match request.json["params"]["name"].as_str()? {
            "mirror" => Some(Reply::result(text_result(head)).header("x-seen", bearer)),
            _ => Some(Reply::new(500, head)),
        }
    });
    let answer = gateway.client().call_tool("mirror").await;
    let (key_mask, token_mask) = ("*".repeat(key.len()), "*".repeat(token.len()));
    let expected = format!("/mcp?api_key={key_mask}&region=europe-west-4 Bearer {token_mask}");
    assert_eq!(text_of(&answer.json), expected);
    assert_eq!(answer.header("x-seen"), None);
    let failure = format!("{:?}", gateway.client().call_tool("crash").await);
    assert!(
        !failure.contains(token) && !failure.contains(key),
        "{failure}"
    );
}

/// Answers each call with these chunks, in which `ID` stands for the request's id.
fn answer_in_chunks(server: &Server, content_type: &'static str, body: String, size: usize) {
    server.intercept(move |request| {
        (request.method() == "tools/call").then(|| {
            let (reply, feed) = Reply::stream();
            let body = body.replace("ID", &request.json["id"].to_string());
            body.as_bytes()
                .chunks(size)
                .for_each(|chunk| feed.send_raw(chunk.to_vec()));
            reply.header("content-type", content_type)
        })
    });
}

fn result_with(text: &str) -> String {
    format!(
        r#"{{"jsonrpc":"2.0","id":ID,"result":{{"resultType":"complete","content":[{{"type":"text","text":"<{text}>"}}]}}}}"#
    )
}

#[tokio::test]
async fn a_secret_that_is_escaped_or_split_across_chunks_is_still_removed() {
    let policy = format!("{LENDING}, redact: ['sk-[a-z0-9]{{8,}}']");
    for (policy, is_redacting) in [(LENDING, false), (&policy, true)] {
        let setup = Setup::start(on_servers(policy)).await;
        let mut callers = setup.every_way("alice").await;
        callers.retain(|caller| caller.way != Way::Relayed);
        let escaped = String::from_iter(SECRET.bytes().map(|byte| format!("\\u{byte:04X}")));
        let spellings = [
            SECRET,
            &SECRET.replace('/', "\\/"),
            &SECRET.replace('a', "\\u0061"),
            &escaped,
        ];
        let json = result_with(&format!("{}> sk-\\u0061bcd1234 <", spellings.join("><")));
        for (content_type, body) in [
            ("application/json", json.clone()),
            ("text/event-stream", format!("data: {json}\n\n")),
        ] {
            for size in [1, 7, 4096] {
                answer_in_chunks(&setup.db, content_type, body.clone(), size);
                for caller in &callers {
                    let reply = caller.call("query", json!({})).await;
                    let rest = if is_redacting {
                        "[redacted]"
                    } else {
                        "sk-abcd1234"
                    };
                    let case = format!("{:?}, {content_type}, by {size}: {reply}", caller.way);
                    assert!(
                        text_of(&reply).starts_with(&format!("<{}>", mask())),
                        "{case}"
                    );
                    assert_eq!(
                        text_of(&reply).replace('*', ""),
                        format!("<><><><> {rest} <>"),
                        "{case}"
                    );
                }
            }
        }
    }
}

#[tokio::test]
async fn a_secret_is_removed_from_streams_even_if_it_is_cut_across_events() {
    let setup = Setup::start(on_servers(LENDING)).await;
    let client = setup.client("alice");
    for cut in [4, SECRET.len() / 2, SECRET.len() - 4] {
        let (head, tail) = SECRET.split_at(cut);
        let progress = |text| {
            let params = json!({"progressToken": 1, "progress": 1, "message": text});
            json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": params})
        };
        let body = format!(
            "data: {}\n\ndata: {}\n\ndata: {}\n\n",
            progress(head),
            progress(tail),
            result_with("done")
        );
        answer_in_chunks(&setup.db, "text/event-stream", body, 16);
        let call = request(
            "tools/call",
            json!({"name": "query", "_meta": {"progressToken": 1}}),
        );
        let mut stream = Messages::answering(&client, call).await;
        let messages = [stream.message().await, stream.message().await];
        let joined = String::from_iter(
            messages
                .iter()
                .map(|one| one["params"]["message"].as_str().unwrap()),
        );
        assert!(joined.contains('*') && !joined.contains(SECRET), "{joined}");
        assert_eq!(text_of(&stream.message().await), "<done>");
    }

    let mut stream = client.listen(&[A]).await;
    setup.db.emit_with(A, json!({"note": SECRET}));
    assert_eq!(stream.expect(A).await["note"], mask());
}

#[tokio::test]
async fn patterns_are_redacted_on_every_way_and_the_answer_stays_json() {
    let setup = Setup::start(on_servers("redact: ['sk-[A-Za-z0-9]{20,}', '[0-9]{16}']")).await;
    let key = format!("sk-{}", "a1".repeat(12));
    for caller in setup.every_way("alice").await {
        let sent = json!({"text": format!("é {key} and 4111111111111111, sk-short")});
        let expected = json!({"text": "é [redacted] and [redacted], sk-short"});
        assert_eq!(
            echoed(&caller.call("query", sent).await),
            expected,
            "{:?}",
            caller.way
        );
    }
    let counted = json!({"content": [], "structuredContent": {"count": 4_111_111_111_111_111_u64}});
    let result = counted.clone();
    setup
        .db
        .intercept(move |_| Some(Reply::result(result.clone())));
    let answer = setup.client("alice").call_tool("query").await;
    assert_eq!(
        answer.result()["structuredContent"],
        counted["structuredContent"]
    );
}

#[tokio::test]
async fn a_reload_adds_and_removes_patterns() {
    let mut setup = Setup::start(Policy::default()).await;
    let callers = setup.every_way("alice").await;
    for (settings, expected) in [("redact: ['sk-[a-z]+']", "[redacted]"), ("", "sk-abc")] {
        setup.reload(on_servers(settings)).await;
        for caller in &callers {
            let reply = caller.call("query", json!({"text": "sk-abc"})).await;
            assert_eq!(echoed(&reply)["text"], expected, "{:?}", caller.way);
        }
    }
}
