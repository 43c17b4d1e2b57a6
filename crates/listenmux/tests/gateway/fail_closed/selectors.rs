//! Whom a rule matches: subjects, scopes and claims.

use super::*;

/// `auth` with the API keys of these names, and two issuers with further members.
fn auth(keys: &[&str], issuers: [(&Issuer, &str); 2]) -> String {
    let keys = keys
        .iter()
        .map(|name| json!({"name": name, "key": format!("{name}-key")}));
    let entry = |(issuer, settings): (&Issuer, &str)| {
        format!(
            "{{issuer: '{}', audience: '{AUDIENCE}', {settings}}}",
            issuer.url()
        )
    };
    let [first, second] = issuers.map(entry);
    format!(
        "auth: {{api_keys: {}, jwt: [{first}, {second}]}}",
        Value::from_iter(keys)
    )
}

fn last_subject(server: &Server) -> String {
    let call = server.requests_for("tools/call").pop().unwrap();
    call.header("x-user").unwrap().to_owned()
}

#[tokio::test]
async fn a_deny_matches_a_claim_that_was_left_out_and_a_grant_does_not() {
    let issuer = Issuer::start();
    let rules = "access: [{tools: [search, edit, build]}, {claims: {groups: ops}, tools: [restart]},
        {deny: true, claims: {groups: temps}, tools: [edit]}, {deny: true, claims: {realm.roles: guest}, tools: [build]}]";
    let (_server, _gateway, client) = start(rules, &issuer.auth("")).await;
    for (claims, expected) in [
        (json!({"groups": ["ops"]}), [200, 200, 200]),
        (json!({"_claim_names": {"groups": "src1"}}), [403, 200, 403]),
        (
            json!({"_claim_names": {"groups": "src1"}, "groups": ["ops"]}),
            [403, 200, 200],
        ),
        (json!({"hasgroups": true}), [403, 200, 403]),
        (json!({"_claim_names": {"realm": "src1"}}), [200, 403, 403]),
        (json!({"_claim_names": {"group": "src1"}}), [200, 200, 403]),
    ] {
        let user = client.bearer(&issuer.token("ada", claims.clone()));
        for (tool, status) in ["edit", "build", "restart"].into_iter().zip(expected) {
            assert_eq!(user.call_tool(tool).await.status, status, "{tool} {claims}");
        }
    }
}

#[tokio::test]
async fn a_condition_does_not_take_a_claim_that_was_left_out_for_a_missing_one() {
    let issuer = Issuer::start();
    let rules = r#"access: [{tools: [search, edit, build]},
        {deny: true, tools: [edit], when: 'has(claims.groups) && "temps" in claims.groups'},
        {deny: true, tools: [build], when: 'claims.exists(name, name == "groups")'},
        {tools: [restart], when: '!("temps" in claims.?groups.orValue([]))'},
        {deny: true, tools: [search], when: 'has(claims.guest)'}]"#;
    let (server, _gateway, client) = start(rules, &issuer.auth("")).await;
    for (claims, expected) in [
        (json!({}), &["search", "edit", "build", "restart"][..]),
        (json!({"_claim_names": {"groups": "src1"}}), &["search"]),
        (json!({"hasgroups": true}), &["search"]),
    ] {
        let user = client.bearer(&issuer.token("ada", claims.clone()));
        let before = server.requests_for("tools/call").len();
        for tool in ["search", "edit", "build", "restart"] {
            user.call_tool(tool).await;
        }
        let calls = server.requests_for("tools/call").split_off(before);
        let run = Vec::from_iter(calls.iter().map(|call| call.json["params"]["name"].clone()));
        assert_eq!(run, expected, "{claims}");
    }
}

#[tokio::test]
async fn a_token_never_passes_for_an_api_key_or_for_another_issuers_user() {
    let (staff, guests) = (Issuer::start(), Issuer::start());
    let guest = format!("{}#ada", guests.url());
    let settings = format!(
        "identity_headers: {{x-user: sub}}, access: [{{tools: [search]}}, {{subjects: [ci, '{guest}'], tools: [deploy]}}]"
    );
    let top = auth(&["ci"], [(&staff, ""), (&guests, "")]);
    let (server, _gateway, client) = start(&settings, &top).await;
    let prefixed = |sub: &str| format!("{}#{sub}", staff.url());
    for (token, subject, status) in [
        ("ci-key".to_owned(), "ci".to_owned(), 200),
        (guests.token("ada", json!({})), guest.clone(), 200),
        (staff.token("ada", json!({})), "ada".to_owned(), 403),
        (staff.token("ci", json!({})), prefixed("ci"), 403),
        (staff.token(&guest, json!({})), prefixed(&guest), 403),
        (
            staff.token(&prefixed("ci"), json!({})),
            prefixed(&prefixed("ci")),
            403,
        ),
    ] {
        assert_eq!(
            client.bearer(&token).call_tool("deploy").await.status,
            status,
            "{subject}"
        );
        assert_eq!(status_with(&client, &token).await, 200);
        assert_eq!(last_subject(&server), subject);
    }
}

