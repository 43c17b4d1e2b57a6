//! A state file of 0.2.0, and the tokens, handles and cursor that its one user's client holds.

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use listenmux_auth::Seal;
use listenmux_state::{State, keys};
use listenmux_testkit::events::{EventServer, Heard, Mode, Subscriber};
use listenmux_testkit::oauth::{merged, post_form, query_of};
use listenmux_testkit::{Answer, Request};
use tempfile::TempDir;

use super::*;

const PROVIDER: &str = "http://127.0.0.1:1";
const TRACKER: &str = "http://127.0.0.1:2";

struct Restored {
    gateway: Gateway,
    docs: Server,
    clock: EventServer,
    /// Answers in the place of the provider and of `tracker`.
    proxy: Server,
    receiver: Server,
    values: Value,
    _state: TempDir,
}

impl Restored {
    /// When the file was written, `docs` had its first three tools, and `clock` had sent event 0.
    async fn start() -> Self {
        let (state, values) = (TempDir::new().unwrap(), stored_json("0.2.0/values.json"));
        fs::copy(
            stored("0.2.0/state.sqlite"),
            state.path().join("state.sqlite"),
        )
        .unwrap();
        let (docs, proxy, receiver) = (server_with_tasks(), Server::start(), Server::start());
        docs.script(|script| {
            script.tools = ["search", "begin", "ask", "new"].map(String::from).into()
        });
        proxy.intercept(answer_for_others);
        let clock = EventServer::start(&[Mode::Poll]);
        clock.emit(1);
        move_webhook(&State::in_folder(state.path()), &values, &receiver).await;
        let launch = launch()
            .config(&stored_text("0.2.0/listenmux.yaml"))
            .env("STATE_DIRECTORY", state.path())
            .env("DOCS_URL", docs.url())
            .env("CLOCK_URL", clock.http.url())
            .env("PROXY_URL", format!("http://{}", proxy.address()));
        Self {
            gateway: launch.start().await,
            docs,
            clock,
            proxy,
            receiver,
            values,
            _state: state,
        }
    }

    fn with_token(&self, token: &Value) -> Client {
        self.gateway.client().at("/mcp/team").bearer(text(token))
    }

    fn alice(&self) -> Client {
        self.with_token(&self.values["access_token"])
    }

    /// Asks for tokens as the registered client, and asserts that the new access token is Alice's.
    async fn assert_gives_tokens(&self, fields: Value) {
        let answer = self.ask_for_tokens(fields).await;
        assert_eq!(answer.status, 200, "{answer:?}");
        let client = self.with_token(&answer.json["access_token"]);
        assert_handles_open(&client, &self.docs, "docs__ask", &self.values).await;
    }

    async fn ask_for_tokens(&self, fields: Value) -> Answer {
        let values = &self.values;
        let own =
            json!({"client_id": values["client_id"], "client_secret": values["client_secret"]});
        post_form(
            &self.gateway.client().at("/oauth/token"),
            &merged(own, fields),
        )
        .await
    }

    /// The `refresh_token` that was last sent to this origin.
    fn refresh_token_at(&self, origin: &str) -> Value {
        let mut requests = self.proxy.requests();
        requests.retain(|request| request.target == format!("{origin}/token"));
        let form = String::from_utf8_lossy(&requests.last().unwrap().body);
        query_of(&format!("?{form}"))["refresh_token"].take()
    }
}

/// The tracker's tool `expire` takes no token but a renewed one.
fn answer_for_others(request: &Request) -> Option<Reply> {
    let is_renewed = request.header("authorization") == Some("Bearer a-renewed-token");
    let body = match request.target.rsplit('/').next()? {
        "openid-configuration" => json!({
            "issuer": PROVIDER,
            "authorization_endpoint": format!("{PROVIDER}/authorize"),
            "token_endpoint": format!("{PROVIDER}/token"),
            "userinfo_endpoint": format!("{PROVIDER}/userinfo"),
            "jwks_uri": format!("{PROVIDER}/keys"),
            "code_challenge_methods_supported": ["S256"],
        }),
        "token" => {
            json!({"access_token": "a-renewed-token", "token_type": "Bearer", "expires_in": 3600})
        }
        "userinfo" => json!({"sub": "alice"}),
        _ if request.json["params"]["name"] == "expire" && !is_renewed => {
            return Some(Reply::new(401, "").header("www-authenticate", "Bearer"));
        }
        _ => return None,
    };
    Some(Reply::new(200, body.to_string()).header("content-type", "application/json"))
}

