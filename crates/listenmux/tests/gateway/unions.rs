//! How a scope's union grows, folds, shrinks and splits.

use futures_util::{StreamExt, stream};
use listenmux_testkit::{Ending, LISTEN, Reply, eventually};
use serde_json::json;

use crate::support::*;

const BAD: &str = "file:///bad";

#[tokio::test]
async fn the_union_grows_folds_and_shrinks_unseen() {
    let (server, gateway, client) = start("", "").await;
    let mut staying = client.listen(&[A, SENTINEL]).await;
    let leaving = client.listen(&["tools", B]).await;
    server.settled_on(&["tools", A, B, SENTINEL]).await;
    server.emit(A);
    assert_eq!(heard(&server, &mut staying).await, [A]);

    drop(leaving);
    server.settled_on(&[A, SENTINEL]).await;
    assert_eq!(heard(&server, &mut staying).await, NOTHING);
    assert_eq!(gateway.metric(GAPS).await, 0.0);
}

#[tokio::test]
async fn five_thousand_new_uris_lose_no_event_and_are_named_few_times() {
    let (server, _gateway, client) = start("", "limits: {ack_timeout: 25s}").await;
    let (client, uris) = (client.http2(), uris(5_000));
    let join = async |uri: &String| {
        let mut stream = client.listen(&[uri]).await;
        server.emit(uri);
        stream.expect(uri).await;
        stream
    };
    let _streams: Vec<_> = stream::iter(&uris)
        .map(join)
        .buffer_unordered(32)
        .collect()
        .await;
    server.settled_on(&uris).await;

    let named: usize = server
        .requests_for(LISTEN)
        .iter()
        .map(|listen| listen.keys().len())
        .sum();
    assert!(named <= 20 * uris.len(), "{named} URIs were sent upstream");
    assert!(
        server.most_listens() <= 64,
        "{} listens at once",
        server.most_listens()
    );
}

#[tokio::test]
async fn a_union_that_outgrows_a_request_is_split() {
    let (server, _gateway, client) = start("", "").await;
    let uris: Vec<String> = uris(750)
        .iter()
        .map(|uri| format!("{uri:x<8000}"))
        .collect();
    let mut streams = Vec::new();
    for two_megabytes in uris.chunks(250) {
        streams.push((client.listen(two_megabytes).await, &two_megabytes[249]));
    }
    // Listening again has to name the whole union at once.
    server.crash_listens();
    for (stream, last) in &mut streams {
        stream.hear_all().await;
        server.emit_with(last, json!({"fresh": true}));
        while stream.event().await.params["fresh"] != true {}
    }
    assert!(
        server
            .requests_for(LISTEN)
            .iter()
            .all(|listen| listen.body.len() <= 4 << 20)
    );
}

#[tokio::test]
async fn only_the_newcomer_whose_uri_is_rejected_gets_the_error() {
    let (server, _gateway, client) = start("", "").await;
    server.script(|script| script.rejected = vec![BAD.into()]);
    let mut veteran = client.listen(&[A, SENTINEL]).await;
    let uris = uris(30);
    let (before, refusal, after) = tokio::join!(
        stream_per_uri(&client, &uris[..15]),
        client.try_listen(&[B, BAD]),
        stream_per_uri(&client, &uris[15..])
    );
    let refusal = refusal.err().unwrap();
    assert_eq!(refusal.error(), (400, -32602));
    assert_mentions(refusal.cause(), &[BAD]);

    assert_eq!(heard(&server, &mut veteran).await, NOTHING);
    for (uri, mut stream) in uris.iter().zip(before.into_iter().chain(after)) {
        server.emit(uri);
        stream.expect(uri).await;
    }
}

#[tokio::test]
async fn only_the_stream_whose_uri_is_rejected_later_ends() {
    let (server, _gateway, client) = start("", "").await;
    let uris = uris(30);
    let mut innocent = stream_per_uri(&client, &uris).await;
    let mut at_fault = client.listen(&[&uris[0], BAD]).await;
    server.script(|script| script.rejected = vec![BAD.into()]);
    server.crash_listens();
    let Ending::Error(error) = at_fault.ending().await else {
        panic!("expected the upstream's error")
    };
    assert_eq!(error["code"], -32602);
    for stream in &mut innocent {
        stream.hear_all().await;
    }
    server.settled_on(&uris).await;
}

#[tokio::test]
async fn a_server_that_rejects_every_filter_is_not_searched() {
    let (server, _gateway, client) = start("", "").await;
    server.intercept(|_| Some(Reply::error(400, -32602, "no listens here")));
    assert_eq!(
        client.try_listen(&uris(1_000)).await.err().unwrap().error(),
        (400, -32602)
    );
    assert!(
        server.requests().len() <= 3,
        "{} requests",
        server.requests().len()
    );
}

#[tokio::test]
async fn a_server_that_refuses_more_listens_keeps_serving_the_covered() {
    let (server, _gateway, client) = start("", "").await;
    let mut veteran = client.listen(&[A, SENTINEL]).await;
    server.intercept(|_| Some(Reply::error(200, -32603, "subscription limit reached")));
    assert_eq!(
        client.try_listen(&[B]).await.err().unwrap().error(),
        (200, -32603)
    );
    let mut covered = client.listen(&[SENTINEL]).await;
    for stream in [&mut veteran, &mut covered] {
        assert_eq!(heard(&server, stream).await, NOTHING);
    }

    server.intercept(|_| None);
    eventually("growth to work again", async || {
        client.try_listen(&[B]).await.is_ok()
    })
    .await;
}
