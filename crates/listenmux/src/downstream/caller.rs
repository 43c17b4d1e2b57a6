//! One client's standing with one server, for the length of a request.

use std::sync::Arc;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, WWW_AUTHENTICATE};
use http::request::Parts;
use http::{HeaderMap, StatusCode, Version};
use listenmux_core::shed::Reason;
use listenmux_core::supervisor;
use listenmux_wire::json::Object;
use listenmux_wire::{Catalog, Era, Filter, Message, RpcError, ambiguity, header};

use crate::admission::{Identity, Seat};
use crate::auth::audit::{Attempt, Denial};
use crate::auth::{self, Principal, Rights, metadata};
use crate::gateway::Snapshot;
use crate::refusal::Refusal;
use crate::scope::Lease;
use crate::server::{Credential, Server, Settings};
use crate::streams::Terms;
use crate::upstream::{Answer, Call, messages};

#[derive(Clone)]
pub struct Caller {
    pub snapshot: Arc<Snapshot>,
    pub server: Arc<Server>,
    pub settings: Arc<Settings>,
    pub credential: Credential,
    pub principal: Option<Arc<Principal>>,
    /// `None` where there are no rules.
    pub rights: Option<Arc<Rights>>,
    pub identity: Identity,
    pub is_via_default: bool,
    /// Whether a stream would hold a descriptor of its own.
    is_socket: bool,
}

impl Caller {
    pub fn new(
        snapshot: Arc<Snapshot>,
        (server, is_via_default): (Arc<Server>, bool),
        principal: Option<Arc<Principal>>,
        head: &Parts,
    ) -> Self {
        let settings = server.settings.load_full();
        let credential = Credential::of(&head.headers, &settings.forwarded);
        let (admission, limits) = (&server.gateway.admission, &snapshot.config.limits);
        let identity = match &principal {
            Some(principal) => admission.identify(limits, Some(&principal.subject)),
            None => admission.identify(limits, Some(&credential).filter(|credential| !credential.is_empty())),
        };
        let rights = settings.rights_of(principal.as_deref());
        let is_socket = head.version != Version::HTTP_2;
        Self { snapshot, server, settings, credential, principal, rights, identity, is_via_default, is_socket }
    }

    /// The request as the server may see it.
    pub fn outgoing(&self, head: &Parts, body: Bytes, era: Era) -> Call {
        let mut headers = HeaderMap::with_capacity(head.headers.len() + 2);
        for (name, value) in head.headers.iter().filter(|(name, _)| header::is_protocol(name)) {
            headers.append(name, value.clone());
        }
        headers.extend(self.credential.headers());
        if self.rights.is_some() && !body.is_empty() {
            // Another charset would make the server read other text than was judged.
            headers.insert(CONTENT_TYPE, header::JSON);
        }
        Call { method: head.method.clone(), headers, body, era }
    }

    /// Judges a message by its body. The answer is the same whether or not what it names exists.
    pub fn authorize(&self, head: &Parts, message: &Message<'_>, body: &[u8]) -> Result<(), Refusal> {
        let Some(rights) = &self.rights else { return Ok(()) };
        let (method, params) = (message.method.as_deref(), message.params());
        let deny = |denial| {
            let name = method.and_then(|method| auth::target(method, &params)).map(|(_, name)| name);
            let attempt = Attempt {
                server: Some(&self.server),
                principal: self.principal.as_deref(),
                method,
                name: name.as_deref(),
            };
            attempt.record(self.server.gateway, denial);
        };
        let unbatched =
            if message.is_batch { Err(RpcError::invalid_request("batches are not allowed")) } else { Ok(()) };
        unbatched.and_then(|()| ambiguity::check(body)).inspect_err(|_| deny(Denial::Ambiguous))?;
        // Without a method, a legacy client is answering the server.
        let is_response = || Object::parse(body).is_some_and(|message| !message.has("method"));
        if method.map_or_else(is_response, |method| rights.allows_request(method, &params)) {
            return Ok(());
        }
        deny(Denial::Forbidden);
        let refusal = Refusal::new(StatusCode::FORBIDDEN, "this request is not allowed");
        let rules = self.settings.rules.as_ref().zip(self.principal.as_ref()).zip(method);
        Err(match rules.and_then(|((rules, principal), method)| rules.scope_needed_for(principal, method, &params)) {
            Some(scope) => {
                let challenge =
                    metadata::challenge(&self.snapshot.config, head, Denial::Forbidden, std::slice::from_ref(scope));
                refusal.with_header(WWW_AUTHENTICATE, challenge)
            }
            None => refusal,
        })
    }

    /// The part of a filter that the client may hear.
    pub fn audible(&self, filter: Filter) -> Filter {
        match &self.rights {
            Some(rights) => filter.narrowed(|key| rights.allows_key(key)),
            None => filter,
        }
    }

    /// Makes an authorized call. Rules apply after the cache, so all clients share it.
    pub async fn call(&self, call: Call) -> Answer {
        match self.rights.clone().filter(|_| call.has_cache_hints() || call.era == Era::Legacy) {
            Some(rights) => Box::pin(self.narrowed_call(rights, call)).await,
            None => self.server.call(&self.settings, &self.credential, call).await,
        }
    }

    async fn narrowed_call(&self, rights: Arc<Rights>, call: Call) -> Answer {
        // Precise waking must know every version of a list that was served.
        let request = Object::parse(&call.body).unwrap_or_default();
        let catalog = request.string("method").and_then(|method| Catalog::of_method(&method));
        let watched = catalog.zip(self.server.scope(&self.credential));
        let watched = watched.map(|(catalog, scope)| (catalog, scope.announcements(catalog.list()), scope));
        let cursor: Option<String> = request.object("params").get("cursor");
        let response = self.server.call(&self.settings, &self.credential, call).await?;
        messages::rewrite(response, move |message| {
            let is_shown = auth::narrow(&rights, message);
            if let Some((catalog, announcements, scope)) = &watched
                && let Some(items) = message.object("result").get::<Vec<_>>(catalog.items_field())
            {
                scope.served(*catalog, cursor.as_deref(), &rights, &items, *announcements);
            }
            is_shown
        })
        .await
    }

    /// Waits until the client's scope covers an audible filter.
    pub async fn join(&self, filter: &Filter) -> Result<Lease, supervisor::Denial<Arc<Refusal>>> {
        let mut lease = self.server.join(&self.credential, filter).await?;
        if self.rights.is_some() {
            lease.look_through(self.rights.as_ref());
            lease.await_views().await;
        }
        Ok(lease)
    }

    /// Admits the request as a stream, or says why it is shed.
    pub fn seat(&self) -> Result<(Seat, Terms), Reason> {
        let (admission, limits) = (&self.server.gateway.admission, &self.snapshot.config.limits);
        Ok((admission.seat(limits, &self.server, self.identity, self.is_socket)?, Terms::new(self)))
    }
}
