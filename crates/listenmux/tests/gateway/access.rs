//! Access rules.

use std::collections::BTreeSet;

use futures_util::{StreamExt, stream};
use listenmux_testkit::{Answer, Client, Reply, filter, request};
use serde_json::{Value, json};

use crate::issuer::Issuer;
use crate::support::*;

const RULES: &str = "access: [
    {subjects: [alice], tools: ['*'], prompts: ['*'], resources: ['*']},
    {subjects: [bob], tools: ['search_*'], prompts: [review], resources: ['file:///public/*', 'file:///dir', 'test:*']}]";

fn names(answer: &Answer, list: &str) -> Vec<String> {
    answer.result()[list]
        .as_array()
        .unwrap()
        .iter()
        .map(|entry| entry["name"].as_str().unwrap().into())
        .collect()
}

#[tokio::test]
async fn a_thousand_users_hold_one_listen_and_each_hears_only_their_own() {
    let (issuer, uris) = (Issuer::start(), uris(1_000));
    let rules = uris
        .iter()
        .enumerate()
        .map(|(user, uri)| json!({"subjects": [format!("user-{user}")], "resources": [uri]}));
    let rules: Value = rules
        .chain([
            json!({"resources": [SENTINEL]}),
            json!({"scopes": ["tools"], "tools": ["*"]}),
        ])
        .collect();
    let top = format!("{}\nlimits: {{ack_timeout: 1m}}", issuer.auth(""));
    let (server, _gateway, client) = start(&format!("access: {rules}"), &top).await;
    let join = async |user: usize| {
        let has_tools = user.is_multiple_of(2);
        let token = issuer.token(
            &format!("user-{user}"),
            json!({"scope": if has_tools { "other tools" } else { "other" }}),
        );
        let stream = client
            .bearer(&token)
            .listen(&["tools", &uris[user], &uris[(user + 1) % 1_000], SENTINEL])
            .await;
        let own = [uris[user].as_str(), "tools"][..1 + usize::from(has_tools)].to_vec();
        assert_eq!(stream.ack, filter(&[&own[..], &[SENTINEL]].concat()));
        (own, stream)
    };
    let streams: Vec<_> = stream::iter(0..1_000)
        .map(join)
        .buffered(32)
        .collect()
        .await;
    let union = [&uris[..], &["tools".into(), SENTINEL.into()]].concat();
    server.settled_on(&union).await;

    union.iter().for_each(|key| server.emit(key));
    for (own, mut stream) in streams {
        // A crowd's hand-overs may tell a newcomer to look again.
        let heard = BTreeSet::from_iter(stream.until(SENTINEL).await);
        assert_eq!(Vec::from_iter(heard), own);
    }
}

