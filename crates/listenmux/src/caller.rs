//! One client's standing with one server, for the length of a request.

use std::net::IpAddr;
use std::num::NonZeroU64;
use std::sync::Arc;

use futures_util::TryFutureExt;
use futures_util::future::Either;
use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{HeaderMap, Version};
use listenmux_auth::{Principal, Rights};
use listenmux_config::{Isolate, Limits};
use listenmux_core::budget::Account;
use listenmux_core::shed::Reason;
use listenmux_core::supervisor::Denial;
use listenmux_hub::who::Who;
use listenmux_hub::{Lease, StreamPermit, Terms};
use listenmux_runtime::fingerprint;
use listenmux_upstream::{
    Answer, Call, Calls, Credential, Fault, IsolatedClient, Refusal, messages,
};
use listenmux_wire::json::Object;
use listenmux_wire::{Era, Filter, Method, Request, header};

use crate::admission::{Admission, Allowance, CallPermit, Tenant};
use crate::handles::Handles;
use crate::rates::Quota;
use crate::server::Server;
use crate::shared::keys;
use crate::snapshot::Snapshot;

/// Where a path leads.
pub struct Route {
    pub server: Arc<Server>,
    /// Whether the path was `/mcp`.
    pub is_default: bool,
}

#[derive(Clone)]
pub struct Caller {
    pub snapshot: Arc<Snapshot>,
    pub server: Arc<Server>,
    pub credential: Credential,
    pub principal: Option<Arc<Principal>>,
    /// `None` where there are no rules.
    pub rights: Option<Arc<Rights>>,
    pub tenant: Tenant,
    pub address: IpAddr,
    /// What the client calls itself. Only a request that may open a stream or a session has it.
    pub client_name: Option<Arc<str>>,
    admission: &'static Admission,
    is_via_default: bool,
    /// Whether a stream would hold a descriptor of its own.
    is_socket: bool,
}

/// An identity is a subject, or else a forwarded credential. A client without one is known by its address.
fn tenant_of(principal: Option<&Principal>, credential: &Credential, address: Account) -> Tenant {
    let account = match principal {
        Some(principal) => (address.budget()).account(fingerprint::of(&principal.subject)),
        None if credential.size() > 0 => address.unproven(fingerprint::of(credential)),
        None => {
            return Tenant {
                identity: None,
                account: address,
            };
        }
    };
    Tenant {
        identity: NonZeroU64::new(account.owner()),
        account,
    }
}

impl Caller {
    pub fn new(
        admission: &'static Admission,
        snapshot: Arc<Snapshot>,
        route: Route,
        principal: Option<Arc<Principal>>,
        head: &Parts,
        from: Account,
        address: IpAddr,
    ) -> Self {
        let known = snapshot.auth.as_ref().zip(principal.as_deref());
        let credential = route.server.credential_of(&head.headers, known);
        let tenant = tenant_of(principal.as_deref(), &credential, from);
        Self {
            address,
            client_name: None,
            rights: route.server.rights_of(principal.as_deref()),
            snapshot,
            server: route.server,
            credential,
            principal,
            admission,
            tenant,
            is_via_default: route.is_default,
            is_socket: head.version != Version::HTTP_2,
        }
    }

    pub fn limits(&self) -> &Limits {
        &self.snapshot.config.limits
    }

    /// Finds the client's own instance, where the server has those. `session` is the id of its legacy session.
    pub fn introduce(&mut self, session: Option<&str>, capabilities: impl FnOnce() -> Object) {
        if !self.server.isolates() {
            return;
        }
        let capabilities = Arc::new(capabilities());
        let user = self.tenant.identity.map(|identity| identity.get().into());
        let client = |by| {
            let session = session.filter(|_| by == Isolate::Session);
            let key = session.map(|id| keys::name_of(id.as_bytes())).or(user)?;
            Some(IsolatedClient {
                key,
                capabilities: capabilities.clone(),
            })
        };
        self.credential = self.server.isolate(self.credential.clone(), &client);
    }

    /// The request as the server may see it.
    pub fn outgoing(&self, head: &Parts, request: Request, era: Era) -> Call {
        // The limit on a request's head keeps it far below the size at which a map is full.
        let mut headers = HeaderMap::try_with_capacity(head.headers.len() + 2).unwrap_or_default();
        for (name, value) in &head.headers {
            if header::is_protocol(name) {
                let _ = headers.try_append(name, value.clone());
            }
        }
        if self.rights.is_some() && !request.body().is_empty() {
            // Another charset would make the server read other text than was judged.
            headers.insert(CONTENT_TYPE, header::JSON);
        }
        Call {
            verb: head.method.clone(),
            headers,
            request,
            era,
            credential: self.credential.clone(),
            is_direct: true,
            payer: None,
        }
    }

    /// The part of a filter that the client may hear.
    pub fn audible(&self, filter: Filter) -> Filter {
        match &self.rights {
            Some(rights) => filter.narrowed(|key| rights.allows_key(key)),
            None => filter,
        }
    }

