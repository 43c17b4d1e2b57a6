//! What is noted of one request: its metrics, its access log line and its span. All are written when it ends.

use std::sync::Arc;
use std::time::Instant;

use http::request::Parts;
use http::{HeaderMap, Response, StatusCode};
use listenmux_wire::{Id, Message};

use super::excerpt;
use super::traces::RequestSpan;
use crate::admission::Share;
use crate::auth::Principal;
use crate::body;
use crate::downstream::{Caller, Reply};
use crate::gateway::{Gateway, Snapshot};
use crate::metrics::Method;
use crate::refusal::Refusal;
use crate::server::Server;

pub struct Record {
    started: Instant,
    server: Option<Arc<Server>>,
    method: Method,
    id: Option<Id>,
    status: Option<StatusCode>,
    is_call: bool,
    /// A call's place among those in flight.
    share: Option<Share>,
    access: Option<Box<AccessLine>>,
    span: Option<Box<RequestSpan>>,
}

#[derive(Default)]
struct AccessLine {
    http_method: String,
    path: String,
    subject: Option<String>,
    method: Option<String>,
    name: Option<String>,
}

impl Record {
    pub fn new(snapshot: &Snapshot, head: &Parts) -> Self {
        let access = snapshot.config.log.access.then(|| {
            let (http_method, path) = (excerpt(head.method.as_str()).to_owned(), excerpt(head.uri.path()).to_owned());
            Box::new(AccessLine { http_method, path, ..AccessLine::default() })
        });
        let (started, method) = (Instant::now(), Method::of(None));
        Self { started, server: None, method, id: None, status: None, is_call: false, share: None, access, span: None }
    }

    pub fn routed(&mut self, server: Option<&Arc<Server>>) {
        self.server = server.cloned();
    }

    pub fn authenticated(&mut self, principal: Option<&Principal>) {
        if let Some(access) = &mut self.access {
            access.subject = principal.map(|principal| excerpt(&principal.subject).to_owned());
        }
    }

    pub fn parsed(&mut self, message: &Message<'_>, headers: &HeaderMap) {
        self.id = message.id.clone();
        self.method = Method::of(message.method.as_deref());
        if let Some(access) = &mut self.access {
            access.method = message.method.as_deref().map(|method| excerpt(method).to_owned());
            access.name = message.name().map(|name| excerpt(&name).to_owned());
        }
        let server = self.server.as_ref().map_or("", |server| &server.name);
        self.span = RequestSpan::start(server, self.method, message, headers);
    }

    /// Makes the gateway's span the parent of the server's.
    pub fn propagate(&self, headers: &mut HeaderMap) {
        if let Some(span) = &self.span {
            span.propagate(headers);
        }
    }

    /// Admits the request as a call, which stays in flight for as long as this record lives.
    pub fn admit_call(&mut self, caller: &Caller, is_exempt: bool) -> Result<(), Refusal> {
        self.is_call = true;
        let Caller { snapshot, server, identity, .. } = caller;
        self.share = Some(server.gateway.admission.call(&snapshot.config.limits, server, *identity, is_exempt)?);
        Ok(())
    }

    /// The response. A call's record lives until the end of its body.
    pub fn finish(mut self, gateway: &Gateway, outcome: Result<Response<Reply>, Refusal>) -> Response<Reply> {
        let response = outcome.unwrap_or_else(|refusal| {
            gateway.metrics.refused(refusal.status);
            refusal.into_response(self.id.as_ref()).map(Reply::Body)
        });
        self.status = Some(response.status());
        response.map(|reply| match reply {
            Reply::Body(inner) if self.is_call => Reply::Body(body::holding(inner, self)),
            reply => reply,
        })
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        let seconds = self.started.elapsed().as_secs_f64();
        if let Some(server) = self.server.as_ref().filter(|_| self.is_call) {
            server.metrics.called(self.method, self.status, seconds);
        }
        if let Some(span) = self.span.take() {
            span.end(self.status);
        }
        if let Some(AccessLine { http_method, path, subject, method, name }) = self.access.as_deref() {
            tracing::info!(
                target: "access",
                http_method,
                path,
                subject,
                server = self.server.as_ref().map(|server| server.name.as_str()),
                method,
                name,
                status = self.status.map(|status| status.as_u16()),
                milliseconds = (seconds * 1e6).round() / 1e3,
            );
        }
    }
}