#[tokio::test]
async fn a_forbidden_request_gets_403_is_audited_and_never_reaches_the_server() {
    let (server, gateway, client) = start(RULES, &format!("{USERS}\nlog: {{format: json}}")).await;
    let completion =
        |reference: Value| json!({"ref": reference, "argument": {"name": "a", "value": ""}});
    let cases = [
        ("tools/call", json!({"name": "delete"})),
        ("tools/call", json!({"name": "Search_docs"})),
        ("prompts/get", json!({"name": "review2"})),
        ("resources/read", json!({"uri": A})),
        (
            "completion/complete",
            completion(json!({"type": "ref/prompt", "name": "other"})),
        ),
        (
            "completion/complete",
            completion(json!({"type": "ref/resource", "uri": "file:///private/{name}"})),
        ),
        ("invented/method", json!({})),
    ];
    for (method, params) in &cases {
        assert_eq!(
            client
                .bearer("bob-key")
                .call(method, params.clone())
                .await
                .error()
                .0,
            403,
            "{params}"
        );
    }
    assert_eq!(server.connections(), 0);
    assert_eq!(
        gateway
            .metric(r#"listenmux_denials_total{reason="forbidden"}"#)
            .await,
        cases.len() as f64
    );
    gateway.logged("invented/method").await;
    assert_mentions(
        gateway
            .log()
            .lines()
            .find(|line| line.contains("delete"))
            .unwrap(),
        &["audit", "bob", "docs", "tools/call"],
    );

    client
        .bearer("bob-key")
        .call(
            "completion/complete",
            completion(json!({"type": "ref/prompt", "name": "review"})),
        )
        .await;
    assert_eq!(server.requests_for("completion/complete").len(), 1);
}

#[tokio::test]
async fn a_stored_result_is_narrowed_or_refused_for_each_user() {
    let (server, _gateway, client) =
        start(&format!("cache: {{mode: store}}, {RULES}"), USERS).await;
    server.script(|script| {
        (script.ttl_ms, script.tools) = (600_000, vec!["delete".into(), "search_docs".into()])
    });
    let (alice, bob) = (client.bearer("alice-key"), client.bearer("bob-key"));
    let _stream = alice.listen(&["tools", A]).await;
    for _ in 0..2 {
        read(&alice, A).await.result();
    }
    assert_eq!(read(&bob, A).await.error().0, 403);
    assert_eq!(server.requests_for("resources/read").len(), 1);

    let everything = ["delete", "search_docs"];
    for (user, visible) in [
        (&bob, &everything[1..]),
        (&alice, &everything),
        (&bob, &everything[1..]),
    ] {
        assert_eq!(
            names(&user.call("tools/list", json!({})).await, "tools"),
            visible
        );
    }
}

#[tokio::test]
async fn templates_are_narrowed_and_private_even_in_an_event_stream() {
    let (server, _gateway, client) = start(RULES, USERS).await;
    server.intercept(|request| {
        let templates =
            ["public", "private"].map(|name| json!({"name": name, "uriTemplate": format!("file:///{name}/{{x}}")}));
        let result =
            json!({"resultType": "complete", "resourceTemplates": templates, "ttlMs": 1, "cacheScope": "public"});
        let (reply, feed) = Reply::stream();
        feed.send(&json!({"jsonrpc": "2.0", "id": request.json["id"], "result": result}));
        Some(reply)
    });
    let answer = client
        .bearer("bob-key")
        .call("resources/templates/list", json!({}))
        .await;
    assert_eq!(names(&answer, "resourceTemplates"), ["public"]);
    assert_eq!(answer.result()["cacheScope"], "private");
}

#[tokio::test]
async fn a_request_is_judged_by_its_body_which_must_have_one_reading() {
    let (server, _gateway, client) = start(RULES, USERS).await;
    let bob = client
        .bearer("bob-key")
        .with("mcp-name", "search_docs")
        .with("mcp-method", "tools/call");
    assert_eq!(bob.call_tool("delete").await.error(), (400, -32020));

    let legacy = |params: &str| {
        format!(r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{params}}}"#)
    };
    for (body, status) in [
        (legacy(r#"{"name":"delete"}"#), 403),
        (
            legacy(r#"{"name":"delete"}"#).replace(r#""id":1,"#, ""),
            403,
        ),
        (legacy(r#"["delete"]"#), 403),
        (legacy(r#"{"name":"search_docs","name":"delete"}"#), 400),
        (
            legacy(r#"{"name":"search_docs","n\u0061me":"delete"}"#),
            400,
        ),
        (legacy(r#"{"name":"search_docs","Name":"delete"}"#), 400),
        (
            legacy(r#"{"name":"search_docs"},"params":{"name":"delete"}"#),
            400,
        ),
        (format!("[{}]", legacy(r#"{"name":"delete"}"#)), 400),
    ] {
        assert_eq!(bob.post(body.clone()).await.error().0, status, "{body}");
    }
    assert_eq!(server.connections(), 0);
    bob.post(request("tools/call", json!({"name": "search_docs"})).to_string())
        .await
        .result();
}

#[tokio::test]
async fn dot_segments_do_not_match_an_allowed_prefix() {
    let (server, _gateway, client) = start(RULES, USERS).await;
    let bob = client.bearer("bob-key");
    for path in [
        "../a",
        "%2e%2e/a",
        "%2E./a",
        "x/../../a",
        "..%2fa",
        "%252e%252e/a",
        "..\\a",
        "..",
        "..?x",
        "./a",
    ] {
        let uri = format!("file:///public/{path}");
        assert_eq!(read(&bob, &uri).await.error().0, 403, "{uri}");
        assert_eq!(bob.listen(&[&uri]).await.ack, json!({}), "{uri}");
    }
    assert_eq!(server.connections(), 0);
    read(&bob, "file:///public/deep/a..b/.hidden")
        .await
        .result();
}

#[tokio::test]
async fn a_user_who_may_hear_a_folder_never_learns_of_a_forbidden_child() {
    let (server, _gateway, client) = start(RULES, USERS).await;
    let keys = ["file:///dir", SENTINEL];
    let (mut alice, mut bob) = (
        client.bearer("alice-key").listen(&keys).await,
        client.bearer("bob-key").listen(&keys).await,
    );
    server.emit_with("file:///dir/secret", json!({"title": "secret"}));
    alice.expect("file:///dir/secret").await;
    assert!(
        !bob.expect("file:///dir")
            .await
            .to_string()
            .contains("secret")
    );
}

#[tokio::test]
async fn a_reload_ends_only_streams_that_lose_part_of_their_ack() {
    let (server, gateway, client) = start(RULES, USERS).await;
    let mut alices = client
        .bearer("alice-key")
        .listen(&["file:///dir", SENTINEL])
        .await;
    let bob = client.bearer("bob-key");
    let (mut losing, mut keeping) = (
        bob.listen(&["file:///dir", SENTINEL]).await,
        bob.listen(&[SENTINEL]).await,
    );
    gateway.reload(&config(
        &server,
        &RULES.replace("'file:///dir', ", ""),
        USERS,
    ));
    assert_eq!(losing.closing_reason().await, "revoked");
    for stream in [&mut alices, &mut keeping] {
        assert_eq!(heard(&server, stream).await, NOTHING);
    }
}

#[tokio::test]
async fn a_reload_notifies_only_those_whose_view_of_a_list_it_changed() {
    let (server, gateway, client) = start(RULES, USERS).await;
    server.script(|script| script.tools = vec!["delete".into(), "search_docs".into()]);
    let mut alice = client
        .bearer("alice-key")
        .listen(&["tools", SENTINEL])
        .await;
    let mut bob = client.bearer("bob-key").listen(&["tools", SENTINEL]).await;
    gateway.reload(&config(
        &server,
        &RULES.replace("'search_*'", "'search_*', delete"),
        USERS,
    ));
    bob.expect("tools").await;
    assert_eq!(heard(&server, &mut alice).await, NOTHING);
}

#[tokio::test]
async fn rules_select_by_claim_and_a_403_names_the_scope_that_would_help() {
    let issuer = Issuer::start();
    let rules = "access: [{claims: {realm.roles: ops}, subjects: ['staff-*'], tools: [restart]}, {scopes: [write], tools: [edit]}]";
    let (_server, _gateway, client) = start(rules, &issuer.auth("")).await;
    let user = |subject, roles: Value| {
        client.bearer(&issuer.token(subject, json!({"realm": {"roles": roles}})))
    };
    for (subject, roles, status) in [
        ("staff-1", json!(["dev", "ops"]), 200),
        ("staff-2", json!("ops"), 200),
        ("staff-3", json!(["devops"]), 403),
        ("guest", json!(["ops"]), 403),
    ] {
        assert_eq!(
            user(subject, roles).call_tool("restart").await.status,
            status,
            "{subject}"
        );
    }
    let refusal = user("guest", json!([])).call_tool("edit").await;
    assert_mentions(
        refusal.header("www-authenticate").unwrap(),
        &["insufficient_scope", "write"],
    );
}

#[tokio::test]
async fn a_legacy_session_works_only_for_its_subject() {
    let (server, _gateway, client) = start("legacy_clients: relay", USERS).await;
    server.intercept(|_| {
        Some(Reply::result(json!({"protocolVersion": "2025-11-25"})).header("mcp-session-id", "s1"))
    });
    let message =
        |method| json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": {}}).to_string();
    let opened = client.bearer("alice-key").post(message("initialize")).await;
    let session = opened.header("mcp-session-id").unwrap();
    for guess in [session, "s1"] {
        let status = client
            .bearer("bob-key")
            .with("mcp-session-id", guess)
            .post(message("tools/list"))
            .await
            .status;
        assert!(matches!(status, 403 | 404), "{status}");
    }
    client
        .bearer("alice-key")
        .with("mcp-session-id", session)
        .post(message("tools/list"))
        .await
        .result();
    let relayed = server.requests_for("tools/list");
    assert_eq!(
        relayed
            .iter()
            .map(|list| list.header("mcp-session-id"))
            .collect::<Vec<_>>(),
        [Some("s1")]
    );
}

/// The rule for globs, written the slow and obvious way.
fn matches(glob: &str, name: &str) -> bool {
    match glob.split_once('*') {
        None => glob == name,
        Some((prefix, rest)) => name
            .strip_prefix(prefix)
            .is_some_and(|name| (0..=name.len()).any(|skip| matches(rest, &name[skip..]))),
    }
}

/// The names that a user may use by a method, which must be those that the list shows.
async fn usable(
    user: &Client,
    list: &str,
    (method, field): (&str, &str),
    all: &[String],
) -> Vec<String> {
    let mut usable = Vec::new();
    for name in all {
        match user.call(method, json!({field: name})).await.status {
            200 => usable.push(name.clone()),
            status => assert_eq!(status, 403),
        }
    }
    assert_eq!(
        names(&user.call(&format!("{list}/list"), json!({})).await, list),
        usable
    );
    usable
}

#[tokio::test]
async fn under_random_rules_what_is_listed_called_and_notified_agrees() {
    let seed = fastrand::u64(..);
    println!("seed {seed}");
    let mut rng = fastrand::Rng::with_seed(seed);
    let all = [
        "x:a", "x:b", "x:ab", "x:ba", "x:aab", "x:a/b", "x:b/a", "x:a?", "x:b/b/a",
    ]
    .map(String::from);
    let mut globs = |prefix: &str, alphabet: &[char]| -> Vec<String> {
        let glob = |rng: &mut fastrand::Rng| {
            (0..rng.usize(1..4))
                .map(|_| rng.choice(alphabet).unwrap())
                .collect::<String>()
        };
        (0..rng.usize(1..3))
            .map(|_| prefix.to_owned() + &glob(&mut rng))
            .collect()
    };
    let kinds = [
        ("tools", ("tools/call", "name")),
        ("prompts", ("prompts/get", "name")),
        ("resources", ("resources/read", "uri")),
    ];
    for _ in 0..5 {
        let mut rules = vec![json!({"resources": [SENTINEL]})];
        for _ in 0..6 {
            let mut rule = json!({"subjects": globs("", &['1', '2', '*'])});
            kinds.iter().for_each(|(list, _)| {
                rule[list] = json!(globs("x:", &['a', 'b', '/', '?', '*', '*']))
            });
            rules.push(rule);
        }
        let subjects = ["1", "2", "12", "21"];
        let keys =
            subjects.map(|subject| json!({"name": subject, "key": format!("key-of-{subject}")}));
        let (server, _gateway, client) = start(
            &format!("access: {}", json!(rules)),
            &format!("auth: {}", json!({"api_keys": keys})),
        )
        .await;
        server.script(|script| {
            (script.tools, script.prompts, script.resources) =
                (all.to_vec(), all.to_vec(), all.to_vec())
        });

        for subject in subjects {
            let user = client.http2().bearer(&format!("key-of-{subject}"));
            let has = |globs: &Value, name: &str| {
                globs
                    .as_array()
                    .unwrap()
                    .iter()
                    .any(|glob| matches(glob.as_str().unwrap(), name))
            };
            let asked = [
                &all[..],
                &["tools", "prompts", "resources", SENTINEL].map(String::from),
            ]
            .concat();
            let mut stream = user.listen(&asked).await;
            for (list, method) in kinds {
                let is_granted = |name: &&String| {
                    rules[1..]
                        .iter()
                        .any(|rule| has(&rule["subjects"], subject) && has(&rule[list], name))
                };
                let granted: Vec<String> = all.iter().filter(is_granted).cloned().collect();
                assert_eq!(
                    usable(&user, list, method, &all).await,
                    granted,
                    "{list} of {subject} under {rules:?}"
                );
                assert!(granted.is_empty() || stream.keys.contains(&list.into()));
                for uri in all.iter().filter(|_| list == "resources") {
                    server.emit(uri);
                    let heard = heard(&server, &mut stream).await;
                    assert_eq!(
                        [stream.keys.contains(uri), heard.contains(uri)],
                        [granted.contains(uri); 2],
                        "{uri}"
                    );
                    assert!(
                        heard.iter().all(|key| granted.contains(key)),
                        "{subject} heard {heard:?}"
                    );
                }
            }
        }
    }
}
