//! A group: several servers presented as one, behind the same seam as any other.

mod listen;
mod lists;
pub mod naming;

use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::{HeaderMap, StatusCode};
use listenmux_wire::json::Object;
use listenmux_wire::{Catalog, List, RpcError, code};

use self::lists::Memory;
use self::naming::Naming;
use super::{Answer, Call, Upstream, messages, rpc};
use crate::body;
use crate::gateway::Gateway;
use crate::refusal::Refusal;
use crate::server::{Credential, Server};

/// Outlives reloads, and looks up its members for each request.
pub struct Group {
    gateway: &'static Gateway,
    name: String,
    memory: Arc<Memory>,
}

/// A member as a group uses it: in the scope that all clients share, and through its cache.
#[derive(Clone)]
struct Member(Arc<Server>);

impl Upstream for Member {
    fn call(&self, call: Call) -> BoxFuture<'_, Answer> {
        Box::pin(async { self.0.call(&self.0.settings.load_full(), &Credential::default(), call).await })
    }
}

/// The group under the configuration in force.
struct Roster {
    naming: Arc<Naming>,
    members: Vec<Member>,
}

impl Roster {
    fn resolve(&self, list: List, name: Option<String>) -> Result<(&Member, String), RpcError> {
        let found = name.and_then(|name| self.naming.inner(list, &name));
        let found =
            found.and_then(|(member, own)| Some((self.members.get(self.naming.members.get_index_of(member)?)?, own)));
        found.ok_or_else(|| {
            RpcError::invalid_params("unknown prefix: names in a group are <server>__<name>, and URIs <server>+<uri>")
        })
    }
}

impl Group {
    pub fn new(gateway: &'static Gateway, name: &str) -> Self {
        Self { gateway, name: name.to_owned(), memory: Arc::default() }
    }

    fn roster(&self) -> Option<Roster> {
        let snapshot = self.gateway.snapshot.load();
        let naming = snapshot.servers.get(&self.name)?.settings.load().naming.clone()?;
        let members =
            naming.members.iter().map(|name| snapshot.servers.get(name).cloned().map(Member)).collect::<Option<_>>()?;
        Some(Roster { naming, members })
    }

    async fn serve(&self, call: Call) -> Answer {
        let Some(request) = rpc::Request::of(&call)? else { return Ok(body::empty(StatusCode::ACCEPTED)) };
        let roster = self.roster().ok_or_else(|| Refusal::bad_gateway("the group is being reconfigured"))?;
        let result = match Catalog::of_method(&request.method) {
            Some(catalog) => lists::merge(&self.memory, &roster, catalog, &request.params).await?,
            None if request.method == "server/discover" => lists::discover(&self.name, &roster, &request.params).await,
            None if request.method == "subscriptions/listen" => {
                return listen::open(self.memory.clone(), roster, request).await;
            }
            None => return route(&roster, request, call.headers).await,
        };
        Ok(body::json(StatusCode::OK, messages::result(&request.id, result).to_line()))
    }
}

/// Sends a request to the member that its name, URI or task belongs to.
async fn route(roster: &Roster, request: rpc::Request, headers: HeaderMap) -> Answer {
    let rpc::Request { id, method, mut params } = request;
    let unprefix = |object: &mut Object, list, field| {
        let (member, own) = roster.resolve(list, object.get(field))?;
        object.set(field, own);
        Ok::<_, RpcError>(member)
    };
    let member = match method.as_str() {
        "tools/call" => unprefix(&mut params, List::Tools, "name"),
        "prompts/get" => unprefix(&mut params, List::Prompts, "name"),
        "resources/read" => unprefix(&mut params, List::Resources, "uri"),
        "tasks/get" | "tasks/update" | "tasks/cancel" => unprefix(&mut params, List::Resources, "taskId"),
        "completion/complete" => params.edit("ref", |reference| match reference.string("type").as_deref() {
            Some("ref/prompt") => unprefix(reference, List::Prompts, "name"),
            _ => unprefix(reference, List::Resources, "uri"),
        }),
        _ => {
            return Err(Refusal::rpc(
                StatusCode::NOT_FOUND,
                RpcError::new(code::METHOD_NOT_FOUND, "a group cannot tell which server this method is for"),
            ));
        }
    }?;
    member.0.gateway.admission.member_call(&member.0)?;
    let response = member.call(rpc::modern(headers, id, &method, params)).await?;
    let name = member.0.name.clone();
    messages::rewrite(response, move |message| {
        if message.has("result") {
            message.edit("result", |result| naming::prefix_result(&name, result));
        }
        true
    })
    .await
}

impl Upstream for Group {
    fn call(&self, call: Call) -> BoxFuture<'_, Answer> {
        Box::pin(self.serve(call))
    }
}
