//! One identity's streams leave descriptors for those of another.

use listenmux_testkit::events::{EXHAUSTED, EventServer, EventStream, Mode, TICK};
use listenmux_testkit::legacy::Session;
use listenmux_testkit::{Answer, Client, Ending, Gateway, Launch, Server, Stream};
use serde_json::json;

use crate::support::*;

const LIMIT: usize = 256;

async fn launch_with(file: &str) -> (Gateway, [Client; 2]) {
    let launch = Launch::with_descriptor_limit(BINARY, LIMIT);
    let gateway = launch.config(file).start().await;
    let users = ["alice-key", "bob-key"].map(|key| gateway.client().bearer(key));
    (gateway, users)
}

/// Opens until `open` is refused, and asserts that this took at least `least`.
async fn exhaust<T>(least: usize, mut open: impl AsyncFnMut(usize) -> Option<T>) -> Vec<T> {
    let mut held = Vec::new();
    while let Some(stream) = open(held.len()).await {
        held.push(stream);
        assert!(held.len() < LIMIT, "nothing was refused");
    }
    assert!(held.len() >= least, "only {} were admitted", held.len());
    held
}

/// `None` if it is shed.
async fn working_listen(server: &Server, client: &Client, uri: &str) -> Option<Stream> {
    let mut stream = client.listen(&[uri]).await;
    server.emit(uri);
    match stream.next().await {
        Ok(_) => Some(stream),
        Err(Ending::Result(meta)) if meta["listenmux/reason"] == "overloaded" => None,
        Err(other) => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn listens_leave_descriptors_for_another_identity_and_give_theirs_back() {
    let server = Server::start();
    let (_gateway, [alice, bob]) = launch_with(&config(&server, "", USERS)).await;
    let held = exhaust(150, async |_| working_listen(&server, &alice, A).await).await;
    let _of_bob = exhaust(5, async |_| working_listen(&server, &bob, A).await).await;
    working_listen(&server, &alice.http2(), A).await.unwrap();

    drop(held);
    eventually_admitted(&server, &alice).await;
}

#[tokio::test]
async fn legacy_streams_leave_descriptors_for_another_identity() {
    let server = Server::start();
    let (_gateway, [alice, bob]) = launch_with(&config(&server, "", USERS)).await;
    let attach = async |client: &Client| {
        let session = Session::open(&client.http2()).await;
        session.subscribe(A).await;
        let mut stream = session.through(client).attach().await;
        // One that is admitted begins with a notification of its subscription.
        stream.next().await.map(|_| stream)
    };
    let _of_alice = exhaust(150, async |_| attach(&alice).await).await;
    exhaust(5, async |_| attach(&bob).await).await;
}

#[tokio::test]
async fn streams_of_events_leave_descriptors_for_another_identity() {
    let server = EventServer::start(&[Mode::Push]);
    let (_gateway, [alice, bob]) = launch_with(&config(&server.http, "", USERS)).await;
    let open = async |client: &Client| {
        let opened = EventStream::open(client, json!({"name": TICK})).await;
        let refused = |refusal: &_| assert_eq!(Answer::error(refusal), (200, EXHAUSTED));
        opened.inspect_err(refused).ok()
    };
    let _of_alice = exhaust(150, async |_| open(&alice).await).await;
    exhaust(5, async |_| open(&bob).await).await;
}

#[tokio::test]
async fn upstream_subscriptions_leave_descriptors_for_another_identity() {
    let server = EventServer::start(&[Mode::Push]);
    let top = format!("{USERS}\nlimits: {{max_subscriptions_per_identity: 1000}}");
    let (_gateway, users) = launch_with(&config(&server.http, "", &top)).await;
    let [alice, bob] = users.map(|user| user.http2());
    let open = async |client: &Client, topic: String| {
        let params = json!({"name": TICK, "arguments": {"topic": topic}});
        EventStream::open(client, params).await.ok()
    };
    let _of_alice = exhaust(150, async |topic| open(&alice, format!("a{topic}")).await).await;
    exhaust(5, async |topic| open(&bob, format!("b{topic}")).await).await;
}

#[tokio::test]
async fn the_scopes_of_made_up_credentials_leave_descriptors_for_another_address() {
    let server = Server::start();
    let file = config(&server, "", "trusted_proxies: [127.0.0.1]");
    let (gateway, _) = launch_with(&file).await;
    let proxy = gateway.client().http2();
    let listen = async |address: &str, number: usize| {
        let client = proxy.with("x-forwarded-for", address);
        let client = client.bearer(&format!("{address}-{number}"));
        working_listen(&server, &client, A).await
    };
    let _of_first = exhaust(150, async |number| listen("192.0.2.1", number).await).await;
    exhaust(3, async |number| listen("192.0.2.2", number).await).await;
}
