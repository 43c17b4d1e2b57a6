//! One bad replica, or one bad member of a group, never leaves a client deaf to the others.

use std::time::Duration;

use listenmux_testkit::legacy::{LegacyServer, Session};
use listenmux_testkit::{Client, Gateway, LISTEN, Reply, Server, eventually};
use serde_json::json;

use crate::support::*;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Replicas,
    Members,
}

/// Two parts behind `/mcp/both`.
struct Pair {
    kind: Kind,
    good: Server,
    bad: Server,
    gateway: Gateway,
    client: Client,
}

impl Pair {
    async fn start(kind: Kind) -> Self {
        Self::with(kind, "", "").await
    }

    async fn with(kind: Kind, settings: &str, top: &str) -> Self {
        let (good, bad) = (Server::start(), Server::start());
        let gateway = launch()
            .config(&file(kind, &good, &bad, settings, top))
            .start()
            .await;
        let client = gateway.client().at("/mcp/both");
        Self {
            kind,
            good,
            bad,
            gateway,
            client,
        }
    }

    /// A part's URI as clients know it.
    fn uri(&self, part: &str, uri: &str) -> String {
        if self.kind == Kind::Members {
            format!("{part}+{uri}")
        } else {
            uri.to_owned()
        }
    }

    async fn await_attempts_on_bad(&self, count: usize) {
        self.bad
            .arrival(LISTEN, self.bad.requests_for(LISTEN).len() + count)
            .await;
    }
}

fn file(kind: Kind, good: &Server, bad: &Server, settings: &str, top: &str) -> String {
    let (good, bad) = (good.url(), bad.url());
    let servers = match kind {
        Kind::Replicas => format!("  both: {{endpoints: ['{good}', '{bad}'], {settings}}}"),
        Kind::Members => format!(
            "  good: {{url: '{good}', {settings}}}\n  bad: {{url: '{bad}', {settings}}}\n\
             groups: {{both: {{servers: [good, bad]}}}}"
        ),
    };
    format!("workers: 2\nservers:\n{servers}\n{top}\n")
}

/// Runs a test on replicas, and again on members.
macro_rules! for_both_kinds {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[tokio::test]
            async fn of_replicas() {
                super::$test(super::Kind::Replicas).await;
            }

            #[tokio::test]
            async fn of_members() {
                super::$test(super::Kind::Members).await;
            }
        }
    )*};
}

for_both_kinds!(
    a_part_that_refuses_everything_leaves_the_other_heard,
    a_part_at_its_cap_wakes_nobody_until_it_is_back,
    a_silent_part_is_a_gap_although_the_other_is_busy,
    a_slow_legacy_part_is_repaired_in_pieces,
    a_legacy_client_keeps_hearing_the_good_part,
    a_reload_does_not_forget_what_an_absent_part_is_owed,
);

const REFUSALS: [fn() -> Reply; 7] = [
    || Reply::new(404, "Not Found"),
    || Reply::new(502, "Bad Gateway"),
    || Reply::new(200, "<html>a login page</html>"),
    || Reply::error(400, -32602, "invalid params"),
    || Reply::error(401, 4010, "invalid token"),
    || Reply::error(403, 4030, "forbidden"),
    || Reply::error(429, 4290, "slow down"),
];

async fn a_part_that_refuses_everything_leaves_the_other_heard(kind: Kind) {
    let with_refusal = async |refusal: fn() -> Reply| {
        let pair = Pair::start(kind).await;
        let (sentinel, of_bad) = (pair.uri("good", SENTINEL), pair.uri("bad", A));
        let mut stream = pair.client.listen(&["tools", &sentinel, &of_bad]).await;
        pair.bad.intercept(move |_| Some(refusal()));
        pair.bad.crash_listens();
        pair.await_attempts_on_bad(2).await;
        heard(&pair.good, &mut stream).await;

        let of_good = pair.uri("good", B);
        let mut newcomer = pair.client.listen(&["tools", &of_good]).await;
        pair.good.emit(B);
        newcomer.until(&of_good).await;

        heard(&pair.good, &mut stream).await;
        pair.bad.intercept(|_| None);
        stream.until(&of_bad).await;
        pair.bad.emit_with(A, json!({"isBack": true}));
        while stream.event().await.params["isBack"] != true {}
    };
    futures_util::future::join_all(REFUSALS.map(with_refusal)).await;
}