#[tokio::test]
async fn a_token_shares_no_session_and_no_limit_with_the_key_of_its_name() {
    let (staff, guests) = (Issuer::start(), Issuer::start());
    let top =
        auth(&["ci"], [(&staff, ""), (&guests, "")]) + "\nlimits: {max_streams_per_identity: 1}";
    let (_server, _gateway, client) = start("", &top).await;
    let (key, token) = (
        client.bearer("ci-key"),
        client.bearer(&staff.token("ci", json!({}))),
    );
    let session = Session::open(&key).await;
    assert_eq!(session.through(&token).ping().await, 404);

    let (server, _gateway, client) = start("", &top).await;
    let _held = client.bearer("ci-key").listen(&[A]).await;
    let mut stream = client
        .bearer(&staff.token("ci", json!({})))
        .listen(&[A])
        .await;
    server.emit(A);
    stream.expect(A).await;
}

#[tokio::test]
async fn a_key_of_a_users_name_frees_that_user_from_no_deny_but_that_of_the_name() {
    let (staff, guests) = (Issuer::start(), Issuer::start());
    let rules = format!(
        "access: [{{deny: true, subjects: ['temp-*', ci, '{}#bob']}}]",
        staff.url()
    );
    let top = auth(&["ci", "temp-1"], [(&staff, ""), (&guests, "")]);
    let (_server, _gateway, client) = start(&rules, &top).await;
    for (sub, status) in [("temp-1", 403), ("bob", 403), ("ci", 200)] {
        assert_eq!(
            status_with(&client, &staff.token(sub, json!({}))).await,
            status,
            "{sub}"
        );
    }
}

#[tokio::test]
async fn a_reload_that_adds_a_key_takes_its_name_from_remembered_tokens_and_their_streams() {
    let (issuer, provider) = (Issuer::start(), Provider::start());
    let top = |keys: &str| {
        let jwt = format!("{{issuer: '{}', audience: '{AUDIENCE}'}}", issuer.url());
        format!(
            "auth: {{api_keys: [{keys}], jwt: {jwt}, {}}}",
            provider.entry("")
        )
    };
    let settings = "identity_headers: {x-user: sub}";
    let (server, gateway, client) = start(settings, &top("")).await;
    provider.issue("opaque", json!({}));
    let tokens = [issuer.token("ada", json!({})), "opaque".to_owned()];
    let mut streams = Vec::new();
    for token in &tokens {
        streams.push(client.bearer(token).listen(&[A]).await);
    }
    let mut other = client
        .bearer(&issuer.token("bob", json!({})))
        .listen(&[SENTINEL])
        .await;

    reload(
        &gateway,
        &config(&server, settings, &top("{name: ada, key: ada-key}")),
    )
    .await;
    for (token, mut stream) in tokens.iter().zip(streams) {
        assert_eq!(stream.closing_reason().await, "revoked");
        assert_eq!(status_with(&client, token).await, 200);
        assert_eq!(last_subject(&server), format!("{}#ada", issuer.url()));
    }
    assert_eq!(provider.questions_about("opaque"), 1);
    assert_eq!(heard(&server, &mut other).await, NOTHING);
}

#[tokio::test]
async fn a_config_in_which_a_subject_has_two_meanings_is_refused() {
    let jwt = "jwt: [{issuer: 'https://a.example', audience: x}, {issuer: 'https://b.example', audience: x}]";
    let key = format!("auth: {{{jwt}, api_keys: [{{name: 'https://b.example#ada', key: k}}]}}");
    assert_mentions(&config_error(&key).await, &["auth.api_keys[0].name"]);
    let opaque = format!("auth: {{{jwt}, {}}}", Provider::start().entry(""));
    assert_mentions(&config_error(&opaque).await, &["auth.introspection.issuer"]);
    let hash = "auth: {jwt: {issuer: 'https://a.example#b', audience: x}}";
    assert_mentions(&config_error(hash).await, &["auth.jwt.issuer"]);
}

#[tokio::test]
async fn a_scope_grants_only_from_the_issuer_that_it_is_configured_for() {
    let (staff, guests) = (Issuer::start(), Issuer::start());
    let rules = "access: [{scopes: [admin], tools: [a], resources: ['*']}, {scopes: [visit], tools: [v]}, {scopes: [unlisted], tools: [u]}]";
    let top = |of_guests| auth(&[], [(&staff, "scopes: [admin]"), (&guests, of_guests)]);
    let (server, gateway, client) = start(rules, &top("scopes: [visit]")).await;
    let user = |issuer: &Issuer| {
        client.bearer(&issuer.token("ada", json!({"scope": "admin visit unlisted"})))
    };
    for (issuer, expected) in [(&staff, [200, 403, 200]), (&guests, [403, 200, 403])] {
        for (tool, status) in ["a", "v", "u"].into_iter().zip(expected) {
            let answer = user(issuer).call_tool(tool).await;
            assert_eq!(
                (answer.status, answer.header("www-authenticate")),
                (status, None),
                "{tool}"
            );
        }
    }

    reload(
        &gateway,
        &config(&server, rules, &top("scopes: [visit, admin]")),
    )
    .await;
    let mut losing = user(&guests).listen(&[SENTINEL]).await;
    let mut keeping = user(&staff).listen(&[SENTINEL]).await;
    gateway.reload(&config(&server, rules, &top("scopes: [visit, other]")));
    assert_eq!(losing.closing_reason().await, "revoked");
    assert_eq!(heard(&server, &mut keeping).await, NOTHING);
}
