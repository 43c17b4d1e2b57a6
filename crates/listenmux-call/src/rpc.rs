//! Requests that the gateway makes in its own name, and reading an answer whole.

use std::sync::atomic::{AtomicU64, Ordering};

use http::header::{ACCEPT, AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, DATE, HOST};
use http::{HeaderMap, HeaderValue, StatusCode};
use listenmux_wire::json::Object;
use listenmux_wire::{Era, Method, Request, RpcError, VERSION, header, meta};
use serde_json::json;

use crate::answer::{Answer, ReadError};
use crate::call::Call;
use crate::credential::Credential;
use crate::fault::Fault;
use crate::messages::{self, MAX_ANSWER_BYTES, Reader};
use crate::refusal::Refusal;
use crate::seams::Calls;

/// A number that no other request of this process has.
pub fn next_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// Tells the HTTP parser which fields nearly every message of MCP has.
pub fn set_usual_fields() {
    let names = [
        header::PROTOCOL_VERSION,
        header::METHOD,
        header::NAME,
        CONTENT_LENGTH,
        CONTENT_TYPE,
        ACCEPT,
        HOST,
        AUTHORIZATION,
        DATE,
    ];
    let values = [
        header::JSON,
        header::JSON_OR_EVENT_STREAM,
        header::EVENT_STREAM,
        HeaderValue::from_static("tools/call"),
        HeaderValue::from_static(VERSION),
    ];
    listenmux_http::http1::set_usual_fields(names.into(), values.into());
}

/// How the gateway introduces itself.
pub fn implementation() -> serde_json::Value {
    json!({"name": "listenmux", "version": env!("CARGO_PKG_VERSION")})
}

/// A POST of one message, with `headers` besides the two that every POST has.
pub fn post(mut headers: HeaderMap, message: &Object) -> Call {
    headers.insert(CONTENT_TYPE, header::JSON);
    headers.insert(ACCEPT, header::JSON_OR_EVENT_STREAM);
    Call {
        request: Request::write(message),
        ..Call::bodiless(http::Method::POST, headers)
    }
}

/// A modern request, with the headers that mirror it. What `params._meta` lacks is filled in.
pub fn modern(
    mut headers: HeaderMap,
    id: impl serde::Serialize,
    method: &Method,
    mut params: Object,
) -> Call {
    let method = method.name();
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
    Call {
        era: Era::Modern,
        ..post(
            headers,
            &messages::notification(method, params).with("id", id),
        )
    }
}

/// Makes a request in a scope's name, and returns its result.
pub async fn ask(
    server: &(impl Calls + ?Sized),
    credential: &Credential,
    method: &Method,
    params: Object,
) -> Result<Object, Fault> {
    let call = modern(HeaderMap::new(), next_id(), method, params).made_as(credential);
    Ok(result_of(server.call(call).await?).await?)
}

/// Reads an answer as far as its reply. Anything but a result is the upstream's refusal.
pub async fn result_of(answer: Answer) -> Result<Object, Refusal> {
    let status = answer.status();
    let headers = answer.headers().clone();
    let mut reader = Reader::new(answer, MAX_ANSWER_BYTES);
    let reply = loop {
        match reader.next_message().await {
            Ok(Some(notification)) if notification.has("method") => {}
            Err(ReadError::NoRoom(_)) => return Err(Refusal::no_room_for_answer()),
            reply => break reply.ok().flatten().unwrap_or_default(),
        }
    };
    match reply.get("result") {
        Some(result) if status.is_success() => Ok(result),
        _ => Err(refusal(status, reply.get("error")).with_advice(&headers)),
    }
}

/// Reads a response whose status is not a success.
pub async fn refusal_of(answer: Answer) -> Refusal {
    match result_of(answer).await {
        Ok(_) => Refusal::bad_gateway("the upstream gave a result where none was expected"),
        Err(refusal) => refusal,
    }
}

/// An answer without a result, as its client is told of it.
pub fn refusal(status: StatusCode, error: Option<RpcError>) -> Refusal {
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
    /// Not at all.
    pub const NONE: Self = Self {
        ttl_ms: 0,
        is_public: false,
    };
    /// Narrows nothing, as for a member that has no such catalog.
    const NO_PARTS: Self = Self {
        ttl_ms: u64::MAX,
        is_public: true,
    };

    /// Whether it may be kept for any time at all.
    pub fn has_lifetime(self) -> bool {
        self.ttl_ms > 0
    }

    pub fn of(result: &Object) -> Self {
        Self {
            ttl_ms: result.get("ttlMs").unwrap_or(0),
            is_public: result.string("cacheScope").as_deref() == Some("public"),
        }
    }

    /// What holds for a result that is made of these parts. Without any, it gets no lifetime.
    pub fn narrowest(parts: impl Iterator<Item = Self>) -> Self {
        let both = |a: Self, b: Self| Self {
            ttl_ms: a.ttl_ms.min(b.ttl_ms),
            is_public: a.is_public && b.is_public,
        };
        parts.reduce(both).unwrap_or(Self::NO_PARTS)
    }

    /// Makes `result` a complete one with these hints.
    pub fn complete(self, result: Object) -> Object {
        let ttl_ms = if self.ttl_ms == Self::NO_PARTS.ttl_ms {
            0
        } else {
            self.ttl_ms
        };
        result
            .with("resultType", "complete")
            .with("ttlMs", ttl_ms)
            .with(
                "cacheScope",
                if self.is_public { "public" } else { "private" },
            )
    }
}