#[tokio::test]
async fn a_replica_that_answers_404_gets_no_calls() {
    let pair = Pair::start(Kind::Replicas).await;
    pair.bad.intercept(|_| Some(Reply::new(404, "Not Found")));
    let _stream = pair.client.listen(&[A]).await;
    for _ in 0..4 {
        pair.client.call_tool("search").await.result();
    }
    assert_eq!(
        pair.gateway
            .metric(r#"listenmux_endpoints{state="down"}"#)
            .await,
        1.0
    );
}

#[tokio::test]
async fn a_replica_that_rejects_one_credential_stays_up_and_wakes_no_other_scope() {
    let pair = Pair::start(Kind::Replicas).await;
    let mut of_alice = pair.client.bearer("alice").listen(&[A, SENTINEL]).await;
    revoke(&pair.bad, "bob");
    let mut of_bob = pair.client.bearer("bob").listen(&[A, SENTINEL]).await;
    pair.await_attempts_on_bad(2).await;
    assert_eq!(
        pair.gateway
            .metric(r#"listenmux_endpoints{state="down"}"#)
            .await,
        0.0
    );
    assert_eq!(heard(&pair.bad, &mut of_alice).await, NOTHING);
    assert_eq!(heard(&pair.good, &mut of_bob).await, NOTHING);
}

fn fill_up(server: &Server) {
    server.intercept(|request| {
        request
            .is_listen()
            .then(|| Reply::error(200, -32603, "too many subscriptions"))
    });
}

async fn a_part_at_its_cap_wakes_nobody_until_it_is_back(kind: Kind) {
    // Renewals fall within the test, and each finds the part as full as the last did.
    let pair = Pair::with(kind, "max_listen_age: 2s", "").await;
    fill_up(&pair.bad);
    let mut stream = pair
        .client
        .listen(&["tools", &pair.uri("good", SENTINEL), &pair.uri("bad", A)])
        .await;
    pair.good.arrival(LISTEN, 3).await;
    pair.await_attempts_on_bad(2).await;
    assert_eq!(heard(&pair.good, &mut stream).await, NOTHING);

    pair.bad.intercept(|_| None);
    stream.until(&pair.uri("bad", A)).await;
}

async fn a_silent_part_is_a_gap_although_the_other_is_busy(kind: Kind) {
    const KEEP_ALIVE: &str = ": keep-alive\n\n";
    let pair = Pair::start(kind).await;
    let of_bad = pair.uri("bad", A);
    let mut stream = pair.client.listen(&[&pair.uri("good", B), &of_bad]).await;
    let keep_busy = async {
        let mut beats = tokio::time::interval(Duration::from_millis(500));
        beats.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        for beat in 0.. {
            beats.tick().await;
            pair.good.broadcast_raw(KEEP_ALIVE);
            pair.good.emit(B);
            if beat < 4 {
                pair.bad.broadcast_raw(KEEP_ALIVE);
            }
        }
    };
    let repair = async {
        stream.until(&of_bad).await;
        pair.bad.arrival(LISTEN, 2).await;
    };
    tokio::select! {
        () = keep_busy => {}
        () = repair => {}
    }
    assert_eq!(
        pair.gateway
            .metric(r#"listenmux_gaps_total{cause="silent"}"#)
            .await,
        1.0
    );
    assert_eq!(
        pair.good.requests_for(LISTEN).len(),
        1,
        "the busy part keeps its listen"
    );
}

const IMPATIENT: &str = "limits: {ack_timeout: 1s}";

/// 20 clients hold 25 URIs each, and then the server forgets its session, which takes 2.5 s to rebuild.
async fn assert_repaired_in_pieces(
    server: &Server,
    legacy: &LegacyServer,
    client: &Client,
    prefix: &str,
) {
    let own = uris(500);
    let outer: Vec<_> = own.iter().map(|uri| format!("{prefix}{uri}")).collect();
    let mut streams = Vec::new();
    for keys in outer.chunks(25) {
        // On a busy machine even a first listen may miss so short a timeout.
        eventually("an ack", async || {
            client
                .try_listen(keys)
                .await
                .map(|stream| streams.push(stream))
                .is_ok()
        })
        .await;
    }
    server.script(|script| {
        script.delay = Duration::from_millis(5);
        script.is_serial = true;
    });
    let mut sorted: Vec<&str> = own.iter().map(String::as_str).collect();
    sorted.sort_unstable();
    legacy.settled_on(&sorted).await;
    let subscribes_before = server.requests_for("resources/subscribe").len();

    drop(legacy.forget(404));
    for stream in &mut streams {
        stream.hear_all().await;
    }
    legacy.settled_on(&sorted).await;
    let subscribes = server.requests_for("resources/subscribe").len() - subscribes_before;
    assert!(
        subscribes < 2 * own.len(),
        "no attempt starts from nothing, but there were {subscribes}"
    );
}

#[tokio::test]
async fn a_slow_legacy_server_is_repaired_in_pieces() {
    let (server, _gateway, client) = start("share_session: true", IMPATIENT).await;
    assert_repaired_in_pieces(&server, &LegacyServer::take_over(&server), &client, "").await;
}

async fn a_slow_legacy_part_is_repaired_in_pieces(kind: Kind) {
    let pair = Pair::with(kind, "share_session: true", IMPATIENT).await;
    LegacyServer::take_over(&pair.good);
    let slow = LegacyServer::take_over(&pair.bad);
    assert_repaired_in_pieces(&pair.bad, &slow, &pair.client, &pair.uri("bad", "")).await;
}

async fn a_legacy_client_keeps_hearing_the_good_part(kind: Kind) {
    let pair = Pair::start(kind).await;
    let session = Session::open(&pair.client).await;
    let mut messages = session.attach().await;
    pair.bad.intercept(|_| Some(Reply::new(404, "Not Found")));
    pair.bad.crash_listens();
    pair.await_attempts_on_bad(2).await;
    let of_good = pair.uri("good", A);
    session.subscribe(&of_good).await;
    pair.good.emit(A);
    messages.until(&of_good).await;
}

async fn a_reload_does_not_forget_what_an_absent_part_is_owed(kind: Kind) {
    let pair = Pair::start(kind).await;
    fill_up(&pair.bad);
    let of_bad = pair.uri("bad", A);
    let mut stream = pair
        .client
        .listen(&[&pair.uri("good", SENTINEL), &of_bad])
        .await;
    pair.gateway.reload(&file(
        kind,
        &pair.good,
        &pair.bad,
        "headers: {x-key: rotated}",
        "",
    ));
    eventually(
        "a listen with the new header",
        async || matches!(&pair.good.listens()[..], [only] if only.header("x-key").is_some()),
    )
    .await;
    assert_eq!(heard(&pair.good, &mut stream).await, NOTHING);

    pair.bad.intercept(|_| None);
    stream.until(&of_bad).await;
}
