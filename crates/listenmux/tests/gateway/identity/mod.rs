//! Who a caller is to the gateway, and who the gateway and the caller are to a server.

mod callers;
mod credentials;
mod issuers;
mod listen_as;
mod property;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use listenmux_testkit::{Client, Gateway, Reply, Request, Server, eventually};
use serde_json::{Value, json};

use crate::issuer::{Issuer, base64url};
use crate::support::*;

fn field(request: &Request, name: &str) -> Option<String> {
    let mut fields = url::form_urlencoded::parse(&request.body);
    Some(fields.find(|(key, _)| key == name)?.1.into_owned())
}

/// Grants `granted-1`, `granted-2` and so on. In an exchange the token is `for-`, the subject and its scope.
fn token_endpoint(seconds: u32) -> Server {
    let (provider, mut count) = (Server::start(), 0);
    provider.intercept(move |request| {
        count += 1;
        let token = match field(request, "subject_token") {
            Some(token) => {
                let claims = claims_in(&token);
                let text = |name: &str| claims[name].as_str().unwrap_or_default().to_owned();
                format!("for-{}{}", text("sub"), text("scope"))
            }
            None => format!("granted-{count}"),
        };
        let answer = json!({"access_token": token, "token_type": "Bearer", "expires_in": seconds});
        Some(Reply::new(200, answer.to_string()))
    });
    provider
}

fn claims_in(token: &str) -> Value {
    use base64::Engine;
    let payload =
        base64::engine::general_purpose::URL_SAFE_NO_PAD.decode(token.split('.').nth(1).unwrap());
    serde_json::from_slice(&payload.unwrap()).unwrap()
}

/// The `credential` key for one kind of grant.
fn credential(kind: &str, provider: &Server) -> String {
    format!(
        "credential: {{{kind}: {{token_url: '{}', client_id: gateway, client_secret: 's3cr:t', scopes: [read, write]}}}}",
        provider.url()
    )
}

/// A header of each request for a method, or "none".
fn seen(server: &Server, method: &str, header: &str) -> Vec<String> {
    let requests = server.requests_for(method);
    Vec::from_iter(
        requests
            .iter()
            .map(|request| request.header(header).unwrap_or("none").to_owned()),
    )
}

/// An ack for those of a listen's URIs that are allowed.
fn ack_only(listen: &Request, allowed: &[&str]) -> Reply {
    let (reply, feed) = Reply::stream();
    let mut keys = listen.keys();
    keys.retain(|key| allowed.contains(&key.as_str()));
    feed.acknowledge(listen, &json!({"resourceSubscriptions": keys}));
    reply
}
