//! One server with several endpoints.

use listenmux_testkit::{Client, Gateway, PATIENCE, Reply, Server, eventually};
use serde_json::json;

use crate::support::*;

fn config(settings: &str) -> String {
    format!("workers: 2\nservers:\n  docs: {{{settings}}}\n")
}

async fn serve(settings: &str) -> (Gateway, Client) {
    let gateway = launch().config(&config(settings)).start().await;
    let client = gateway.client();
    (gateway, client)
}

async fn start_three() -> ([Server; 3], Gateway, Client) {
    let replicas = [(); 3].map(|()| Server::start());
    let (gateway, client) = serve(&format!(
        "endpoints: {}",
        json!(replicas.each_ref().map(Server::url))
    ))
    .await;
    (replicas, gateway, client)
}

/// Makes requests that must succeed, and returns how many of them each replica got.
async fn shares(
    replicas: &[Server; 3],
    client: &Client,
    method: &str,
    name: &str,
    count: usize,
) -> [usize; 3] {
    let received = || {
        replicas
            .each_ref()
            .map(|replica| replica.requests_for(method).len())
    };
    let before = received();
    let field = if method == "tools/call" {
        "name"
    } else {
        "taskId"
    };
    for _ in 0..count {
        client.call(method, json!({field: name})).await.result();
    }
    std::array::from_fn(|at| received()[at] - before[at])
}

#[tokio::test]
async fn an_event_on_any_replica_reaches_every_client() {
    let (replicas, _gateway, client) = start_three().await;
    let mut streams = open_streams(&client, 10, &[A]).await;
    for (number, replica) in replicas.iter().enumerate() {
        replica.settled_on(&[A]).await;
        replica.emit_with(A, json!({"replica": number}));
        for stream in &mut streams {
            assert_eq!(stream.expect(A).await["replica"], number);
        }
    }
}

#[tokio::test]
async fn when_a_replica_dies_streams_stay_and_calls_go_to_the_others_until_it_returns() {
    let (mut replicas, _gateway, client) = start_three().await;
    assert_eq!(
        shares(&replicas, &client, "tools/call", "search", 12).await,
        [4, 4, 4]
    );
    let mut stream = client.listen(&[A, SENTINEL]).await;

    replicas[0].go_down().await;
    stream.hear_all().await;
    let [dead, second, third] = shares(&replicas, &client, "tools/call", "search", 12).await;
    assert!(
        dead == 0 && second > 0 && third > 0 && second + third == 12,
        "{dead} {second} {third}"
    );
    heard(&replicas[2], &mut stream).await;

    replicas[0].come_back();
    stream.hear_all().await;
    replicas[0].settled_on(&[A, SENTINEL]).await;
    heard(&replicas[0], &mut stream).await;
    eventually("a call to reach it", async || {
        shares(&replicas, &client, "tools/call", "search", 1).await[0] == 1
    })
    .await;
}

#[tokio::test]
async fn the_ack_names_what_every_replica_honours() {
    let (replicas, _gateway, client) = start_three().await;
    replicas[1].script(|script| script.unhonoured = vec![B.into()]);
    assert_eq!(client.listen(&[A, B]).await.keys, [A]);
}

#[tokio::test]
async fn a_call_that_reached_a_replica_is_not_sent_to_another() {
    let (replicas, _gateway, client) = start_three().await;
    replicas
        .iter()
        .for_each(|replica| replica.intercept(|_| Some(Reply::hang_up())));
    assert_eq!(client.call_tool("pay").await.error().0, 502);
    assert_eq!(
        replicas
            .iter()
            .map(|replica| replica.requests_for("tools/call").len())
            .sum::<usize>(),
        1
    );
}

#[tokio::test]
async fn a_task_stays_on_one_replica_and_moves_only_when_that_one_dies() {
    let (mut replicas, _gateway, client) = start_three().await;
    replicas.iter().for_each(|replica| {
        replica.intercept(|request| (!request.is_listen()).then(|| Reply::result(json!({}))))
    });
    let places = async |replicas: &[Server; 3], method| {
        let mut places = Vec::new();
        for task in 0..60 {
            let shares = shares(replicas, &client, method, &format!("task-{task}"), 2).await;
            places.push(
                shares
                    .iter()
                    .position(|share| *share == 2)
                    .expect("both requests on one replica"),
            );
        }
        places
    };
    let before = places(&replicas, "tasks/get").await;
    assert!(
        (0..3).all(|replica| before.contains(&replica)),
        "{before:?}"
    );

    replicas[0].go_down().await;
    // A listen finds the dead replica, so that no request meets a pooled connection that has just broken.
    let _stream = client.listen(&[A]).await;
    let after = places(&replicas, "tasks/cancel").await;
    assert!(
        before
            .iter()
            .zip(&after)
            .all(|(before, after)| *before == 0 || before == after),
        "{before:?} {after:?}"
    );
}

#[tokio::test]
async fn a_resolved_endpoint_is_called_and_heard_under_the_urls_host() {
    let server = Server::start();
    let host = format!("localhost:{}", server.address().port());
    let (_gateway, client) = serve(&format!("url: 'http://{host}/mcp', resolve: 1s")).await;
    client.call_tool("search").await.result();
    assert_eq!(
        server.arrival("tools/call", 1).await.header("host"),
        Some(host.as_str())
    );
    let mut stream = client.listen(&[A]).await;
    server.emit(A);
    stream.expect(A).await;
}

#[tokio::test]
async fn a_replica_that_does_not_acknowledge_gets_no_calls() {
    let (replicas, _gateway, client) = start_three().await;
    replicas[0].script(|script| script.delay = PATIENCE);
    let mut stream = client.listen(&[A]).await;
    assert_eq!(
        shares(&replicas, &client, "tools/call", "search", 6).await,
        [0, 3, 3]
    );
    replicas[1].emit(A);
    stream.expect(A).await;
}

#[tokio::test]
async fn a_replica_that_a_reload_adds_gets_calls_only_while_it_may_be_heard() {
    let replicas = [(); 3].map(|()| Server::start());
    let urls = replicas.each_ref().map(Server::url);
    let (gateway, client) = serve(&format!("endpoints: {}", json!(urls[1..]))).await;
    let mut stream = client.listen(&[A, SENTINEL]).await;

    replicas[0].hold("subscriptions/listen");
    gateway.reload(&config(&format!("endpoints: {}", json!(urls))));
    let of_new = format!(r#"server="docs" endpoint="{}""#, replicas[0].address());
    gateway
        .logged(&format!("an endpoint is down {of_new}"))
        .await;
    assert_eq!(
        shares(&replicas, &client, "tools/call", "search", 6).await,
        [0, 3, 3]
    );

    replicas[0].release();
    gateway
        .logged(&format!("an endpoint is up again {of_new}"))
        .await;
    stream.hear_all().await;
    assert_eq!(
        shares(&replicas, &client, "tools/call", "search", 6).await,
        [2, 2, 2]
    );
}
