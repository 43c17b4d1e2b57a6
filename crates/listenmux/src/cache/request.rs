//! Which requests may share an answer, and with which others.

use std::sync::Arc;

use http::header::{ACCEPT, CONTENT_TYPE};
use listenmux_wire::json::Object;
use listenmux_wire::{Catalog, Id, Key, List, VERSION, header, meta};

use crate::server::{Credential, Server, Settings};
use crate::upstream::Call;

/// A longer request is only relayed, which bounds the size of keys.
const MAX_REQUEST_BYTES: usize = 32 << 10;

/// Requests are identical if all of this is.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Signature {
    /// Changes with the server's settings, and differs between servers.
    generation: u64,
    credential: Credential,
    pub(super) request: String,
}

/// A request that may share an answer.
#[derive(Clone)]
pub(super) struct Read {
    pub(super) server: Arc<Server>,
    pub(super) settings: Arc<Settings>,
    pub(super) signature: Arc<Signature>,
    pub(super) id: Id,
    /// The key whose notification outdates the answer. `server/discover` has none.
    topic: Option<Key>,
}

impl Read {
    pub(super) fn of(
        server: &Arc<Server>,
        settings: &Arc<Settings>,
        credential: &Credential,
        call: &Call,
    ) -> Option<Self> {
        // A request that the server might refuse for its headers must not speak for others.
        let accept = header::text(&call.headers, &ACCEPT)?;
        let is_ordinary = accept.contains("application/json")
            && accept.contains("text/event-stream")
            && header::text(&call.headers, &CONTENT_TYPE)?.starts_with("application/json")
            && call.headers.keys().all(|name| !name.as_str().starts_with("mcp-param-") && name != header::SESSION_ID)
            && call.body.len() <= MAX_REQUEST_BYTES;
        let message = Object::parse(&call.body).filter(|_| is_ordinary)?;
        let (method, mut params) = (message.string("method")?, message.object("params"));
        let mut meta = params.object("_meta");
        let is_personal = [meta::PROGRESS_TOKEN, meta::LOG_LEVEL].iter().any(|key| meta.has(key))
            || ["inputResponses", "requestState"].iter().any(|key| params.has(key));
        if is_personal || meta.string(meta::PROTOCOL_VERSION)? != VERSION {
            return None;
        }
        let topic = match &*method {
            "resources/read" => Some(Key::Uri(params.string("uri")?.into())),
            "server/discover" => None,
            method => Some(Key::List(Catalog::of_method(method)?.list())),
        };
        meta.0.retain(|key, _| key != meta::CLIENT_INFO && !meta::TRACE_CONTEXT.contains(&key.as_str()));
        meta.0.sort_keys();
        params.set("_meta", meta);
        params.0.sort_keys();
        let request = format!("{method} {}", params.to_line());
        let signature =
            Arc::new(Signature { generation: settings.generation, credential: credential.detached(), request });
        Some(Self {
            server: server.clone(),
            settings: settings.clone(),
            signature,
            id: Id::new(message.raw("id")?)?,
            topic,
        })
    }

    /// Changes before any client hears that the answer may have. `None` while no listen would tell.
    pub(super) fn stamp(&self) -> Option<(u64, u64)> {
        let scope = self.server.scope(&self.signature.credential)?;
        let version = match &self.topic {
            Some(key) => scope.version(key),
            // What a server offers changes with a deploy, which any listen sees as a gap.
            None => List::ALL.into_iter().filter_map(|list| scope.version(&Key::List(list))).max(),
        };
        Some((scope.id, version?))
    }
}
