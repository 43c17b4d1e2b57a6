//! The layers that find the route and the caller.

use std::sync::Arc;

use http::request::Parts;
use http::{Method, StatusCode};
use listenmux_auth::Principal;
use listenmux_auth::{Attempt, Audit, metadata};
use listenmux_core::budget::Kind;
use listenmux_upstream::http_transport::METADATA_PATH;
use listenmux_upstream::{Answer, Refusal, answer};
use listenmux_wire::header;

use super::RequestBody;
use super::around::Next;
use super::record::Arrived;
use crate::admission::{Admission, Allowance, CALL_BYTES, Tenant};
use crate::caller::{Caller, Route};
use crate::rates::Quota;
use crate::relay;
use crate::reply::{self, Outcome};
use crate::snapshot::Snapshot;
use crate::telemetry::Record;

/// A request whose caller is known, and whose body is yet to be read.
pub struct Identified {
    pub caller: Caller,
    pub head: Parts,
    pub body: RequestBody,
    pub record: Record,
}

/// What follows `/mcp/`.
fn route_name(path: &str) -> Option<&str> {
    path.strip_suffix('/').unwrap_or(path).strip_prefix("/mcp/")
}

fn find(snapshot: &Snapshot, path: &str) -> Option<Route> {
    let is_default = matches!(path, "/mcp" | "/mcp/");
    let server = match route_name(path) {
        Some(name) => snapshot.exposed(name),
        None => snapshot.default.as_ref().filter(|_| is_default),
    };
    Some(Route {
        server: server?.clone(),
        is_default,
    })
}

fn unknown_path() -> Refusal {
    let problem = "unknown path: servers answer at /mcp/<name>, and at /mcp only if there is just one, or `default` is set";
    Refusal::new(StatusCode::NOT_FOUND, problem)
}

/// Answers requests for OAuth protected-resource metadata.
pub async fn serve_metadata(
    admission: &'static Admission,
    arrived: Box<Arrived>,
    mut next: impl Next<Box<Arrived>>,
) -> Outcome {
    let (snapshot, head) = (&arrived.snapshot, &arrived.head);
    let answer = match head
        .uri
        .path()
        .strip_prefix(METADATA_PATH)
        .filter(|_| head.method == Method::GET)
    {
        None => return next.call(arrived).await,
        Some(path) if snapshot.auth.is_some() => answer::json(
            StatusCode::OK,
            metadata::document(&snapshot.config, head, path),
        ),
        Some(path) => {
            let tenant = Tenant {
                identity: None,
                account: arrived.from.clone(),
            };
            let charge = tenant.account.charge(Kind::Requests, CALL_BYTES)?;
            arrived.record.hold(charge);
            Box::pin(metadata_of_server(admission, snapshot, path, &tenant)).await?
        }
    };
    Ok(reply::with_answer(answer))
}

/// Without `auth`, a client logs in wherever the server says.
async fn metadata_of_server(
    admission: &'static Admission,
    snapshot: &Snapshot,
    path: &str,
    tenant: &Tenant,
) -> Result<Answer, Refusal> {
    let route = find(snapshot, if path.is_empty() { "/mcp" } else { path });
    let server = route.ok_or_else(unknown_path)?.server;
    let no_login = || Refusal::new(StatusCode::NOT_FOUND, "this route asks for no credential");
    let server = server.login_server().ok_or_else(no_login)?;
    let limits = &snapshot.config.limits;
    let quotas = Vec::from_iter(server.quota().into_iter().chain(Quota::of_all(limits)));
    let in_flight = admission
        .call(limits, tenant, &quotas, Allowance::Calls)
        .await?;
    let answer = relay::end_to_end(server.upstream.metadata().await?);
    Ok(answer.map(|content| content.holding(in_flight)))
}

pub async fn authenticate(
    admission: &'static Admission,
    audit: &Audit,
    arrived: Box<Arrived>,
    mut next: impl Next<Box<Identified>>,
) -> Outcome {
    let route = find(&arrived.snapshot, arrived.head.uri.path());
    let server = route.as_ref().map(|route| &route.server);
    arrived.record.routed(server);
    let mut principal = None;
    if let Some(auth) = &arrived.snapshot.auth {
        let (head, from) = (&arrived.head, arrived.from.owner());
        let authenticating = auth.authenticate(&head.headers, route_name(head.uri.path()), from);
        let authenticated = Box::pin(authenticating).await.map_err(|denial| {
            let attempt = Attempt {
                server: server.map(|server| &*server.name),
                method: header::text(&head.headers, &header::METHOD),
                ..Attempt::default()
            };
            audit.denied(&attempt, denial);
            metadata::unauthenticated(&arrived.snapshot.config, head, denial)
        })?;
        arrived.record.authenticated(&authenticated);
        principal = Some(authenticated);
    }
    // Only now is an unknown path refused, so that a stranger learns no route's name.
    let identified = identify(
        admission,
        arrived,
        route.ok_or_else(unknown_path)?,
        principal,
    );
    next.call(identified).await
}

/// Frees the box now, and not after the call.
fn identify(
    admission: &'static Admission,
    arrived: Box<Arrived>,
    route: Route,
    principal: Option<Arc<Principal>>,
) -> Box<Identified> {
    let Arrived {
        snapshot,
        head,
        body,
        from,
        address,
        record,
    } = *arrived;
    Box::new(Identified {
        caller: Caller::new(admission, snapshot, route, principal, &head, from, address),
        head,
        body,
        record,
    })
}
