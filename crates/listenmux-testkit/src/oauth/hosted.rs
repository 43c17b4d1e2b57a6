//! A server of either era that demands a provider's tokens, and answers for each account.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::Provider;
use super::provider::{State, bearer_of, json_reply};
use crate::legacy::LegacyServer;
use crate::{Reply, Request, Server};

/// Works for ever, as the account `service`.
pub const SERVICE_TOKEN: &str = "the-token-of-the-service";
const METADATA: &str = "/.well-known/oauth-protected-resource/mcp";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Era {
    Modern,
    Legacy,
}

/// Every tool and resource gives the name of the caller's account as its text.
///
/// The list of tools has `whoami`, `write` and `of-ACCOUNT`. Calling `write` needs the scope `write`, and all else needs
/// `read`. A token must be made out to this server, and a legacy session belongs to the first account that uses it.
pub struct HostedServer {
    pub http: Server,
    issuer: Arc<Mutex<String>>,
}

struct Gate {
    url: String,
    metadata_url: String,
    issuer: Arc<Mutex<String>>,
    provider: Arc<Mutex<State>>,
    legacy: Option<LegacyServer>,
    session_owners: HashMap<String, String>,
}

impl HostedServer {
    pub fn start(provider: &Provider, era: Era) -> Self {
        let http = Server::start();
        let issuer = Arc::new(Mutex::new(provider.issuer()));
        let mut gate = Gate {
            url: http.url(),
            metadata_url: format!("http://{}{METADATA}", http.address()),
            issuer: issuer.clone(),
            provider: provider.state.clone(),
            legacy: (era == Era::Legacy).then(|| LegacyServer::take_over(&http)),
            session_owners: HashMap::new(),
        };
        http.intercept(move |request| gate.answer(request));
        Self { http, issuer }
    }

    /// Its metadata names that provider from now on.
    pub fn name_issuer(&self, provider: &Provider) {
        *self.issuer.lock() = provider.issuer();
    }

    pub fn url(&self) -> String {
        self.http.url()
    }
}

impl Gate {
    fn answer(&mut self, request: &Request) -> Option<Reply> {
        if request.target == METADATA {
            let metadata = json!({"resource": self.url, "authorization_servers": [*self.issuer.lock()], "scopes_supported": ["read"]});
            return Some(json_reply(200, metadata));
        }
        let Some((account, scopes)) = self.caller(request) else {
            return Some(self.challenge(401, "invalid_token", "read"));
        };
        let is_write = request.json["params"]["name"] == "write";
        let needed = if is_write { "write" } else { "read" };
        if !scopes.split(' ').any(|scope| scope == needed) {
            return Some(self.challenge(403, "insufficient_scope", needed));
        }
        let own = result_for(&account, request).map(Reply::result);
        let Some(legacy) = &self.legacy else {
            return own;
        };
        let Some(session) = request.header("mcp-session-id") else {
            return Some(legacy.answer(request));
        };
        let owner = self.session_owners.entry(session.into());
        if *owner.or_insert_with(|| account.clone()) != account {
            return Some(Reply::error(403, -32000, "the session of another account"));
        }
        own.or_else(|| Some(legacy.answer(request)))
    }

    /// The account and the scopes of a token that works here.
    fn caller(&self, request: &Request) -> Option<(String, String)> {
        let token = bearer_of(request)?;
        if token == SERVICE_TOKEN {
            return Some(("service".into(), "read".into()));
        }
        let provider = self.provider.lock();
        let grant = provider.grants.verify(token)?;
        (grant.resource == self.url).then(|| (grant.user.clone(), grant.scope.clone()))
    }

    fn challenge(&self, status: u16, error: &str, scope: &str) -> Reply {
        let challenge = format!(
            r#"Bearer error="{error}", scope="{scope}", resource_metadata="{}""#,
            self.metadata_url
        );
        json_reply(status, json!({"error": error})).header("www-authenticate", &challenge)
    }
}

/// Lists and reads may be cached for long, so that a cache that ignores the account shows.
fn result_for(account: &str, request: &Request) -> Option<Value> {
    let tool = |name: &str| json!({"name": name, "inputSchema": {"type": "object"}});
    let mut result = match request.method() {
        "tools/call" => return Some(json!({"content": [{"type": "text", "text": account}]})),
        "tools/list" => {
            json!({"tools": [tool("whoami"), tool("write"), tool(&format!("of-{account}"))]})
        }
        "resources/read" => {
            json!({"contents": [{"uri": request.json["params"]["uri"], "text": account}]})
        }
        _ => return None,
    };
    result["ttlMs"] = json!(600_000);
    result["cacheScope"] = json!("private");
    Some(result)
}
