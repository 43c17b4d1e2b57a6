//! What an operator can change, by a POST of JSON. Each change is one line in the audit log.

use std::net::IpAddr;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use listenmux_call::{Answer, Fault, Refusal, answer};
use listenmux_hub::inspect::StreamId;
use listenmux_runtime::excerpt;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::runtime::Handle;

use super::access;
use super::status::Status;

pub(super) const PATH: &str = "/actions";
const MAX_BODY_BYTES: usize = 16 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);

/// Each `id` of something to end is one from `clients.json`.
#[derive(Deserialize, Serialize)]
#[serde(tag = "action", rename_all = "snake_case", deny_unknown_fields)]
enum Action {
    EndStream {
        id: String,
    },
    EndSession {
        id: String,
    },
    EndSubscription {
        id: String,
    },
    EndInstance {
        id: String,
    },
    EndLink {
        id: String,
    },
    /// Its `id` is `SERVER/TOOL`, and its `digest` that of the definition that the operator has seen.
    ApproveTool {
        id: String,
        digest: String,
    },
}

/// Whom a change has concerned.
#[derive(Default)]
struct Changed {
    server: Option<String>,
    subject: Option<String>,
}

impl Changed {
    fn of(server: &str, subject: Option<Box<str>>) -> Self {
        Self {
            server: Some(server.to_owned()),
            subject: subject.map(String::from),
        }
    }
}

/// `None` if what it names is not there. After an error, a part of the change may have been stored.
async fn carry_out(status: &Status, action: &Action) -> Result<Option<Changed>, Refusal> {
    Ok(match action {
        Action::EndStream { id } => end_stream(status, id).await,
        Action::EndSession { id } => {
            let ended = status.sessions.end(id, status.peers).await;
            ended.map(|(server, subject)| Changed::of(&server, subject))
        }
        Action::EndSubscription { id } => {
            let ended = status
                .webhooks
                .end(id)
                .await
                .map_err(|fault| fault.refusal)?;
            ended.map(|ended| Changed::of(&ended.server, ended.subject))
        }
        Action::EndInstance { id } => {
            let ended = status.instances().iter().find_map(|all| all.end(id));
            ended.map(|ended| Changed::of(&ended.server, ended.subject))
        }
        Action::EndLink { id } => end_link(status, id).await?,
        Action::ApproveTool { id, digest } => approve_tool(status, id, digest).await?,
    })
}

async fn approve_tool(status: &Status, id: &str, digest: &str) -> Result<Option<Changed>, Refusal> {
    let (server, tool) = id.split_once('/').unwrap_or_default();
    let approving = status
        .stored_policy
        .pins()?
        .approve(server, Some(tool), Some(digest));
    let approved = approving.await.map_err(Fault::from)?;
    Ok(approved.first().map(|_| Changed::of(server, None)))
}

async fn end_stream(status: &Status, id: &str) -> Option<Changed> {
    let ended = status.hubs.end_stream(StreamId::parse(id)?).await?;
    if let Some(mailbox) = &ended.mailbox {
        status.sessions.end_owner_of(mailbox, status.peers).await;
    }
    Some(Changed::of(&ended.server, ended.subject))
}

async fn end_link(status: &Status, id: &str) -> Result<Option<Changed>, Refusal> {
    let servers = status.linked_servers();
    if servers.is_empty() {
        return Ok(None);
    }
    let ended = status.oauth.end_link(&servers, id).await;
    let ended = ended.map_err(|cause| Refusal::busy(StatusCode::SERVICE_UNAVAILABLE, cause))?;
    Ok(ended.map(|link| Changed {
        server: Some(link.server),
        subject: link.subject,
    }))
}

/// `None` if it is too large, too slow or broken off.
pub(super) async fn read_body(body: Incoming) -> Option<Bytes> {
    let reading = Limited::new(body, MAX_BODY_BYTES).collect();
    let read = tokio::time::timeout(BODY_TIMEOUT, reading).await;
    Some(read.ok()?.ok()?.to_bytes())
}

/// Waits for the change, so it is not for a serving thread. It runs to its end even if the operator goes away.
pub(super) fn respond(
    status: &Status,
    headers: &HeaderMap,
    body: Option<&[u8]>,
    address: IpAddr,
) -> Result<Answer, Refusal> {
    access::check_change(&status.current.load().config, headers)?;
    let bad = |problem: String| Refusal::new(StatusCode::BAD_REQUEST, problem);
    let body = body.ok_or_else(|| {
        bad(format!(
            "the body must be whole, and at most {MAX_BODY_BYTES} bytes"
        ))
    })?;
    let action: Action =
        serde_json::from_slice(body).map_err(|error| bad(format!("this is no action: {error}")))?;
    match Handle::current().block_on(carry_out(status, &action)) {
        Ok(Some(changed)) => {
            audit(&action, "ok", &changed, address);
            let answer = json!({"server": changed.server, "subject": changed.subject});
            Ok(answer::json(StatusCode::OK, answer.to_string()))
        }
        Ok(None) => {
            let problem = "it is not there: it has ended or changed, or is on another replica";
            Err(Refusal::new(StatusCode::NOT_FOUND, problem))
        }
        Err(refusal) => {
            audit(&action, "failed", &Changed::default(), address);
            Err(refusal)
        }
    }
}

fn audit(action: &Action, outcome: &str, changed: &Changed, address: IpAddr) {
    let asked = json!(action);
    let member = |name| Some(excerpt(asked.get(name)?.as_str()?));
    tracing::info!(
        target: "audit",
        action = member("action"),
        id = member("id"),
        digest = member("digest"),
        server = changed.server.as_deref(),
        subject = changed.subject.as_deref().map(excerpt),
        outcome,
        address = address.to_string(),
        "operator action",
    );
}
