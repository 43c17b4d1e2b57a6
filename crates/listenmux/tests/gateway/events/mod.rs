//! The Events extension: any client, in any mode, from any server.

mod bad_input;
mod changes;
mod continuity;
mod gaps;
mod real_world;
mod receivers;
mod replays;
mod rights;
mod routes;
mod secrets;
mod sharing;
mod streams;
mod webhook_state;
mod webhooks;

use std::time::Duration;

use futures_util::future::join_all;
use listenmux_testkit::events::*;
use listenmux_testkit::{Client, Gateway, Signal, eventually};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::*;

const ALLOW_RECEIVERS: &str = "webhooks: {allow: ['http://127.0.0.1:*/hooks/*']}";
const WEBHOOKS: &str = "listenmux_webhook_subscriptions";

/// The lines that every gateway here has. Nothing connects to `public_url`: see [`EventServer::route_webhooks_to`].
fn common_lines() -> String {
    let lines = [
        USERS,
        "secret: a-secret-of-some-length",
        "public_url: 'https://gateway.example'",
        "drain: {window: 100ms}",
    ];
    lines.join("\n")
}

/// A gateway in front of the event server `docs`, which may send webhooks to any [`Receiver`].
struct Setup {
    server: EventServer,
    gateway: Gateway,
    /// The config that the gateway started with.
    file: String,
    state: TempDir,
    reloads: usize,
}

impl Setup {
    async fn start(server_mode: Mode) -> Self {
        Self::with(EventServer::start(&[server_mode]), "", "").await
    }

    /// Takes further settings for the server, and further lines.
    async fn with(server: EventServer, settings: &str, top: &str) -> Self {
        let top = format!("{top}\n{}\n{ALLOW_RECEIVERS}", common_lines());
        let file = config(&server.http, settings, &top);
        Self::with_file(server, file).await
    }

    async fn with_file(server: EventServer, file: String) -> Self {
        let state = TempDir::new().unwrap();
        let gateway = launch_in(&state, &file).await;
        server.route_webhooks_to(gateway.address());
        Self {
            server,
            gateway,
            file,
            state,
            reloads: 0,
        }
    }

    /// Another process with the same config and the same state folder.
    async fn second_gateway(&self) -> Gateway {
        launch_in(&self.state, &self.file).await
    }

    fn alice(&self) -> Client {
        user(&self.gateway, "alice")
    }

    fn bob(&self) -> Client {
        user(&self.gateway, "bob")
    }

    /// Alice's subscription to every [`TICK`].
    async fn subscriber(&self, mode: Mode) -> Subscriber {
        Subscriber::open(mode, &self.alice(), TICK, json!({})).await
    }

    async fn kill_gateway(&mut self) {
        self.gateway.signal(Signal::KILL);
        self.gateway.exit().await;
    }

    async fn restart_gateway(&mut self) {
        self.gateway.restart().await;
        self.server.route_webhooks_to(self.gateway.address());
    }

    /// Gives the server these settings, and returns once they are in force, which a new route shows.
    async fn reload(&mut self, settings: &str) {
        self.reloads += 1;
        let (name, url) = (format!("reload-{}", self.reloads), self.server.http.url());
        let common = common_lines();
        let top = format!("  {name}: {{url: '{url}'}}\n{common}\n{ALLOW_RECEIVERS}");
        self.gateway
            .reload(&config(&self.server.http, settings, &top));
        let client = self.alice().at(&format!("/mcp/{name}"));
        eventually("the reload", async || {
            client.call_tool("search").await.status == 200
        })
        .await;
    }
}

async fn launch_in(state: &TempDir, file: &str) -> Gateway {
    let launch = launch().env("STATE_DIRECTORY", state.path());
    launch.config(file).start().await
}

fn user(gateway: &Gateway, name: &str) -> Client {
    let client = gateway.client().at("/mcp/docs");
    client.bearer(&format!("{name}-key"))
}

async fn in_every_mode(client: &Client, name: &str, arguments: Value) -> Vec<Subscriber> {
    join_all(Mode::ALL.map(|mode| Subscriber::open(mode, client, name, arguments.clone()))).await
}

async fn assert_refused_in_every_mode(client: &Client, name: &str, arguments: Value, code: i64) {
    for mode in Mode::ALL {
        let mut subscriber = Subscriber::new(mode, client, name, arguments.clone());
        let refusal = subscriber.refusal().await;
        assert_eq!(refusal, (200, code), "{mode:?} of {name} {arguments}");
    }
}

/// Reads to the last of these events, and asserts that each subscriber has heard just them, with no gap.
async fn assert_all_hear(subscribers: &mut [Subscriber], numbers: impl IntoIterator<Item = usize>) {
    let numbers = Vec::from_iter(numbers);
    for subscriber in subscribers {
        assert_hears(subscriber, numbers.iter().copied()).await;
    }
}

async fn assert_hears(subscriber: &mut Subscriber, numbers: impl IntoIterator<Item = usize>) {
    let numbers = Vec::from_iter(numbers);
    subscriber.hear(*numbers.last().unwrap()).await;
    let (mode, heard) = (subscriber.mode, &subscriber.heard);
    // Thousands of events would bury the one that differs.
    for (place, number) in numbers.iter().enumerate() {
        let expected = Heard::Event(*number);
        assert_eq!(heard.get(place), Some(&expected), "a {mode:?} subscriber");
    }
    assert_eq!(heard[numbers.len()..], [], "a {mode:?} subscriber");
}

/// Repeats an action until a wait ends. It is for when a test cannot know from what moment the action is noticed.
async fn repeating(mut action: impl FnMut(), wait: impl Future<Output = ()>) {
    let repeat = async {
        loop {
            action();
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::select! {
        () = wait => {}
        never = repeat => never,
    }
}

async fn event_types(client: &Client) -> Vec<Value> {
    let answer = client.call("events/list", json!({})).await;
    answer.result()["events"].as_array().unwrap().clone()
}

/// Sorted.
async fn event_names(client: &Client) -> Vec<String> {
    let types = event_types(client).await;
    sorted(types.iter().map(|kind| &kind["name"]))
}

fn sorted<'a>(texts: impl IntoIterator<Item = &'a Value>) -> Vec<String> {
    let texts = texts.into_iter().map(|text| text.as_str().unwrap().into());
    let mut texts: Vec<String> = texts.collect();
    texts.sort();
    texts
}

async fn events_capability(client: &Client) -> Value {
    let answer = client.call("server/discover", json!({})).await;
    answer.result()["capabilities"]["extensions"][EXTENSION].clone()
}
