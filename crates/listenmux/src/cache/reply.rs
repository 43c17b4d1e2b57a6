//! An upstream's reply, read once and given to many under their own ids.

use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, DATE, ETAG, SET_COOKIE};
use http::response::Parts;
use http::{HeaderMap, Response, StatusCode};
use http_body_util::BodyExt;
use listenmux_wire::json::Object;
use listenmux_wire::sse::{Decoder, Item};
use listenmux_wire::{Id, header};

use crate::admission::{Admission, MAX_BUFFERED_BYTES, Share};
use crate::body::{self, Body};

/// A larger answer is neither shared nor stored.
pub(super) const MAX_SHARED_BYTES: usize = 8 << 20;

pub struct SharedReply {
    status: StatusCode,
    headers: HeaderMap,
    /// `result` or `error`.
    member: &'static str,
    /// That member's object, less its opening brace and its `ttlMs`.
    rest: Bytes,
    ttl: Option<Duration>,
    /// When the upstream was asked, which is where a stored reply's age starts.
    asked_at: Instant,
}

impl SharedReply {
    fn new(head: &Parts, reply: &Object, asked_at: Instant) -> Option<Self> {
        let member = ["result", "error"].into_iter().find(|member| reply.has(member))?;
        let mut content: Object = reply.get(member)?;
        if content.string("resultType").is_some_and(|kind| kind != "complete") {
            return None;
        }
        let ttl = content.get("ttlMs").filter(|_| content.0.len() > 1).map(Duration::from_millis);
        if ttl.is_some() {
            content.remove("ttlMs");
        }
        // Copied, since the values point into the connection's read buffer.
        let is_shared =
            |name: &_| ![CONTENT_LENGTH, CONTENT_TYPE, DATE, ETAG, SET_COOKIE, header::SESSION_ID].contains(name);
        let headers = head.headers.iter().filter(|(name, _)| is_shared(name));
        let headers =
            headers.filter_map(|(name, value)| Some((name.clone(), value.as_bytes().try_into().ok()?))).collect();
        Some(Self {
            status: head.status,
            headers,
            member,
            rest: Bytes::from(content.to_line()).slice(1..),
            ttl,
            asked_at,
        })
    }

    pub(super) fn len(&self) -> usize {
        self.rest.len()
    }

    /// How much longer the reply may be served from the store.
    pub(super) fn freshness(&self) -> Option<Duration> {
        let ttl = self.ttl.filter(|_| self.member == "result" && self.status == StatusCode::OK)?;
        ttl.checked_sub(self.asked_at.elapsed()).filter(|left| left.as_millis() > 0)
    }

    /// The reply as JSON, with what remains of its `ttlMs`. The bulk of it is not copied.
    pub(super) fn respond(&self, id: &Id) -> Response<Body> {
        let ttl =
            self.ttl.map(|ttl| format!(r#""ttlMs":{},"#, ttl.saturating_sub(self.asked_at.elapsed()).as_millis()));
        let start = format!(r#"{{"jsonrpc":"2.0","id":{id},"{}":{{{}"#, self.member, ttl.unwrap_or_default());
        let parts = [start.into(), self.rest.clone(), Bytes::from_static(b"}")];
        let mut response = body::empty(self.status);
        *response.headers_mut() = self.headers.clone();
        response.headers_mut().insert(CONTENT_TYPE, header::JSON);
        response.headers_mut().insert(CONTENT_LENGTH, parts.iter().map(Bytes::len).sum::<usize>().into());
        response.map(|_| body::from_stream(stream::iter(parts.map(Ok))))
    }
}

/// Reads a response as far as its reply. Returns the response as if untouched, and the reply if others may have it.
pub(super) async fn capture(
    admission: &'static Admission,
    response: Response<Body>,
    asked_at: Instant,
) -> (Response<Body>, Option<SharedReply>) {
    let (head, body) = response.into_parts();
    let mut decoder = header::is_event_stream(&head.headers).then(|| Decoder::new(MAX_SHARED_BYTES));
    let (mut chunks, mut read) = (body.into_data_stream().fuse(), Vec::new());
    let mut share = Share::take(&admission.buffered, 0, MAX_BUFFERED_BYTES);
    let mut failure = None;
    let reply = 'reading: loop {
        let chunk = match chunks.next().await {
            Some(Ok(chunk)) => chunk,
            Some(Err(error)) => {
                failure = Some(Err(error));
                break None;
            }
            None => break Object::parse(&read),
        };
        read.extend_from_slice(&chunk);
        if read.len() > MAX_SHARED_BYTES
            || !share.as_mut().is_some_and(|share| share.grow(chunk.len(), MAX_BUFFERED_BYTES))
        {
            break None;
        }
        let mut unread = &chunk[..];
        while let Some(Ok(Some(item))) = decoder.as_mut().map(|decoder| decoder.next(&mut unread)) {
            let Item::Data(data) = item else { continue };
            match Object::parse(&data) {
                Some(notification) if notification.has("method") => {}
                reply => break 'reading reply,
            }
        }
    };
    let shared = reply.and_then(|reply| SharedReply::new(&head, &reply, asked_at));
    let replay = stream::iter([Ok(read.into())].into_iter().chain(failure)).chain(chunks);
    (Response::from_parts(head, body::holding(body::from_stream(replay), share)), shared)
}
