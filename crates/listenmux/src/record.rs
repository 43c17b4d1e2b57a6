//! What is noted of one request: its metrics, its log lines and its span. All are written when it ends.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::header::USER_AGENT;
use http::request::Parts;
use http::{HeaderMap, StatusCode};
use listenmux_auth::{Arguments, Attempt, Principal};
use listenmux_call::Refusal;
use listenmux_call::visit::Outcome;
use listenmux_config::{Log, Rule};
use listenmux_core::budget::{Account, Charge};
use listenmux_events::Inlets;
use listenmux_runtime::excerpt;
use listenmux_wire::{Id, Method, Request, header};
use parking_lot::Mutex;

use crate::admission::CallPermit;
use crate::server::Server;
use crate::telemetry::{MethodLabel, RequestSpan, is_tracing};

/// Each step adds what it learns. The request ends when the last clone is dropped.
#[derive(Clone)]
pub struct Record(Arc<Mutex<Notes>>);

struct Notes {
    started: Instant,
    server: Option<Arc<Server>>,
    method: MethodLabel,
    id: Option<Id>,
    status: Option<StatusCode>,
    is_call: bool,
    /// A call's place among those in flight.
    in_flight: Option<CallPermit>,
    charge: Option<Charge>,
    lines: Option<Box<Lines>>,
    span: Option<Box<RequestSpan>>,
}

/// What has become of a call that was allowed.
#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    Reply(Outcome),
    Failed,
}

/// What the access log and the audit log say of a request.
#[derive(Clone)]
struct Lines {
    settings: Log,
    address: IpAddr,
    http_method: http::Method,
    path: Option<String>,
    principal: Option<Arc<Principal>>,
    client: Option<String>,
    method: Option<Method>,
    name: Option<String>,
    arguments: Option<Arguments>,
    rule: Option<Arc<str>>,
    /// False once it has been denied, and until a policy has allowed it.
    has_run: bool,
    ending: Option<Ending>,
}

impl Record {
    pub fn new(log: &Log, head: &Parts, address: IpAddr) -> Self {
        let path = || match head.uri.path() {
            // The rest is known only to one server.
            path if path.starts_with(Inlets::PATH) => Inlets::PATH.to_owned(),
            path => excerpt(path).to_owned(),
        };
        let lines = || Lines {
            settings: log.clone(),
            address,
            http_method: head.method.clone(),
            path: log.access.then(path),
            principal: None,
            client: None,
            method: None,
            name: None,
            arguments: None,
            rule: None,
            has_run: true,
            ending: None,
        };
        Self::begin(
            None,
            (*log.access || *log.allowed_calls).then(|| Box::new(lines())),
        )
    }

    /// For one message of a batch. It has the batch's route and caller.
    pub fn of_part(&self, request: &Request, headers: &HeaderMap) -> Self {
        let of_batch = self.0.lock();
        let record = Self::begin(of_batch.server.clone(), of_batch.lines.clone());
        record.parsed(request, headers);
        record
    }

    fn begin(server: Option<Arc<Server>>, lines: Option<Box<Lines>>) -> Self {
        Self(Arc::new(Mutex::new(Notes {
            started: Instant::now(),
            server,
            method: MethodLabel::of(None),
            id: None,
            status: None,
            is_call: false,
            in_flight: None,
            charge: None,
            lines,
            span: None,
        })))
    }

    pub fn routed(&self, server: Option<&Arc<Server>>) {
        self.0.lock().server = server.cloned();
    }

    fn edit_lines(&self, edit: impl FnOnce(&mut Lines)) {
        self.0.lock().lines.as_deref_mut().map(edit);
    }

    pub fn authenticated(&self, principal: &Arc<Principal>) {
        self.edit_lines(|lines| lines.principal = Some(principal.clone()));
    }

    /// Notes what the client calls itself, if it has said so.
    pub fn introduced(&self, name: Option<&str>) {
        self.edit_lines(|lines| {
            lines.client = name
                .map(|name| excerpt(name).to_owned())
                .or(lines.client.take())
        });
    }

    pub fn allowed_by(&self, rule: Option<&Arc<Rule>>) {
        self.edit_lines(|lines| {
            (lines.rule, lines.has_run) = (rule.and_then(|rule| rule.key.0.clone()), true)
        });
    }

    pub fn has_not_run(&self) {
        self.edit_lines(|lines| lines.has_run = false);
    }

    /// The first word holds, since a step further down knows more.
    pub fn ended(&self, ending: Ending) {
        self.edit_lines(|lines| _ = lines.ending.get_or_insert(ending));
    }

    pub fn milliseconds(&self) -> f64 {
        milliseconds(self.0.lock().started.elapsed())
    }

