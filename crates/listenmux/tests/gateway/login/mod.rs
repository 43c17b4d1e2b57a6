//! The gateway as an authorization server in front of a company's provider, and as each user's client at a hosted server.

mod app;
mod asking;
mod authorization;
mod claims;
mod commands;
mod consent;
mod lasting;
mod link_clients;
mod link_upkeep;
mod linking;
mod logging_in;
mod many_logins;
mod one_user;
mod real_world;
mod redeeming;
mod refreshing;
mod registration;
mod relinking;
mod secrets;
mod setup;
mod strain;
mod user;

use std::time::Duration;

use listenmux_testkit::oauth::*;
use listenmux_testkit::{Answer, Client, Gateway, Resumable, eventually};
use serde_json::{Value, json};

use self::app::*;
use self::setup::*;
use self::user::*;
use crate::support::*;

/// Nothing connects to it: a browser sends what is meant for it to the gateway's port.
const PUBLIC_URL: &str = "https://gateway.example";
/// The route of a server that wants no token.
const DOCS: &str = "/mcp/docs";
/// The route of the hosted server.
const TRACKER: &str = "/mcp/tracker";
/// The group of those two.
const TEAM: &str = "/mcp/team";
/// An issuer that no provider here has.
const OTHER_ISSUER: &str = "https://other.example";

fn public(path: &str) -> String {
    format!("{PUBLIC_URL}{path}")
}

#[track_caller]
fn string(value: &Value) -> String {
    let Some(text) = value.as_str() else {
        panic!("expected a string, not {value}")
    };
    text.to_owned()
}

/// The sorted words of a `scope`.
fn scopes_in(fields: &Value) -> Vec<String> {
    let mut scopes = Vec::from_iter(string(&fields["scope"]).split(' ').map(String::from));
    scopes.sort();
    scopes
}

#[track_caller]
fn assert_refused(answer: &Answer, error: &str) {
    let refusal = (answer.status, answer.json["error"].as_str());
    assert_eq!(refusal, (400, Some(error)), "{answer:?}");
}

/// Asserts that the browser stays on a page of the gateway's.
#[track_caller]
fn assert_stopped(page: &Page, status: u16) {
    assert_eq!((page.status, page.redirect()), (status, None), "{page:?}");
}

/// How often a step had an outcome. The server of a login is empty.
async fn counted(gateway: &Gateway, server: &str, step: &str, outcome: &str) -> f64 {
    let labels = format!(r#"outcome="{outcome}",server="{server}",step="{step}""#);
    let selector = format!("listenmux_oauth_total{{{labels}}}");
    gateway.metric(&selector).await
}

/// Sorted.
async fn tools(client: &Client) -> Vec<String> {
    tools_in(&client.call("tools/list", json!({})).await)
}

#[track_caller]
fn tools_in(answer: &Answer) -> Vec<String> {
    let tools = answer.result()["tools"].as_array().unwrap();
    let mut names = Vec::from_iter(tools.iter().map(|tool| string(&tool["name"])));
    names.sort();
    names
}

/// The text of a tool's result, which must not be an error.
#[track_caller]
fn text_in(answer: &Answer) -> String {
    assert_ne!(answer.result()["isError"], true, "{answer:?}");
    string(&answer.result()["content"][0]["text"])
}

/// The link in a tool's error, or in a JSON-RPC error.
#[track_caller]
fn link_in(answer: &Answer) -> String {
    let result = &answer.json["result"];
    let of_tool = result["content"][0]["text"].as_str();
    let text = of_tool.filter(|_| result["isError"] == true);
    let mut words = text.unwrap_or(answer.cause()).split_whitespace();
    let Some(link) = words.find(|word| word.contains("/oauth/link/")) else {
        panic!("expected a link: {answer:?}")
    };
    link.trim_end_matches(['.', ',']).to_owned()
}

/// Opens a link and continues. Returns the last page.
async fn try_link(browser: &Browser, link: &str) -> Page {
    browser.press(&browser.open(link).await, "Continue").await
}

async fn finish_link(browser: &Browser, link: &str) {
    let page = try_link(browser, link).await;
    assert_stopped(&page, 200);
    assert_mentions(&page.text, &["linked"]);
}
