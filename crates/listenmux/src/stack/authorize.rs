//! The layer that applies access rules to a request's body.

use listenmux_auth::{Attempt, Audit, Denial, Rights, check_one_reading, metadata};
use listenmux_upstream::Refusal;
use listenmux_wire::Era;

use super::around::Next;
use super::parse::Parsed;
use crate::bridge;
use crate::reply::Outcome;

pub async fn authorize(
    audit: &Audit,
    parsed: Box<Parsed>,
    mut next: impl Next<Box<Parsed>>,
) -> Outcome {
    if let Some(rights) = &parsed.caller.rights
        && parsed.head.method == http::Method::POST
    {
        judge(audit, rights, &parsed)?;
    }
    next.call(parsed).await
}

/// The answer is the same whether or not what the request names exists.
fn judge(audit: &Audit, rights: &Rights, parsed: &Parsed) -> Result<(), Refusal> {
    let Parsed {
        caller,
        head,
        request,
        ..
    } = parsed;
    let params = request.params();
    let principal = caller.principal.as_deref();
    let deny = |denial| {
        let target = request
            .method()
            .and_then(|method| listenmux_auth::target(method, &params));
        let attempt = Attempt {
            server: Some(&caller.server.name),
            principal,
            method: request.method().map(|method| method.name()),
            name: target.as_ref().map(|(_, name)| name.as_str()),
        };
        audit.denied(&attempt, denial);
    };
    check_one_reading(request).inspect_err(|_| deny(Denial::Ambiguous))?;
    let is_allowed = match request.method() {
        Some(method) => rights.allows_request(method, &params),
        // A legacy client is answering the server, unless it has a method that is no string.
        None => !request.to_object().has("method"),
    };
    if is_allowed {
        return Ok(());
    }
    deny(Denial::Forbidden);
    let needed_scope = match (&caller.server.rules, principal, request.method()) {
        (Some(rules), Some(principal), Some(method)) => {
            rules.scope_needed_for(principal, method, &params)
        }
        _ => None,
    };
    let mut refusal = metadata::forbidden(&caller.snapshot.config, head, needed_scope);
    // A 403 ends some clients' sessions, so they get one only where logging in again would help.
    if needed_scope.is_none()
        && request.id().is_some()
        && parsed.era == Era::Legacy
        && bridge::has_session(caller, &head.headers)
    {
        refusal.status = http::StatusCode::OK;
    }
    Err(refusal)
}
