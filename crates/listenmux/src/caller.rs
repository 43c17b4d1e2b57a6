//! One client's standing with one server, for the length of a request.

use std::net::IpAddr;
use std::num::NonZeroU64;
use std::sync::Arc;

use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{HeaderMap, StatusCode, Version};
use listenmux_auth::{Principal, Rights};
use listenmux_call::{Call, Credential, Fault, Owner, Refusal};
use listenmux_config::Limits;
use listenmux_core::budget::{Account, Budget};
use listenmux_core::shed::Reason;
use listenmux_core::supervisor::Denial;
use listenmux_hub::inspect::ClientInfo;
use listenmux_hub::{Conditions, Lease, Stream};
use listenmux_policy::{ToolUse, Who};
use listenmux_runtime::{fingerprint, turns};
use listenmux_wire::{Era, Filter, Id, List, Request, header};

use crate::admission::{Admission, Allowance, CallPermit, Tenant};
use crate::rates::Quota;
use crate::server::Server;
use crate::snapshot::Snapshot;
use crate::telemetry::turned_away::{Asked, Asker, Why};

/// The five of a tool's call, and the free place that a map wants before it replaces one.
const USUAL_HEADERS: usize = 6;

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
    pub owner: Owner,
    pub address: IpAddr,
    /// What the client calls itself. Only a request that may open a stream or a session has it.
    pub client_name: Option<Arc<str>>,
    admission: &'static Admission,
    pub is_via_default: bool,
    /// Whether a stream would hold a descriptor of its own.
    is_socket: bool,
}

pub fn account_of(budget: &Arc<Budget>, principal: &Principal) -> Account {
    budget.account(principal.fingerprint())
}

/// An identity is a subject, or else a forwarded credential. A client without one is known by its address.
fn tenant_of(principal: Option<&Principal>, credential: &Credential, address: Account) -> Tenant {
    let account = match principal {
        Some(principal) => account_of(address.budget(), principal),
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
        turns::set_tenant(tenant.account.proven_owner());
        Self {
            owner: Owner {
                user: tenant.identity,
                session: None,
            },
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

    /// Whether more than a name decides on some of its calls.
    pub fn has_policy(&self) -> bool {
        self.server.judges_calls || self.snapshot.hook.is_some()
    }

    pub fn who(&self) -> Who {
        Who(self.principal.clone())
    }

    /// The server that has a tool of the route, and what bears on the client's use of it. The hints are the defaults.
    pub fn use_of_tool(&self, name: &str) -> Option<(&Server, ToolUse)> {
        let (server, tool) = self.server.source_of(List::Tools, name)?;
        let rules = self
            .rights
            .as_ref()
            .map(|rights| rights.bearing_on(List::Tools, name));
        let used = ToolUse {
            who: self.who(),
            server: server.name.clone(),
            changes: server.config.overrides.get(&tool).cloned(),
            tool,
            hints: Default::default(),
            rules: rules.unwrap_or_default(),
        };
        Some((server, used))
    }

    /// Has the credential name the client's own instances. `session` is the id of its bridged session.
    pub fn find_instances(&mut self, session: Option<&str>) {
        self.owner.session = session.and_then(|id| NonZeroU64::new(fingerprint::of(&id)));
        let credential = std::mem::take(&mut self.credential);
        let principal = self.principal.as_deref();
        self.credential = self
            .server
            .with_instances(credential, self.owner, principal);
    }

    /// The same for one modern request, with only the instances that it can reach.
    pub fn find_instances_for(&mut self, request: &Request) {
        let credential = std::mem::take(&mut self.credential);
        let principal = self.principal.as_deref();
        self.credential =
            (self.server).with_instances_for(request, credential, self.owner, principal);
    }

    /// The request as the server may see it.
    pub fn outgoing(&self, head: &Parts, request: Request, era: Era) -> Call {
        let mut headers = HeaderMap::try_with_capacity(USUAL_HEADERS).unwrap_or_default();
        for (name, value) in &head.headers {
            if header::is_protocol(name) {
                // The limit on a request's head keeps it far below the size at which a map is full.
                let _ = headers.try_append(name, value.clone());
            }
        }
        let is_judged = self.rights.is_some() || self.principal.is_some() || self.has_policy();
        if is_judged && !request.body().is_empty() {
            // Another charset would make the server read other text than was judged.
            headers.insert(CONTENT_TYPE, header::JSON);
        }
        Call {
            request,
            era,
            is_direct: true,
            ..Call::bodiless(head.method.clone(), headers)
        }
    }

    /// The part of a filter that the client may hear.
    pub fn audible(&self, filter: Filter) -> Filter {
        match &self.rights {
            Some(rights) => filter.narrowed(|key| rights.allows_key(key)),
            None => filter,
        }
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

    pub fn asker(&self) -> Asker {
        Asker {
            principal: self.principal.clone(),
            client: self.client_name.clone(),
            address: self.address,
        }
    }

    /// Lets an operator find out why the client has no stream.
    pub fn note_no_stream(&self, filter: Option<&Filter>, why: Why) {
        (self.server.turned_away).note(&self.asker(), Asked::Stream, filter, why);
    }

    /// The same for a request for a stream that got an error.
    pub fn note_refusal(&self, refusal: &Refusal) {
        let Refusal { status, error, .. } = refusal;
        let reason = match *status {
            StatusCode::FORBIDDEN => "forbidden",
            _ => "refused",
        };
        let message = match refusal.is_gateways() {
            true => error.message.to_string(),
            false => format!("HTTP {}, code {}", status.as_u16(), error.code),
        };
        let message = Some(message.as_str());
        self.note_no_stream(
            None,
            Why {
                message,
                ..reason.into()
            },
        );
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

    /// Admits the request as a stream that has no lease yet, or says why it is shed. A legacy stream has no filter.
    pub async fn admit_stream(&self, id: Id, filter: Option<&Filter>) -> Result<Stream, Reason> {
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
            .await
            .map_err(|(reason, limit)| {
                self.note_no_stream(
                    filter,
                    Why {
                        limit,
                        ..reason.name().into()
                    },
                );
                reason
            })?;
        let max_age = self.limits().max_stream_age.map(|age| *age);
        let client_info = ClientInfo::new(
            self.address,
            self.client_name.as_deref().unwrap_or_default(),
        );
        let mut conditions = Conditions::new(
            client_info,
            self.principal.clone(),
            self.rights.clone(),
            max_age,
        );
        conditions.user = self.owner.user;
        conditions.sharing = self.server.sharing;
        conditions.connection = self.server.connection;
        conditions.is_via_default = self.is_via_default;
        Ok(Stream {
            id,
            lease: None,
            permit,
            conditions,
            legacy: None,
            push: None,
        })
    }
}
