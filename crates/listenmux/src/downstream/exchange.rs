//! A valid request on its way to a server.

use std::sync::Arc;

use bytes::Bytes;
use http::HeaderMap;
use http::request::Parts;
use listenmux_core::shed::Reason;
use listenmux_wire::header;

use crate::admission::{Identity, Seat};
use crate::gateway::Snapshot;
use crate::server::{Credential, Server, Settings};
use crate::streams::Terms;
use crate::telemetry::Record;
use crate::upstream::Call;

pub struct Exchange<'a> {
    pub snapshot: &'a Snapshot,
    pub server: &'a Arc<Server>,
    pub settings: Arc<Settings>,
    pub credential: Credential,
    pub identity: Identity,
    /// The request as the server may see it.
    pub call: Call,
    pub record: &'a mut Record,
    is_via_default: bool,
    /// Whether a stream would hold a descriptor of its own.
    is_socket: bool,
}

impl<'a> Exchange<'a> {
    pub fn new(
        snapshot: &'a Snapshot,
        server: &'a Arc<Server>,
        is_via_default: bool,
        is_socket: bool,
        head: Parts,
        body: Bytes,
        record: &'a mut Record,
    ) -> Self {
        let settings = server.settings.load_full();
        let credential = Credential::of(&head.headers, &settings.forwarded);
        let who = Some(&credential).filter(|credential| !credential.is_empty());
        let identity = server.gateway.admission.identify(&snapshot.config.limits, who);
        let mut headers = HeaderMap::with_capacity(head.headers.len() + 2);
        for (name, value) in head.headers.iter().filter(|(name, _)| header::is_protocol(name)) {
            headers.append(name, value.clone());
        }
        headers.extend(credential.headers());
        record.propagate(&mut headers);
        let call = Call { method: head.method, headers, body };
        Self { snapshot, server, settings, credential, identity, call, record, is_via_default, is_socket }
    }

    /// Admits the request as a stream, or says why it is shed.
    pub fn seat(&self) -> Result<(Seat, Terms), Reason> {
        let (admission, limits) = (&self.server.gateway.admission, &self.snapshot.config.limits);
        let seat = admission.seat(limits, self.server, self.identity, self.is_socket)?;
        Ok((seat, Terms::new(self.snapshot, &self.settings, self.is_via_default)))
    }
}