/// A receiver has a new port in each run, so the subscription's URL is the one thing that is not left as it was written.
async fn move_webhook(state: &State, values: &Value, receiver: &Server) {
    let (id, seal) = (text(&values["subscription"]), Seal::default());
    seal.adopt(&keys::read(state).await.unwrap());
    let record = state.get("webhooks", id).await.unwrap().unwrap();
    let mut record: Value = serde_json::from_slice(&record).unwrap();
    let terms = String::from_utf8(seal.decrypt(text(&record["terms"]), id).unwrap()).unwrap();
    let url = format!("http://{}/hooks/agent", receiver.address());
    let terms = terms.replace(text(&values["webhook_url"]), &url);
    assert!(terms.contains(&url));
    record["terms"] = json!(seal.encrypt(terms.into(), id));
    let write = (id.to_owned(), Some(record.to_string().into()));
    state.write("webhooks", vec![write]).await.unwrap();
}

#[tokio::test]
async fn an_access_token_and_the_handles_open_under_the_generated_key() {
    let restored = Restored::start().await;
    assert_handles_open(
        &restored.alice(),
        &restored.docs,
        "docs__ask",
        &restored.values,
    )
    .await;
}

#[tokio::test]
async fn a_registered_client_refreshes_its_login_at_the_provider() {
    let restored = Restored::start().await;
    let refresh =
        json!({"grant_type": "refresh_token", "refresh_token": restored.values["refresh_token"]});
    let with_wrong_secret = merged(refresh.clone(), json!({"client_secret": "wrong"}));
    assert_eq!(restored.ask_for_tokens(with_wrong_secret).await.status, 401);
    restored.assert_gives_tokens(refresh).await;
    assert_eq!(
        restored.refresh_token_at(PROVIDER),
        "provider-refresh-token"
    );
}

#[tokio::test]
async fn a_code_is_redeemed() {
    let restored = Restored::start().await;
    let mut fields = json!({"grant_type": "authorization_code"});
    for name in ["code", "code_verifier", "redirect_uri"] {
        fields[name] = restored.values[name].clone();
    }
    restored.assert_gives_tokens(fields).await;
}

#[tokio::test]
async fn a_link_has_both_of_its_tokens() {
    let restored = Restored::start().await;
    restored.alice().call_tool("tracker__search").await.result();
    let call = restored.proxy.arrival("tools/call", 1).await;
    assert_eq!(
        call.header("authorization"),
        Some("Bearer tracker-access-token")
    );

    let answer = restored.alice().call_tool("tracker__expire").await;
    assert_eq!(answer.result()["content"][0]["text"], "expire");
    assert_eq!(restored.refresh_token_at(TRACKER), "tracker-refresh-token");
}

#[tokio::test]
async fn a_webhook_goes_on_after_its_last_event_and_is_signed_with_its_secret() {
    let restored = Restored::start().await;
    restored.clock.emit(1);
    let webhook = restored.receiver.arrival("", 1).await;
    assert_eq!(webhook.json["eventId"], "event-1", "{webhook:?}");
    let header = |name| webhook.header(name).unwrap();
    assert_eq!(
        header("x-mcp-subscription-id"),
        restored.values["subscription"]
    );

    let secret = text(&restored.values["webhook_secret"]).replace("whsec_", "");
    let key = hmac::Key::new(hmac::HMAC_SHA256, &STANDARD.decode(secret).unwrap());
    let head = format!("{}.{}.", header("webhook-id"), header("webhook-timestamp"));
    let signature = hmac::sign(&key, &[head.as_bytes(), &webhook.body].concat());
    assert_eq!(
        header("webhook-signature"),
        format!("v1,{}", STANDARD.encode(signature))
    );
}

#[tokio::test]
async fn a_cursor_gives_the_events_after_it_and_no_gap() {
    let restored = Restored::start().await;
    let last = restored.clock.emit(2);
    for mode in [Mode::Poll, Mode::Push] {
        let mut subscriber =
            Subscriber::new(mode, &restored.alice(), "clock__clock.tick", json!({}));
        subscriber.cursor = restored.values["cursor"].clone();
        subscriber.hear(last).await;
        assert_eq!(subscriber.heard, [Heard::Event(1), Heard::Event(2)]);
    }
}

#[tokio::test]
async fn the_pins_withhold_only_a_new_tool_and_the_quota_has_one_of_three_calls_left() {
    let restored = Restored::start().await;
    let outcome = async |tool| {
        let answer = restored.alice().call_tool(tool).await;
        text(&answer.result()["content"][0]["text"]).to_owned()
    };
    assert_mentions(&outcome("docs__new").await, &["withheld"]);
    assert_eq!(outcome("docs__search").await, "search");
    assert_mentions(&outcome("docs__search").await, &["quota"]);
}
