//! Requests that the gateway makes in its own name, and reading an answer whole.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::StreamExt;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode};
use listenmux_wire::json::Object;
use listenmux_wire::{Catalog, Era, Filter, Id, RpcError, VERSION, code, header, meta};
use serde_json::json;
use serde_json::value::RawValue;

use super::{Call, Upstream, messages};
use crate::body::Body;
use crate::refusal::Refusal;
use crate::server::Credential;

/// The largest answer that the gateway reads whole, and the largest list over all its pages.
pub const MAX_ANSWER_BYTES: usize = 64 << 20;
const MAX_PAGES: usize = 10_000;

pub fn next_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

pub fn implementation() -> serde_json::Value {
    json!({"name": "listenmux", "version": env!("CARGO_PKG_VERSION")})
}

/// A POST of one message, with `headers` besides the two that every POST has.
pub fn post(mut headers: HeaderMap, message: &Object) -> Call {
    headers.insert(CONTENT_TYPE, header::JSON);
    headers.insert(ACCEPT, header::JSON_OR_EVENT_STREAM);
    Call { method: Method::POST, headers, body: message.to_line().into(), era: Era::Legacy }
}

/// A modern request, with the headers that mirror it. What `params._meta` lacks is filled in.
pub fn modern(mut headers: HeaderMap, id: impl serde::Serialize, method: &str, mut params: Object) -> Call {
    params.edit("_meta", |meta| {
        meta.set(meta::PROTOCOL_VERSION, VERSION);
        if !meta.has(meta::CLIENT_CAPABILITIES) {
            meta.set(meta::CLIENT_CAPABILITIES, Object::default());
            meta.set(meta::CLIENT_INFO, implementation());
        }
    });
    headers.insert(header::PROTOCOL_VERSION, HeaderValue::from_static(VERSION));
    headers.insert(header::METHOD, header::encode(method));
    match header::name_field(method).and_then(|field| params.string(field)) {
        Some(name) => headers.insert(header::NAME, header::encode(&name)),
        None => headers.remove(header::NAME),
    };
    Call { era: Era::Modern, ..post(headers, &messages::notification(method, params).with("id", id)) }
}

/// A modern request, for an upstream that has to look inside.
#[derive(Clone)]
pub struct Request {
    pub id: Id,
    pub method: String,
    pub params: Object,
}

impl Request {
    /// `None` for a notification. Another revision is refused, since only this one can be translated.
    pub fn of(call: &Call) -> Result<Option<Self>, Refusal> {
        let message = Object::parse(&call.body).unwrap_or_default();
        let (Some(id), Some(method)) = (message.raw("id").and_then(Id::new), message.get("method")) else {
            return Ok(None);
        };
        let params = message.object("params");
        match params.object("_meta").string(meta::PROTOCOL_VERSION).unwrap_or_default().as_ref() {
            VERSION => Ok(Some(Self { id, method, params })),
            other => Err(RpcError::unsupported_version(other).into()),
        }
    }

    /// The filter of a listen, less any extension's fields.
    pub fn filter(&self) -> Result<Filter, RpcError> {
        let raw = self
            .params
            .raw("notifications")
            .ok_or_else(|| RpcError::invalid_params("params.notifications is missing"))?;
        Ok(Filter::parse(raw, usize::MAX)?.0)
    }
}

/// Makes a request in a scope's name, and returns its result.
pub async fn ask(
    upstream: &dyn Upstream,
    credential: &Credential,
    method: &str,
    params: Object,
) -> Result<Object, Refusal> {
    result_of(upstream.call(modern(credential.headers().collect(), next_id(), method, params)).await?).await
}

/// Reads a response to its end, be it JSON or SSE. Anything but a result is the upstream's refusal.
pub async fn result_of(response: Response<Body>) -> Result<Object, Refusal> {
    let (status, headers) = (response.status(), response.headers().clone());
    let mut replies = messages::of(response).filter(|message| std::future::ready(!message.has("method")));
    let reply = replies.next().await.unwrap_or_default();
    match reply.get("result").filter(|_| status.is_success()) {
        Some(result) => Ok(result),
        None => Err(refusal(status, reply.get("error")).with_advice(&headers)),
    }
}

