//! The steps that tell the audit log what became of a call, and how the others tell it of a denial.

use http::header::USER_AGENT;
use http_body_util::BodyExt;
use listenmux_auth::{Arguments, Attempt, Audit, Denial, check_one_reading, target};
use listenmux_call::visit::Visitor;
use listenmux_call::{Content, Fault};
use listenmux_config::Rule;
use listenmux_http::body;
use listenmux_wire::{Method, Request, RpcError, header};

use crate::record::{Ending, Record};
use crate::refusals::{self, Refused};
use crate::step::{Answered, Answering, Client, Next, RoutedCall, Unwrapped};

/// Whether a policy has a say in it.
pub fn is_judged(request: &Request) -> bool {
    matches!(
        request.method(),
        Some(Method::CallTool | Method::GetPrompt | Method::ReadResource)
    )
}

fn audited(routed: &RoutedCall) -> Option<&Client> {
    routed
        .client
        .as_ref()
        .filter(|client| *client.caller.snapshot.config.log.allowed_calls)
}

/// Most failures of a call come with status 200, so only the reply tells.
pub fn note_outcome(routed: Box<RoutedCall>, next: Next) -> Answering {
    let Some(Client { record, caller, .. }) = audited(&routed) else {
        return next.run(routed);
    };
    // With a policy, a call is allowed only once the step that applies it says so.
    if caller.has_policy() && is_judged(&routed.call.request) {
        record.has_not_run();
    }
    if let Some((rights, (list, name))) = caller
        .rights
        .as_ref()
        .filter(|_| !caller.has_policy())
        .zip(target(&routed.call.request))
    {
        record.allowed_by(rights.bearing_on(list, &name).granting());
    }
    let record = record.clone();
    Box::pin(async move {
        let answered = next
            .run(routed)
            .await
            .inspect_err(|fault| note_fault(&record, fault))?;
        Ok(answered.with(Visitor::of_outcome(move |outcome| {
            record.ended(Ending::Reply(outcome))
        })))
    })
}

/// The bridge makes a reply of a failure, which from above looks like the server's own error.
pub fn note_failure(routed: Box<RoutedCall>, next: Next) -> Answering {
    let Some(record) = audited(&routed).map(|client| client.record.clone()) else {
        return next.run(routed);
    };
    if routed.call.lacks_param_headers {
        record.introduced(routed.call.request.client_name().as_deref());
    }
    Box::pin(async move {
        let mut answered: Answered = next
            .run(routed)
            .await
            .inspect_err(|fault| note_fault(&record, fault))?;
        let head = answered.head();
        if head.status().is_server_error() {
            record.ended(Ending::Failed);
        } else if header::is_event_stream(head.headers())
            && let Content::Bytes(body) = head.body_mut()
        {
            let note_break = move |broken| (record.ended(Ending::Failed), broken).1;
            *body = body::boxed(std::mem::take(body).map_err(note_break));
        }
        Ok(answered)
    })
}

fn note_fault(record: &Record, Fault { refusal, .. }: &Fault) {
    record.ended(
        match refusal.is_gateways() || refusal.status.is_server_error() {
            true => Ending::Failed,
            false => Ending::Reply(listenmux_call::visit::Outcome::RpcError),
        },
    );
}

/// `reason` is what the client is told.
pub fn note_denial(
    audit: &Audit,
    client: &Client,
    request: &Request,
    (denial, reason): (Denial, &str),
    rule: Option<&str>,
) {
    client.record.has_not_run();
    let caller = &client.caller;
    // Without `auth`, one who sends a server's token is a user whom the portal could not recognise.
    if let Some(refusals) = &caller.snapshot.refusals
        && (caller.principal.is_some() || caller.tenant.identity.is_none())
    {
        let unwrapped = client
            .head
            .extensions
            .get::<Unwrapped>()
            .filter(|_| denial == Denial::Forbidden);
        let reason = unwrapped.map_or(reason, |unwrapped| unwrapped.refusal);
        let user = refusals::key_of(caller.principal.as_deref(), caller.address);
        refusals.note(
            user,
            Refused::new(&caller.server.name, request, denial, reason),
        );
    }
    with_attempt(client, request, rule, |attempt| {
        audit.denied(attempt, denial)
    });
}

/// Refuses a request that the gateway and its server could read differently, and notes that.
pub fn refuse_if_ambiguous(
    audit: &Audit,
    client: &Client,
    request: &Request,
) -> Result<(), RpcError> {
    check_one_reading(request).inspect_err(|error| {
        note_denial(
            audit,
            client,
            request,
            (Denial::Ambiguous, &error.message),
            None,
        );
    })
}

pub fn note_dry_run(client: &Client, request: &Request, rule: &Rule) {
    with_attempt(client, request, rule.key.0.as_deref(), |attempt| {
        attempt.log_dry_run()
    });
}

fn with_attempt(
    Client {
        caller,
        head,
        record,
    }: &Client,
    request: &Request,
    rule: Option<&str>,
    log: impl FnOnce(&Attempt<'_>),
) {
    let (target, own_name) = (target(request), request.client_name());
    let principal = caller.principal.as_deref();
    let proven_name = principal.and_then(|principal| principal.client_id());
    log(&Attempt {
        server: Some(&caller.server.name),
        subject: principal.map(|principal| &*principal.subject),
        failed_check: None,
        address: Some(caller.address),
        method: request.method().map(|method| method.name()),
        name: target.as_ref().map(|(_, name)| name.as_str()),
        client: proven_name
            .or(own_name.as_deref())
            .or(header::text(&head.headers, &USER_AGENT)),
        rule,
        arguments: Arguments::of(request, &caller.snapshot.config.log).as_ref(),
        milliseconds: Some(record.milliseconds()),
    });
}
