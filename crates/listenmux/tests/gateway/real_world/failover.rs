//! The shared state gets a new primary, under Sentinel and in a cluster.

use std::cell::Cell;
use std::net::TcpListener;
use std::time::{Duration, Instant};

use listenmux_testkit::eventually;
use listenmux_testkit::legacy::Session;

use super::shared_state::{UP, hears};
use super::valkey::Valkey;
use super::*;

/// Valkey takes port 0 for none.
fn free_ports<const N: usize>() -> [String; N] {
    let listeners = [(); N].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    listeners.map(|listener| listener.local_addr().unwrap().port().to_string())
}

async fn says(node: &Valkey, command: &[&str], words: &str) {
    // A sentinel closes every connection to the node that it promotes, the test's own too.
    let has_words = |answer: String| answer.contains(words);
    eventually(words, async || {
        node.try_to_ask(command).is_ok_and(has_words)
    })
    .await;
}

/// Kills `primary` while two gateways serve one session.
async fn fail_over(shared_state: &str, primary: Valkey, heir: &Valkey) {
    let server = Server::start();
    let top = format!("{USERS}\nshared_state: {shared_state}");
    let file = config(&server, "max_rate: 100000", &top);
    let (a, b) = (launch().config(&file), launch().config(&file));
    let (a, b) = tokio::join!(a.start(), b.start());
    for gateway in [&a, &b] {
        gateway.metric_reaches(UP, 1).await;
        gateway.logged("key is kept").await;
    }
    let on_b = Session::open(&b.client().bearer("alice-key")).await;
    let on_a = on_b.through(&a.client().bearer("alice-key"));
    eventually("one key", async || on_a.ping().await == 200).await;
    let mut stream = on_b.attach().await;
    on_a.subscribe(A).await;
    assert!(hears(&server, &mut stream, A).await);

    let is_over = Cell::new(false);
    let load = async {
        while !is_over.get() {
            on_a.call_tool("search").await.result();
        }
    };
    tokio::join!(load, async {
        drop(primary);
        says(heir, &["INFO", "replication"], "role:master").await;
        let promoted = Instant::now();
        eventually("an ack", async || {
            let answer = on_a.call("resources/subscribe", serde_json::json!({"uri": B}));
            answer.await.status == 200
        })
        .await;
        for uri in [B, A] {
            assert!(hears(&server, &mut stream, uri).await);
        }
        println!("agreed after {:?}", promoted.elapsed());
        assert!(promoted.elapsed() < Duration::from_secs(10));
        is_over.set(true);
    });
    on_a.unsubscribe(A).await;
    let key: Vec<String> = heir.ask(&["KEYS", "*:subscriptions:*"]);
    assert_eq!(heir.ask::<Vec<String>>(&["SMEMBERS", &key[0]]), [B]);
    heir.ask::<()>(&["FLUSHALL"]);
    eventually("the generated key to be put back", async || {
        !heir
            .ask::<Vec<String>>(&["KEYS", "*:state:keys"])
            .is_empty()
    })
    .await;
}

#[tokio::test]
#[ignore = "needs VALKEY_SERVER"]
async fn the_gateways_follow_a_sentinel() {
    let [first, second, third] = free_ports();
    let primary = Valkey::with(&format!("port {first}\nrepl-diskless-sync-delay 0")).await;
    let heir = Valkey::with(&format!("port {second}\nreplicaof 127.0.0.1 {first}")).await;
    says(&primary, &["INFO", "replication"], "state=online").await;
    let sentinel = Valkey::with(&format!(
        "port {third}\nsentinel monitor main 127.0.0.1 {first} 1\nsentinel down-after-milliseconds main 2000"
    ))
    .await;
    says(&sentinel, &["INFO", "sentinel"], "slaves=1").await;
    sentinel.ask::<()>(&["ACL", "SETUSER", "default", ">sesame"]);
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let shared_state = format!(
        "{{url: 'redis://{}', nodes: ['127.0.0.1:{third}'], sentinel: {{primary: main, password: sesame}}}}",
        silent.local_addr().unwrap()
    );
    fail_over(&shared_state, primary, &heir).await;
}

#[tokio::test]
#[ignore = "needs VALKEY_SERVER"]
async fn the_gateways_follow_a_cluster_whose_only_configured_node_dies() {
    let (ports, mut nodes) = (free_ports::<8>(), Vec::new());
    for pair in ports.chunks(2) {
        let (port, bus) = (&pair[0], &pair[1]);
        let settings = "cluster-enabled yes\ncluster-node-timeout 2000\nrepl-diskless-sync-delay 0";
        let node = Valkey::with(&format!("port {port}\ncluster-port {bus}\n{settings}")).await;
        node.ask::<()>(&["CLUSTER", "MEET", "127.0.0.1", &ports[0], &ports[1]]);
        nodes.push(node);
    }
    for (node, [first, last]) in nodes.iter().zip([["2", "16383"], ["0", "0"], ["1", "1"]]) {
        node.ask::<()>(&["CLUSTER", "ADDSLOTSRANGE", first, last]);
    }
    for node in &nodes {
        says(node, &["CLUSTER", "INFO"], "cluster_state:ok").await;
    }
    let id: String = nodes[0].ask(&["CLUSTER", "MYID"]);
    nodes[3].ask::<()>(&["CLUSTER", "REPLICATE", &id]);
    says(&nodes[0], &["INFO", "replication"], "state=online").await;
    for node in &nodes {
        says(node, &["CLUSTER", "NODES"], &format!("slave {id}")).await;
    }
    let shared_state = format!("{{url: 'redis://127.0.0.1:{}', cluster: true}}", ports[0]);
    let primary = nodes.remove(0);
    fail_over(&shared_state, primary, &nodes[2]).await;
}

#[tokio::test]
async fn settings_that_contradict_each_other_are_named() {
    let server = Server::start();
    for (settings, words) in [
        ("nodes: ['127.0.0.1:1']", "needs `sentinel` or `cluster`"),
        ("cluster: true, nodes: ['127.0.0.1']", "HOST:PORT"),
        (
            "cluster: true, sentinel: {primary: main}",
            "shared_state.cluster",
        ),
    ] {
        let top = format!("shared_state: {{url: 'redis://127.0.0.1:1', {settings}}}");
        let check = launch().args(["check"]).config(&config(&server, "", &top));
        let exit = check.run().await;
        assert_eq!(exit.code, Some(1));
        assert_mentions(&exit.stderr, &[words]);
    }
}
