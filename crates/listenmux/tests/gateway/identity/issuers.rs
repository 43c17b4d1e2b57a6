//! Several issuers, opaque tokens, and a resource for each route.

use futures_util::future::join_all;

use super::*;
use crate::issuer::now;

const PUBLIC: &str = "public_url: https://mcp.example";

async fn status(client: &Client, route: &str, token: &str) -> u16 {
    client
        .at(route)
        .bearer(token)
        .call("tools/list", json!({}))
        .await
        .status
}

#[tokio::test]
async fn a_token_for_one_route_is_refused_on_another_and_host_makes_no_audience() {
    let issuer = Issuer::start();
    let top = format!(
        "{}\ngroups: {{docs-team: {{servers: [docs]}}}}\ndefault: docs",
        issuer.auth("")
    );
    let (server, gateway, client) = start("", &format!("{top}\n{PUBLIC}")).await;
    let token = |audience: &str| issuer.token("ada", json!({"aud": ["other", audience]}));
    let routes = ["/mcp", "/mcp/docs", "/mcp/docs-team"];
    for meant in routes {
        let token = token(&format!("https://mcp.example{meant}"));
        for route in routes {
            assert_eq!(
                status(&client, route, &token).await,
                if route == meant { 200 } else { 401 }
            );
        }
    }
    let docs = client.at("/mcp/docs");
    let mut stream = docs
        .bearer(&token("https://mcp.example/mcp/docs"))
        .listen(&[A])
        .await;
    gateway.reload(&config(&server, "", &top));
    assert_eq!(stream.closing_reason().await, "revoked");
    let by_host = token(&format!("http://{}/mcp/docs", gateway.address()));
    assert_eq!(status(&client, "/mcp/docs", &by_host).await, 401);
}

#[tokio::test]
async fn two_issuers_cannot_speak_for_each_other() {
    let (staff, guests) = (Issuer::start(), Issuer::start());
    let auth = format!(
        "auth: {{jwt: [{{issuer: '{}', audience: a}}, {{issuer: '{}', audience: [b, c]}}]}}",
        staff.url(),
        guests.url()
    );
    let (server, _gateway, client) = start("identity_headers: {x-user: sub}", &auth).await;
    for (issuer, claims, expected) in [
        (&staff, json!({"aud": "a"}), 200),
        (&guests, json!({"aud": "c"}), 200),
        (&guests, json!({"aud": "a"}), 401),
        (&guests, json!({"aud": "a", "iss": staff.url()}), 401),
    ] {
        assert_eq!(
            status(&client, "/mcp", &issuer.token("ada", claims)).await,
            expected
        );
    }
    assert_eq!(
        seen(&server, "tools/list", "x-user"),
        ["ada".to_owned(), format!("{}#ada", guests.url())]
    );
    let metadata = client
        .at("/.well-known/oauth-protected-resource/mcp")
        .get()
        .await;
    assert_eq!(
        metadata.json["authorization_servers"],
        json!([staff.url(), guests.url()])
    );
}

/// Each token is the provider's answer about it, in base64url.
async fn introspecting() -> (Server, Server, Gateway, Client) {
    let provider = Server::start();
    provider.intercept(|request| {
        Some(Reply::new(
            200,
            claims_in(&field(request, "token").unwrap()).to_string(),
        ))
    });
    let auth = format!(
        "auth: {{introspection: {{url: '{}', client_id: gateway, client_secret: s}}}}\n{PUBLIC}",
        provider.url()
    );
    let (server, gateway, client) = start("access: [{scopes: [use], tools: ['*']}]", &auth).await;
    (provider, server, gateway, client)
}

fn opaque(overrides: Value) -> String {
    let mut answer =
        json!({"active": true, "sub": "ada", "scope": "use", "aud": "https://mcp.example/mcp"});
    answer
        .as_object_mut()
        .unwrap()
        .extend(overrides.as_object().unwrap().clone());
    format!("opaque.{}", base64url(answer.to_string()))
}

#[tokio::test]
async fn only_an_active_access_token_for_the_route_gets_in() {
    let (_provider, _server, _gateway, client) = introspecting().await;
    for (overrides, expected) in [
        (json!({}), 200),
        (
            json!({"sub": null, "client_id": "robot", "token_type": "Bearer"}),
            200,
        ),
        (json!({"scope": "other"}), 403),
        (json!({"active": false}), 401),
        (json!({"exp": now() - 1}), 401),
        (json!({"aud": null}), 401),
        (json!({"aud": "https://mcp.example/mcp/docs"}), 401),
        (json!({"sub": null}), 401),
        (json!({"token_type": "refresh_token"}), 401),
        (json!({"cnf": {"jkt": "x"}}), 401),
        (json!({"active": "true"}), 503),
    ] {
        let answer = client
            .bearer(&opaque(overrides.clone()))
            .call_tool("echo")
            .await;
        assert_eq!(answer.status, expected, "{overrides}");
    }
}

#[tokio::test]
async fn a_known_token_outlives_a_flood_and_an_outage() {
    let (mut provider, _server, _gateway, client) = introspecting().await;
    let known = opaque(json!({}));
    assert_eq!(
        join_all((0..50).map(|_| status(&client, "/mcp", &known))).await,
        [200; 50]
    );
    assert_eq!(provider.requests().len(), 1);

    let flood =
        Vec::from_iter((0..200).map(|number| opaque(json!({"active": false, "n": number}))));
    let crowded = client.http2();
    let statuses = join_all(flood.iter().map(|token| status(&crowded, "/mcp", token))).await;
    let count = |wanted| statuses.iter().filter(|status| **status == wanted).count();
    assert_eq!(
        (count(401), count(503)),
        (provider.requests().len() - 1, 200 - count(401))
    );
    assert!(count(503) > 0);

    provider.go_down().await;
    assert_eq!(status(&client, "/mcp", &known).await, 200);
    assert_eq!(
        status(&client, "/mcp", &opaque(json!({"sub": "bob"}))).await,
        503
    );
}
