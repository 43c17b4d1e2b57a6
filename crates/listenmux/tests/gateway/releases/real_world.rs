//! What replicas of 0.1.0 leave in Valkey, and say on its channel while they are being replaced.

use listenmux_testkit::eventually;

use super::*;
use crate::real_world::valkey::Valkey;

struct Upgraded {
    valkey: Valkey,
    servers: Servers,
    gateway: Gateway,
    values: Value,
}

impl Upgraded {
    async fn start(more_settings: &str) -> Self {
        let (valkey, servers) = (Valkey::start().await, Servers::start());
        let values = stored_json("0.1.0/valkey.json");
        for command in values["keys"].as_array().unwrap() {
            valkey.ask::<()>(&Vec::from_iter(
                command.as_array().unwrap().iter().map(text),
            ));
        }
        let launch = servers.launch(&format!("{}\n{more_settings}", text(&values["settings"])));
        let gateway = launch
            .env("VALKEY_URL", valkey.link().await.url)
            .start()
            .await;
        gateway.metric_reaches("listenmux_shared_state_up", 1).await;
        Self {
            valkey,
            servers,
            gateway,
            values,
        }
    }

    fn alice(&self) -> Client {
        self.gateway.client().at("/mcp/docs").bearer("alice-key")
    }

    fn session(&self) -> Session {
        session_with_id(&self.alice(), &self.values["session"])
    }

    fn publish(&self, kind: &str) {
        let mut notes = self.values["notes"].as_array().unwrap().iter().map(text);
        let note = notes.find(|note| note.contains(kind)).unwrap();
        self.valkey
            .ask::<()>(&["PUBLISH", "listenmux:1:notes", note]);
    }
}

#[tokio::test]
#[ignore = "needs VALKEY_SERVER"]
async fn a_session_has_its_subscriptions_and_its_log_level() {
    let upgraded = Upgraded::start("").await;
    let (session, docs) = (upgraded.session(), &upgraded.servers.docs);
    session.call_tool("search").await.result();
    let call = docs.arrival("tools/call", 1).await;
    assert_eq!(
        call.json["params"]["_meta"]["io.modelcontextprotocol/logLevel"],
        "warning"
    );

    let mut stream = session.attach().await;
    docs.settled_on(&[A, "prompts", "resources", "tools"]).await;
    docs.emit(A);
    stream.until(A).await;
}

#[tokio::test]
#[ignore = "needs VALKEY_SERVER"]
async fn the_notes_of_a_replica_that_has_not_been_replaced_yet_are_followed() {
    let upgraded = Upgraded::start("").await;
    let mut stream = upgraded.session().attach().await;
    // A replica stores a subscription, and then tells of it.
    let key: Vec<String> = upgraded.valkey.ask(&["KEYS", "*:subscriptions:*"]);
    let docs = &upgraded.servers.docs;
    docs.settled_on(&[A, "prompts", "resources", "tools"]).await;
    upgraded.valkey.ask::<()>(&["SADD", &key[0], B]);
    upgraded.publish("subscribed");
    docs.settled_on(&[A, B, "prompts", "resources", "tools"])
        .await;

    upgraded.publish("deleted");
    while stream.next().await.is_some() {}
}

#[tokio::test]
#[ignore = "needs VALKEY_SERVER"]
async fn a_stream_comes_back_with_a_filter_that_only_valkey_has() {
    let upgraded = Upgraded::start("").await;
    let mut stream = resume(&upgraded.alice(), &upgraded.values["resume_id"]).await;
    stream.hear(&uris(200)).await;
}

#[tokio::test]
#[ignore = "needs VALKEY_SERVER"]
async fn each_rate_is_counted_under_the_same_key() {
    let values = stored_json("0.1.0/valkey.json");
    let upgraded = Upgraded::start(text(&values["rate_settings"])).await;
    let keys = values["rate_keys"].as_array().unwrap();
    assert_eq!(keys.len(), 4);
    for key in keys.iter().map(text) {
        let (method, params) = match key.ends_with(":discover") {
            true => ("server/discover", json!({})),
            false => ("tools/call", json!({"name": "search"})),
        };
        let status = async || upgraded.alice().call(method, params.clone()).await.status;
        eventually("room", async || status().await == 200).await;
        upgraded.valkey.ask::<()>(&["SET", key, "100", "EX", "60"]);
        assert_eq!(status().await, 429, "{key}");
        upgraded.valkey.ask::<()>(&["DEL", key]);
    }
}
