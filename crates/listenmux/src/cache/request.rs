//! Which requests may share an answer, and with which others.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use http::HeaderMap;
use http::header::{ACCEPT, CONTENT_TYPE};
use listenmux_call::payer::Payer;
use listenmux_call::{Answer, Call, Calls, Credential};
use listenmux_core::budget::Account;
use listenmux_wire::json::Object;
use listenmux_wire::{Id, Key, List, Method, header, meta};

use super::Cache;

/// A longer request is only relayed, which bounds the size of keys.
const MAX_REQUEST_BYTES: usize = 32 << 10;

/// Requests are identical if all of this is.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Signature {
    generation: u64,
    credential: Credential,
    /// A legacy server refuses a client's own request, and serves the same one from a group.
    may_be_refused: bool,
    pub(super) request: String,
}

/// A request that may share an answer.
#[derive(Clone)]
pub(super) struct Read {
    pub(super) cache: Arc<Cache>,
    pub(super) server: Arc<dyn Calls>,
    pub(super) signature: Arc<Signature>,
    pub(super) id: Id,
    payer: Option<Account>,
    /// The key whose notification outdates the answer. `server/discover` has none.
    topic: Option<Key>,
}

impl Read {
    pub(super) fn of(cache: &Arc<Cache>, server: &Arc<dyn Calls>, call: &Call) -> Option<Self> {
        let request = &call.request;
        if !has_ordinary_headers(&call.headers) || request.body().len() > MAX_REQUEST_BYTES {
            return None;
        }
        request.check_version().ok()?;
        let method = request.method()?;
        let topic = match method {
            Method::ReadResource => Some(Key::Uri(request.name()?.into())),
            Method::List(catalog) => Some(Key::List(catalog.list())),
            _ => None,
        };
        let signature = Signature {
            generation: cache.generation.load(Relaxed),
            credential: call.credential.detached(),
            may_be_refused: call.is_direct && !cache.last_seen.is_modern(),
            request: format!("{method} {}", canonical(request.params())?),
        };
        Some(Self {
            cache: cache.clone(),
            server: server.clone(),
            signature: Arc::new(signature),
            id: request.id()?.clone(),
            payer: call.payer.clone(),
            topic,
        })
    }

    /// Whoever reads the answer does so on this request's account.
    pub(super) fn charge_for(&self, answer: &mut Answer) {
        if let Some(payer) = self.payer.as_ref().or(self.server.account()) {
            answer.extensions_mut().insert(Payer(payer.clone()));
        }
    }

    /// Changes before any client hears that the answer may have. `None` while no listen would tell.
    pub(super) fn stamp(&self) -> Option<(u64, u64)> {
        let mut scopes = self.cache.audience.scopes_of(&self.signature.credential);
        // A caller that two listens may tell could hear from one before the other's version has changed.
        let scope = scopes.next().filter(|_| scopes.next().is_none())?;
        let version = match &self.topic {
            Some(key) => scope.version(key),
            // What a server offers changes with a deploy, which any listen sees as a gap.
            None => List::ALL
                .into_iter()
                .filter_map(|list| scope.version(&Key::List(list)))
                .max(),
        };
        Some((scope.id, version?))
    }
}

/// A request that the server might refuse for its headers must not speak for others.
fn has_ordinary_headers(headers: &HeaderMap) -> bool {
    let accept = header::text(headers, &ACCEPT).unwrap_or_default();
    let content_type = header::text(headers, &CONTENT_TYPE).unwrap_or_default();
    accept.contains("application/json")
        && accept.contains("text/event-stream")
        && content_type.starts_with("application/json")
        && headers
            .keys()
            .all(|name| !name.as_str().starts_with("mcp-param-") && name != header::SESSION_ID)
}

/// The parameters in one order, less what cannot change the answer. `None` if the answer is for one client alone.
fn canonical(mut params: Object) -> Option<String> {
    let mut meta = params.object("_meta");
    let wants_messages = meta.has(meta::PROGRESS_TOKEN) || meta.has(meta::LOG_LEVEL);
    let is_follow_up = params.has("inputResponses") || params.has("requestState");
    if wants_messages || is_follow_up {
        return None;
    }
    meta.0
        .retain(|key, _| key != meta::CLIENT_INFO && !meta::TRACE_CONTEXT.contains(&key.as_str()));
    meta.0.sort_keys();
    params.set("_meta", meta);
    params.0.sort_keys();
    Some(params.to_line())
}