/// Reads a response whose status is not a success.
pub async fn refusal_of(response: Response<Body>) -> Refusal {
    result_of(response)
        .await
        .err()
        .unwrap_or_else(|| Refusal::bad_gateway("the upstream gave a result where none was expected"))
}

fn refusal(status: StatusCode, error: Option<RpcError>) -> Refusal {
    match error {
        Some(error) => Refusal::rpc(status, error),
        None if status.is_client_error() || status.is_server_error() => {
            Refusal::new(status, format!("the upstream answered {status}"))
        }
        None => Refusal::bad_gateway(format!(
            "the upstream answered {status}, without a JSON-RPC message that could be read"
        )),
    }
}

/// How long and by whom a result may be cached.
#[derive(Clone, Copy)]
pub struct Hints {
    ttl_ms: u64,
    is_public: bool,
}

impl Hints {
    pub const NARROWEST: Self = Self { ttl_ms: 0, is_public: false };
    /// The start of a fold with [`Hints::narrowest`].
    pub const WIDEST: Self = Self { ttl_ms: u64::MAX, is_public: true };

    pub fn of(result: &Object) -> Self {
        Self {
            ttl_ms: result.get("ttlMs").unwrap_or(0),
            is_public: result.string("cacheScope").as_deref() == Some("public"),
        }
    }

    pub fn narrowest(self, other: Self) -> Self {
        Self { ttl_ms: self.ttl_ms.min(other.ttl_ms), is_public: self.is_public && other.is_public }
    }

    /// Makes `result` a complete one with these hints. A result that had no parts gets no lifetime.
    pub fn complete(self, result: Object) -> Object {
        let ttl_ms = if self.ttl_ms == u64::MAX { 0 } else { self.ttl_ms };
        result
            .with("resultType", "complete")
            .with("ttlMs", ttl_ms)
            .with("cacheScope", if self.is_public { "public" } else { "private" })
    }
}

pub struct Page {
    /// The cursor that it was asked for with.
    pub cursor: Option<String>,
    pub items: Vec<Box<RawValue>>,
    pub hints: Hints,
}

/// Every page of a catalog, up to a cursor that repeats. A server without that catalog has none.
pub async fn pages(
    upstream: &dyn Upstream,
    credential: &Credential,
    catalog: Catalog,
    params: Object,
) -> Result<Vec<Page>, Refusal> {
    let (mut pages, mut bytes, mut seen, mut cursor) = (Vec::new(), 0, HashSet::new(), None::<String>);
    while pages.len() < MAX_PAGES && bytes <= MAX_ANSWER_BYTES {
        let params = cursor.iter().fold(params.clone(), |params, cursor| params.with("cursor", cursor));
        let result = match ask(upstream, credential, catalog.method(), params).await {
            Err(refusal) if refusal.error.code == code::METHOD_NOT_FOUND => return Ok(pages),
            result => result?,
        };
        bytes += result.0.values().map(|value| value.get().len()).sum::<usize>();
        let items = result
            .get(catalog.items_field())
            .ok_or_else(|| Refusal::bad_gateway("the upstream's list has no items"))?;
        let next = result.get::<String>("nextCursor").filter(|next| seen.insert(next.clone()));
        pages.push(Page { cursor: std::mem::replace(&mut cursor, next), items, hints: Hints::of(&result) });
        if cursor.is_none() {
            return Ok(pages);
        }
    }
    Err(Refusal::bad_gateway(format!(
        "the upstream's list is longer than {MAX_PAGES} pages or {MAX_ANSWER_BYTES} bytes"
    )))
}

/// Every item of a catalog.
pub async fn list(
    upstream: &dyn Upstream,
    credential: &Credential,
    catalog: Catalog,
) -> Result<Vec<Box<RawValue>>, Refusal> {
    Ok(pages(upstream, credential, catalog, Object::default()).await?.into_iter().flat_map(|page| page.items).collect())
}