    /// `None` where the call's task ids and `requestState` pass as they are.
    pub fn handles(&self, call: &Call) -> Option<Handles> {
        Handles::of(&self.snapshot, self.principal.as_deref(), call)
    }

    /// Makes an authorized call.
    pub fn call(&self, call: Call) -> impl Future<Output = Result<Answer, Refusal>> {
        match self.handles(&call) {
            Some(handles) => Either::Left(Box::pin(self.sealed_call(handles, call))),
            None => Either::Right(self.open_call(call)),
        }
    }

    async fn sealed_call(&self, handles: Handles, call: Call) -> Result<Answer, Refusal> {
        let answer = self.open_call(handles.open(call)?).await?;
        handles.seal(answer).await
    }

    /// Rules apply after the cache, so all clients share it.
    fn open_call(&self, call: Call) -> impl Future<Output = Result<Answer, Refusal>> {
        let call = call
            .made_as(&self.credential)
            .paid_by(Some(self.tenant.account.clone()));
        let may_show_too_much = call.has_cache_hints() || call.era == Era::Legacy;
        match &self.rights {
            Some(rights) if may_show_too_much => {
                Either::Left(Box::pin(self.narrowed_call(rights.clone(), call)))
            }
            _ => Either::Right(self.server.call(call).err_into()),
        }
    }

    async fn narrowed_call(&self, rights: Arc<Rights>, call: Call) -> Result<Answer, Refusal> {
        // Precise waking must know every version of a list that was served.
        let watched = match (
            call.request.method(),
            self.server.audience.scope(&self.credential),
        ) {
            (Some(Method::List(catalog)), Some(scope)) => {
                Some((*catalog, scope.announcements(catalog.list()), scope))
            }
            _ => None,
        };
        let cursor: Option<String> = call.request.params().get("cursor");
        let narrow = move |message: &mut Object| {
            let is_shown = listenmux_auth::narrow(&rights, message);
            if let Some((catalog, announcements, scope)) = &watched
                && let Some(items) = message
                    .object("result")
                    .get::<Vec<_>>(catalog.items_field())
            {
                scope.served(*catalog, cursor.as_deref(), &rights, &items, *announcements);
            }
            is_shown
        };
        messages::rewrite(self.server.call(call).await?, narrow).await
    }

    /// Waits until the client's scope covers an audible filter.
    pub async fn join(&self, filter: &Filter) -> Result<Lease, Denial<Arc<Fault>>> {
        let payer = Some(&self.tenant.account);
        let mut lease = self
            .server
            .audience
            .join(&self.credential, filter, payer)
            .await?;
        if self.rights.is_some() {
            lease.look_through(self.rights.as_ref());
            lease.await_views().await;
        }
        Ok(lease)
    }

    /// The rates that a request counts against, the narrowest first. `members` are those of a group that it concerns.
    fn quotas(&self, members: &[&Arc<Server>]) -> Vec<Quota> {
        let identity = || match &self.principal {
            Some(principal) => Some(principal.subject.as_bytes().to_vec()),
            None => self.tenant.identity.map(|_| self.credential.to_bytes()),
        };
        let servers = [&self.server].into_iter().chain(members.iter().copied());
        let mut quotas = Vec::from_iter(Quota::of_identity(self.limits(), identity));
        quotas.extend(servers.filter_map(|server| server.quota()));
        quotas.extend(Quota::of_all(self.limits()));
        quotas
    }

    /// Admits the request as a call.
    pub async fn admit_call(&self, allowance: Allowance) -> Result<CallPermit, Refusal> {
        let quotas = match allowance {
            Allowance::Calls => self.quotas(&[]),
            Allowance::Reserved => Vec::from_iter(Quota::of_discover(self.limits())),
        };
        self.admission
            .call(self.limits(), &self.tenant, &quotas, allowance)
            .await
    }

    /// Admits the request as a stream, or says why it is shed. A legacy stream has no filter.
    pub async fn admit_stream(
        &self,
        filter: Option<&Filter>,
    ) -> Result<(StreamPermit, Terms), Reason> {
        let members = self.server.limited_members(filter, self.rights.as_deref());
        let quotas = self.quotas(&members);
        let permit = self
            .admission
            .stream(
                self.limits(),
                &self.server,
                &members,
                &self.tenant,
                &quotas,
                self.is_socket,
            )
            .await?;
        let max_age = self.limits().max_stream_age.map(|age| *age);
        let who = Who::new(
            self.address,
            self.client_name.as_deref().unwrap_or_default(),
        );
        let mut terms = Terms::new(who, self.principal.clone(), self.rights.clone(), max_age);
        terms.sharing = self.server.sharing;
        terms.connection = self.server.connection;
        terms.is_via_default = self.is_via_default;
        Ok((permit, terms))
    }
}
