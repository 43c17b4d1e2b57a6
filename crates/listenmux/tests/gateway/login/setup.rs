//! A gateway with login, and all that it talks to.

use listenmux_testkit::{Launch, Server};
use tempfile::TempDir;

use super::*;
use crate::issuer::SigningKey;

/// What a test adds to the config: members of flow mappings, and lines for `top`.
#[derive(Clone, Copy)]
pub struct Settings<'a> {
    pub login: &'a str,
    pub auth: &'a str,
    pub docs: &'a str,
    pub tracker: &'a str,
    pub user_oauth: &'a str,
    pub top: &'a str,
    pub public_url: &'a str,
    /// Of the hosted server.
    pub era: Era,
}

pub const PLAIN: Settings = Settings {
    login: "",
    auth: "",
    docs: "",
    tracker: "",
    user_oauth: "",
    top: "",
    public_url: PUBLIC_URL,
    era: Era::Modern,
};

pub fn provider() -> Provider {
    let key = SigningKey::new("first");
    Provider::start(key.jwk(), move |claims| key.sign(claims))
}

pub struct Peers {
    /// Where staff log in.
    pub company: Provider,
    /// Where they have their accounts for `tracker`.
    pub accounts: Provider,
    /// Has the tool `search`.
    pub docs: Server,
    pub tracker: HostedServer,
}

impl Peers {
    pub fn start(era: Era) -> Self {
        let (accounts, docs) = (provider(), Server::start());
        docs.script(|script| script.tools = vec!["search".into()]);
        Self {
            company: provider(),
            tracker: HostedServer::start(&accounts, era),
            accounts,
            docs,
        }
    }

    /// A browser that reaches both providers.
    pub fn browser(&self, user: &str) -> Browser {
        let mut browser = Browser::of(user);
        for provider in [&self.company, &self.accounts] {
            browser.reach(&provider.issuer(), provider.http.address());
        }
        browser
    }

    pub fn config(&self, settings: Settings) -> String {
        let Settings {
            login,
            auth,
            docs,
            tracker,
            user_oauth,
            top,
            public_url,
            ..
        } = settings;
        let (issuer, url) = (self.company.issuer(), self.tracker.url());
        let client = format!("client_id: {CLIENT_ID}, client_secret: {CLIENT_SECRET}");
        let lines = [
            format!(
                "  tracker: {{url: '{url}', credential: {{user_oauth: {{{user_oauth}}}}}, {tracker}}}"
            ),
            "groups: {team: {servers: [docs, tracker]}}".into(),
            format!("auth: {{login: {{issuer: '{issuer}', {client}, {login}}}, {auth}}}"),
            format!("public_url: '{public_url}'\ndefault: docs\n{top}"),
        ];
        config(&self.docs, docs, &lines.join("\n"))
    }
}

pub struct Setup {
    pub gateway: Gateway,
    pub peers: Peers,
    pub state: TempDir,
    file: String,
}

impl Setup {
    pub async fn start() -> Self {
        Self::with(PLAIN).await
    }

    pub async fn with(settings: Settings<'_>) -> Self {
        let (peers, state) = (Peers::start(settings.era), TempDir::new().unwrap());
        let file = peers.config(settings);
        Self {
            gateway: launch_in(&state).config(&file).start().await,
            peers,
            state,
            file,
        }
    }

    /// Another process with the same config and the same state folder.
    pub async fn second_gateway(&self) -> Gateway {
        launch_in(&self.state).config(&self.file).start().await
    }

    /// Another process with the same config and a state folder of its own.
    pub async fn distant_gateway(&self) -> Gateway {
        launch().config(&self.file).start().await
    }

    /// Returns once the settings are in force.
    pub async fn reload(&self, settings: Settings<'_>) {
        let reloads = || self.gateway.log().matches("reloaded").count();
        let before = reloads();
        self.gateway.reload(&self.peers.config(settings));
        eventually("the reload", async || reloads() > before).await;
    }

    pub fn browser(&self, user: &str) -> Browser {
        let mut browser = self.peers.browser(user);
        browser.reach(PUBLIC_URL, self.gateway.address());
        browser
    }

    pub async fn app(&self) -> App {
        App::register(&self.gateway, json!({})).await
    }

    /// Logs in for a route, with a new browser and a new client.
    pub async fn user(&self, name: &str, route: &'static str) -> User {
        User::log_in(self.browser(name), self.app().await, route).await
    }

    /// The same, and links the account of that name.
    pub async fn linked_user(&self, name: &str, route: &'static str) -> User {
        let user = self.user(name, route).await;
        user.link().await;
        user
    }
}

pub fn launch_in(state: &TempDir) -> Launch {
    launch().env("STATE_DIRECTORY", state.path())
}
