//! From a request to the server that answers it: guard, route, read, validate.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::header::{ALLOW, CONTENT_LENGTH, RETRY_AFTER, WWW_AUTHENTICATE};
use http::request::Parts;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::BodyExt;
use listenmux_wire::{Era, Message, header};
use tower::{Layer, Service};
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer};

use super::{Caller, Reply, guard, listen, relay, reply};
use crate::admission::{MAX_BUFFERED_BYTES, Share};
use crate::auth::{self, audit::Attempt};
use crate::config::Limits;
use crate::gateway::{Gateway, Snapshot};
use crate::refusal::Refusal;
use crate::server::Server;
use crate::telemetry::Record;
use crate::upstream::{Answer, METADATA_PATH};
use crate::{body, bridge};

/// What a request costs before it has any body, counted against [`MAX_BUFFERED_BYTES`].
const REQUEST_OVERHEAD_BYTES: usize = 2048;

/// Marks a request whose client has no way to send `Mcp-Param-*` headers.
#[derive(Clone)]
pub struct Headerless;

pub trait RequestBody: hyper::body::Body<Data = Bytes, Error: Send> + Send + 'static {}
impl<B: hyper::body::Body<Data = Bytes, Error: Send> + Send + 'static> RequestBody for B {}

/// Not `async` itself: each level of `async fn` keeps a copy of the request, and every call would pay to move it.
pub fn handle(gateway: &'static Gateway, request: Request<impl RequestBody>) -> BoxFuture<'static, Response<Reply>> {
    let snapshot = gateway.snapshot.load_full();
    let (head, body) = request.into_parts();
    let config = &snapshot.config;
    match guard::check_host(config, config.bind, &head).and_then(|()| guard::check_origin(config, &head)) {
        Ok(false) => answer(gateway, snapshot, head, body),
        Ok(true) => {
            let cors = CorsLayer::new()
                .allow_origin(AllowOrigin::mirror_request())
                .allow_headers(AllowHeaders::mirror_request())
                .allow_methods([Method::GET, Method::POST, Method::DELETE])
                .expose_headers([header::SESSION_ID, header::PROTOCOL_VERSION, WWW_AUTHENTICATE, RETRY_AFTER])
                .max_age(std::time::Duration::from_secs(600));
            let mut service = cors.layer(tower::service_fn(|request: Request<_>| {
                let (head, body) = request.into_parts();
                answer(gateway, snapshot.clone(), head, body).map(Ok::<_, Infallible>)
            }));
            service.call(Request::from_parts(head, body)).map(|Ok(response)| response).boxed()
        }
        Err(refusal) => std::future::ready(Record::new(&snapshot, &head).finish(gateway, Err(refusal))).boxed(),
    }
}

fn answer(
    gateway: &'static Gateway,
    snapshot: Arc<Snapshot>,
    head: Parts,
    body: impl RequestBody,
) -> BoxFuture<'static, Response<Reply>> {
    let mut record = Record::new(&snapshot, &head);
    Box::pin(async move {
        let outcome = dispatch(gateway, snapshot, head, body, &mut record).await;
        record.finish(gateway, outcome)
    })
}

/// The server at a path, and whether that path is the default route.
fn find(snapshot: &Snapshot, path: &str) -> Result<(Arc<Server>, bool), Refusal> {
    let found = match path.strip_suffix('/').unwrap_or(path) {
        "/mcp" => snapshot.default.clone().map(|server| (server, true)),
        path => {
            path.strip_prefix("/mcp/").and_then(|name| snapshot.exposed(name)).map(|server| (server.clone(), false))
        }
    };
    found.ok_or_else(|| {
        Refusal::new(StatusCode::NOT_FOUND, "unknown path: servers answer at /mcp/<name>, and the default at /mcp")
    })
}

async fn metadata(snapshot: &Snapshot, head: &Parts, route: &str) -> Answer {
    if snapshot.auth.is_some() {
        return Ok(body::json(StatusCode::OK, auth::metadata::document(&snapshot.config, head, route)));
    }
    let (server, _) = find(snapshot, if route.is_empty() { "/mcp" } else { route })?;
    relay::metadata(snapshot, &server).await
}

/// Authentication comes before any 404, so that a stranger learns no route's name.
async fn identify(
    gateway: &'static Gateway,
    snapshot: Arc<Snapshot>,
    head: &Parts,
    record: &mut Record,
) -> Result<Caller, Refusal> {
    let route = find(&snapshot, head.uri.path());
    let server = route.as_ref().ok().map(|(server, _)| server);
    record.routed(server);
    let principal = match &snapshot.auth {
        None => None,
        Some(auth) => Some(auth.authenticate(&head.headers).await.map_err(|denial| {
            let method = header::text(&head.headers, &header::METHOD);
            let attempt = Attempt { server: server.map(AsRef::as_ref), method, ..Attempt::default() };
            attempt.unauthenticated(gateway, &snapshot, head, denial)
        })?),
    };
    record.authenticated(principal.as_deref());
    Ok(Caller::new(snapshot, route?, principal, head))
}

