//! The ids that clients of 0.1.0 hold, with and without `auth`, on a server's own route and on a group's.

use super::*;

/// What one user got on one route, and a gateway that has never seen it.
struct Case {
    servers: Servers,
    gateway: Gateway,
    has_auth: bool,
    values: Value,
}

impl Case {
    async fn all() -> Vec<Self> {
        let mut cases = Vec::new();
        for entry in stored_json("0.1.0/values.json").as_array().unwrap() {
            for route in entry["routes"].as_array().unwrap() {
                let (servers, settings) = (Servers::start(), text(&entry["settings"]));
                cases.push(Self {
                    gateway: servers.launch(settings).start().await,
                    servers,
                    has_auth: settings.contains("auth:"),
                    values: route.clone(),
                });
            }
        }
        assert_eq!(cases.len(), 4);
        cases
    }

    fn client(&self, user: &str) -> Client {
        let path = format!("/mcp/{}", text(&self.values["route"]));
        let client = self.gateway.client().at(&path);
        match self.has_auth {
            true => client.bearer(&format!("{user}-key")),
            false => client,
        }
    }

    fn session(&self, user: &str) -> Session {
        session_with_id(&self.client(user), &self.values["session"])
    }

    async fn come_back(&self, event_id: &str) -> Messages {
        let event_id = text(&self.values[event_id]);
        let client = self.session("alice").client.with("last-event-id", event_id);
        Messages::of(client.send("GET", "").await)
    }
}

#[tokio::test]
async fn a_bridged_session_goes_on_with_what_its_client_declared() {
    for case in Case::all().await {
        let tool = text(&case.values["tool"]);
        case.session("alice").call_tool(tool).await.result();
        let call = case.servers.docs.arrival("tools/call", 1).await;
        let meta = &call.json["params"]["_meta"];
        assert_eq!(
            meta["io.modelcontextprotocol/clientInfo"],
            json!({"name": "old-client", "version": "1.2"})
        );
        assert_eq!(
            meta["io.modelcontextprotocol/clientCapabilities"],
            json!({"elicitation": {"form": {}}})
        );
        if case.has_auth {
            assert_eq!(case.session("bob").ping().await, 404);
        }
    }
}

#[tokio::test]
async fn a_legacy_stream_comes_back_with_its_lists_and_its_subscriptions() {
    for case in Case::all().await {
        case.come_back("lists_event_id")
            .await
            .hear_repair(&[])
            .await;

        let uri = text(&case.values["uri"]);
        let mut stream = case.come_back("subscribed_event_id").await;
        stream.hear_repair(&[uri]).await;
        case.servers.docs.emit_with(A, json!({"mark": 1}));
        let is_the_change = |params: &Value| params["uri"] == uri && params["mark"] == 1;
        while !is_the_change(&stream.message().await["params"]) {}
    }
}

#[tokio::test]
async fn a_modern_stream_comes_back_with_its_filter_and_its_id() {
    for case in Case::all().await {
        let mut stream = resume(&case.client("alice"), &case.values["resume_id"]).await;
        stream.hear(&["tools", text(&case.values["uri"])]).await;
        case.servers.docs.settled_on(&[A, "tools"]).await;
    }
}

#[tokio::test]
async fn a_task_and_a_request_state_open_for_their_owner_alone() {
    for case in Case::all().await {
        let (tool, values) = (text(&case.values["tool"]), &case.values);
        assert_handles_open(&case.client("alice"), &case.servers.docs, tool, values).await;
        if case.has_auth {
            let bob = case.client("bob");
            let task = json!({"taskId": values["task"]});
            assert_eq!(bob.call("tasks/get", task).await.error().1, -32602);
            let answer = json!({"name": tool, "requestState": values["request_state"]});
            assert_eq!(bob.call("tools/call", answer).await.error().1, -32602);
        }
    }
}

#[tokio::test]
async fn a_relayed_session_reaches_its_server_for_its_owner_alone() {
    for entry in stored_json("0.1.0/values.json").as_array().unwrap() {
        let (servers, settings) = (Servers::start(), text(&entry["settings"]));
        let own = Session::open(&Client::new(servers.old.address())).await;
        let gateway = servers.launch(settings).start().await;
        let session_of = |key| {
            let client = gateway.client().at("/mcp/old").bearer(key);
            session_with_id(&client, &entry["relayed_session"])
        };
        let answer = session_of("alice-key").call_tool("search").await;
        assert_eq!(answer.result()["session"], own.id);
        if settings.contains("auth:") {
            assert_eq!(session_of("bob-key").ping().await, 404);
        }
    }
}
