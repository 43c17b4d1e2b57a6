//! A group: several servers presented as one, behind the same seams as any other.

mod discover;
mod items;
mod listen;
mod lists;
mod memory;
mod prefixes;
mod tasks;

use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::StatusCode;
use listenmux_config::{Naming, outer_uri};
use listenmux_core::budget::Account;
use listenmux_wire::json::Object;
use listenmux_wire::{Key, List, Method, RpcError, code};

pub use self::memory::Memory;
use crate::answer::{self, Answer};
use crate::call::{Call, RequestParts};
use crate::credential::Credential;
use crate::fault::Fault;
use crate::refusal::Refusal;
use crate::seams::{Ask, Calls, Context, Listen, Source, Upstream};
use crate::{messages, rpc};

/// A server as its group uses it: through its cache, and on the listen that all its clients share.
pub trait Member: Calls + Source {
    fn name(&self) -> &str;

    /// Whether it is a child that has yet to answer for the first time.
    fn is_starting(&self) -> bool;

    /// Whether the server's listen already covers a key.
    fn covers(&self, credential: &Credential, key: &Key) -> bool;

    /// Tells the server's listeners of a change that it has announced on a call's stream.
    fn overhear(&self, credential: &Credential, key: Key);

    /// Counts a client's call or list against its own limits.
    fn admit_call(&self) -> BoxFuture<'_, Result<(), Refusal>>;
}

/// One group under one configuration.
pub struct Group {
    name: Arc<str>,
    naming: Arc<Naming>,
    /// In the order of `naming.members`.
    members: Vec<Arc<dyn Member>>,
    memory: Arc<Memory>,
    account: Account,
}

impl Group {
    /// `memory` may come from the group that this one replaces.
    pub fn new(
        context: &Context,
        naming: Arc<Naming>,
        members: Vec<Arc<dyn Member>>,
        memory: Arc<Memory>,
    ) -> Self {
        Self {
            name: context.name.clone(),
            account: context.account.clone(),
            naming,
            members,
            memory,
        }
    }

    /// The place of the member that a name belongs to, and its own name for the thing.
    fn resolve(&self, list: List, name: &str) -> Option<(usize, String)> {
        let (member, own) = self.naming.inner(list, name)?;
        Some((self.naming.members.get_index_of(member)?, own))
    }

    /// Takes the prefix off a field, and returns the member that it named.
    fn unprefix(
        &self,
        object: &mut Object,
        list: List,
        field: &str,
    ) -> Result<&Arc<dyn Member>, RpcError> {
        let unknown = || {
            RpcError::invalid_params(
                "unknown prefix: names in a group are <server>__<name>, and URIs <server>+<uri>",
            )
        };
        let (at, own) = object
            .string(field)
            .and_then(|name| self.resolve(list, &name))
            .ok_or_else(unknown)?;
        object.set(field, own);
        self.members.get(at).ok_or_else(unknown)
    }

    async fn serve(&self, call: Call) -> Result<Answer, Fault> {
        let Some(request) = call.parts()? else {
            self.notify_isolated(&call).await;
            return Ok(answer::empty(StatusCode::ACCEPTED));
        };
        let result = match request.method {
            Method::List(catalog) => self.list(catalog, &request.params, &call).await?,
            Method::Discover => self.discover(&request.params, &call.credential).await,
            Method::Listen => return self.answer_listen(request, &call).await,
            _ => return self.route(request, call).await,
        };
        Ok(answer::one(
            StatusCode::OK,
            messages::result(&request.id, result),
        ))
    }

    /// A member can tell whose notification it is only if the client has an instance of its own.
    async fn notify_isolated(&self, call: &Call) {
        for member in &self.members {
            let credential = call.credential.of_member(member.name());
            if credential.client().is_some() {
                // Nobody waits for what becomes of a notification.
                let _ = member.call(call.clone().made_as(&credential)).await;
            }
        }
    }

    /// Sends a request to the member that its name, URI or task belongs to.
    async fn route(&self, request: RequestParts, call: Call) -> Result<Answer, Fault> {
        let RequestParts {
            id,
            method,
            mut params,
        } = request;
        let member = match method {
            Method::CallTool => self.unprefix(&mut params, List::Tools, "name"),
            Method::GetPrompt => self.unprefix(&mut params, List::Prompts, "name"),
            Method::ReadResource => self.unprefix(&mut params, List::Resources, "uri"),
            _ if method.is_about_task() => self.unprefix(&mut params, List::Resources, "taskId"),
            Method::Complete => params.edit("ref", |reference| {
                match reference.string("type").as_deref() {
                    Some("ref/prompt") => self.unprefix(reference, List::Prompts, "name"),
                    _ => self.unprefix(reference, List::Resources, "uri"),
                }
            }),
            _ => {
                let message = "a group cannot tell which server this method is for";
                let error = RpcError::new(code::METHOD_NOT_FOUND, message);
                return Err(Refusal::rpc(StatusCode::NOT_FOUND, error).into());
            }
        }?;
        member.admit_call().await?;
        let credential = call.credential.of_member(member.name());
        let own = rpc::modern(call.headers, id, &method, params).made_as(&credential);
        let answer = member.call(own.paid_by(call.payer)).await?;

        let member = member.clone();
        let add_prefixes = move |message: &mut Object| {
            if message.has("result") {
                message.edit("result", |result| {
                    prefixes::prefix_result(member.name(), result)
                });
            } else if let Some(key) = messages::announced_in(message) {
                if let Some(uri) = key.uri() {
                    message.edit("params", |params| {
                        params.set("uri", outer_uri(member.name(), uri))
                    });
                }
                member.overhear(&credential, key);
            }
            true
        };
        Ok(messages::rewrite(answer, add_prefixes).await?)
    }
}

impl Calls for Group {
    fn account(&self) -> Option<&Account> {
        Some(&self.account)
    }

    fn call(&self, call: Call) -> BoxFuture<'_, Result<Answer, Fault>> {
        Box::pin(self.serve(call))
    }
}

impl Source for Group {
    fn listen(&self, ask: Ask) -> BoxFuture<'_, Result<Listen, Fault>> {
        Box::pin(self.open(ask))
    }
}

impl Upstream for Group {}