async fn dispatch(
    gateway: &'static Gateway,
    snapshot: Arc<Snapshot>,
    head: Parts,
    body: impl RequestBody,
    record: &mut Record,
) -> Result<Response<Reply>, Refusal> {
    if let Some(route) = head.uri.path().strip_prefix(METADATA_PATH).filter(|_| head.method == Method::GET) {
        return Box::pin(metadata(&snapshot, &head, route)).await.map(reply);
    }
    let caller = identify(gateway, snapshot, &head, record).await?;
    if ![Method::POST, Method::GET, Method::DELETE].contains(&head.method) {
        let refusal = Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "this HTTP method is not part of MCP");
        return Err(refusal.with_header(ALLOW, HeaderValue::from_static("GET, POST, DELETE")));
    }
    let (mut bytes, _buffered) = read_body(gateway, &caller.snapshot.config.limits, &head, body).await?;
    let is_post = head.method == Method::POST;
    if !is_post {
        // Nothing judges such a body, so no server gets it.
        bytes.clear();
    }
    let message = if is_post { Message::parse(&bytes)? } else { Message::default() };
    let era = if is_post { message.era(&head.headers) } else { Era::Legacy };
    record.parsed(&message, &head.headers);
    if era == Era::Modern {
        message.validate(&head.headers)?;
    }
    if is_post {
        caller.authorize(&head, &message, &bytes)?;
    }
    // Without a session, the id that it names could be another client's.
    if message.is("notifications/cancelled") && (era == Era::Modern || !head.headers.contains_key(header::SESSION_ID)) {
        return Ok(reply(body::empty(StatusCode::ACCEPTED)));
    }

    let mut call = caller.outgoing(&head, bytes.clone(), era);
    record.propagate(&mut call.headers);
    match (era, message.id.clone().filter(|_| message.is("subscriptions/listen"))) {
        (Era::Modern, Some(id)) => Box::pin(listen::serve(&caller, call, id, &message)).await,
        (Era::Modern, None) => {
            record.admit_call(&caller, message.is("server/discover"))?;
            let is_headerless = head.extensions.get::<Headerless>().is_some();
            // Freed while it is still in the processor's cache.
            drop(head);
            match is_headerless {
                true => Box::pin(bridge::mirror::call(&caller, call)).await.map(reply),
                false => relay::modern(&caller, call).await.map(reply),
            }
        }
        (Era::Legacy, _) => {
            if head.method != Method::GET {
                // An answer, a cancellation or a DELETE may be what frees a place among the calls.
                let is_request = message.is_batch || (message.id.is_some() && message.method.is_some());
                record.admit_call(&caller, !is_request)?;
            }
            match Box::pin(bridge::takes(&caller, &call, &message)).await? {
                true => Box::pin(bridge::serve(caller, call, &message)).await,
                false => Box::pin(relay::legacy(&caller, call)).await.map(reply),
            }
        }
    }
}

async fn read_body(
    gateway: &'static Gateway,
    limits: &Limits,
    head: &Parts,
    body: impl RequestBody,
) -> Result<(Bytes, Share), Refusal> {
    let limit = *limits.max_body_size;
    let too_large = || {
        Refusal::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the body is too large: limits.max_body_size is {limit} bytes"),
        )
    };
    let no_room = || Refusal::busy(StatusCode::SERVICE_UNAVAILABLE, "too many request bytes are buffered");
    if header::text(&head.headers, &CONTENT_LENGTH).and_then(|length| length.parse::<usize>().ok()) > Some(limit) {
        return Err(too_large());
    }
    let room = MAX_BUFFERED_BYTES.max(limit.saturating_mul(2));
    let mut share = Share::take(&gateway.admission.buffered, REQUEST_OVERHEAD_BYTES, room).ok_or_else(no_room)?;
    let read = async {
        let (mut body, mut whole) = (pin!(body), BytesMut::new());
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|_| Refusal::new(StatusCode::BAD_REQUEST, "the body was cut short"))?;
            let data = frame.into_data().unwrap_or_default();
            if whole.len() + data.len() > limit {
                return Err(too_large());
            }
            if !share.grow(data.len(), room) {
                return Err(no_room());
            }
            if whole.is_empty() && body.is_end_stream() {
                return Ok(data);
            }
            whole.extend_from_slice(&data);
        }
        Ok(whole.freeze())
    };
    let too_slow =
        |_| Refusal::new(StatusCode::REQUEST_TIMEOUT, "the body did not arrive within limits.request_timeout");
    let bytes = tokio::time::timeout(*limits.request_timeout, read).await.map_err(too_slow)??;
    Ok((bytes, share))
}