    pub fn parsed(&self, request: &Request, headers: &HeaderMap) {
        let mut notes = self.0.lock();
        notes.id = request.id().cloned();
        notes.method = MethodLabel::of(request.method());
        if let Some(lines) = &mut notes.lines {
            lines.method = request.method().cloned();
            lines.name = request.name().map(|name| excerpt(&name).to_owned());
            if *lines.settings.allowed_calls {
                let own_name = request.client_name();
                let client = own_name.as_deref().or(header::text(headers, &USER_AGENT));
                lines.client = client.map(|client| excerpt(client).to_owned());
                lines.arguments = Arguments::of(request, &lines.settings);
            }
        }
        let server = notes.server.as_ref().map_or("", |server| &server.name);
        notes.span = RequestSpan::start(server, notes.method, request, headers);
    }

    /// The request only wrapped this one, whose name and arguments the lines are to have.
    pub fn stands_for(&self, inner: &Request) {
        self.edit_lines(|lines| {
            lines.name = inner.name().map(|name| excerpt(&name).to_owned());
            if *lines.settings.allowed_calls {
                lines.arguments = Arguments::of(inner, &lines.settings);
            }
        });
    }

    /// The request's id, once it is known.
    pub fn id(&self) -> Option<Id> {
        self.0.lock().id.clone()
    }

    /// `None` without `traces`.
    pub fn span(&self) -> Option<RequestSpan> {
        is_tracing().then(|| self.0.lock().span.as_deref().cloned())?
    }

    /// A call is counted whether or not it was admitted. If it was, it stays in flight until the request ends.
    pub fn count_as_call(&self, admitted: Result<CallPermit, Refusal>) -> Result<(), Refusal> {
        let mut notes = self.0.lock();
        notes.is_call = true;
        notes.in_flight = Some(admitted?);
        Ok(())
    }

    /// Keeps the request's charge until it ends.
    pub fn hold(&self, charge: Charge) {
        self.0.lock().charge = Some(charge);
    }

    /// Returns who pays for the answer, unless the request was refused before it was charged for.
    pub fn answered(&self, status: StatusCode) -> Option<Account> {
        let mut notes = self.0.lock();
        notes.status = Some(status);
        Some(notes.charge.as_ref()?.account().clone())
    }
}

impl Drop for Notes {
    fn drop(&mut self) {
        let taken = self.started.elapsed();
        if let Some(server) = self.server.as_ref().filter(|_| self.is_call) {
            server.metrics.called(self.method, self.status, taken);
        }
        if let Some(span) = self.span.take() {
            span.end(self.status);
        }
        if let Some(lines) = self.lines.as_deref() {
            self.log(lines, milliseconds(taken));
        }
    }
}

fn milliseconds(taken: Duration) -> f64 {
    (taken.as_secs_f64() * 1e6).round() / 1e3
}

impl Notes {
    fn outcome(&self, lines: &Lines) -> &'static str {
        match (lines.ending, self.status) {
            (Some(Ending::Reply(Outcome::Ok)), _) => "ok",
            (Some(Ending::Reply(Outcome::ToolError)), _) => "tool_error",
            (Some(Ending::Reply(Outcome::RpcError)), _) => "rpc_error",
            (Some(Ending::Failed), _) => "failed",
            (None, Some(status)) if !status.is_success() => "failed",
            // A notification has no reply.
            (None, Some(_)) if self.id.is_none() => "ok",
            (None, _) => "cancelled",
        }
    }

    fn log(&self, lines: &Lines, milliseconds: f64) {
        let principal = lines.principal.as_deref();
        let subject = principal.map(|principal| excerpt(&principal.subject));
        let server = self.server.as_ref().map(|server| &*server.name);
        let (method, name) = (
            lines.method.as_ref().map(|method| excerpt(method.name())),
            lines.name.as_deref(),
        );
        let status = self.status.map(|status| status.as_u16());
        if *lines.settings.allowed_calls && self.is_call && lines.has_run && method.is_some() {
            let attempt = Attempt {
                server,
                subject,
                failed_check: None,
                method,
                name,
                address: Some(lines.address),
                client: principal
                    .and_then(Principal::client_id)
                    .or(lines.client.as_deref()),
                rule: lines.rule.as_deref(),
                arguments: lines.arguments.as_ref(),
                milliseconds: Some(milliseconds),
            };
            attempt.log_allowed(self.outcome(lines), status);
        }
        if let Some(path) = &lines.path {
            let (http_method, address) = (
                excerpt(lines.http_method.as_str()),
                lines.address.to_string(),
            );
            tracing::info!(target: "access", http_method, path, subject, server, method, name, status, address, milliseconds);
        }
    }
}
