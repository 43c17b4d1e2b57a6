//! A group: several servers presented as one, behind the same seams as any other.

mod discover;
mod items;
mod listen;
mod lists;
mod prefixes;
mod stand_ins;

use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, StatusCode};
use listenmux_call::home::Home;
use listenmux_call::visit::{Visitor, visit};
use listenmux_call::{
    Answer, Ask, Call, Calls, Credential, Fault, Listen, Owner, Refusal, RequestParts, Source,
    answer, listen as listen_call, messages, rpc,
};
use listenmux_catalog::ServerCatalog;
use listenmux_config::{Naming, outer_uri};
use listenmux_core::budget::Account;
use listenmux_wire::json::Object;
use listenmux_wire::{Era, Key, List, Method, Request, RpcError, code, header};

pub use self::stand_ins::StandIns;
use crate::upstream::{Context, Upstream};

/// A server as its group uses it: through the pipeline, and on the listen that all its clients share.
pub trait Member: Calls + Source {
    fn name(&self) -> &str;

    fn catalog(&self) -> &ServerCatalog;

    /// Whether the credential leads to a child that has yet to answer for the first time.
    fn is_starting(&self, credential: &Credential) -> bool;

    /// Whether the server's listen already covers a key.
    fn covers(&self, credential: &Credential, key: &Key) -> bool;

    /// Tells the server's listeners of a change that it has announced on a call's stream.
    fn overhear(&self, credential: &Credential, owner: Option<Owner>, key: Key);

    /// Counts a client's list against its own limits, once for all its pages.
    fn admit_list(&self) -> BoxFuture<'_, Result<(), Refusal>>;
}

/// One group under one configuration.
pub struct Group {
    name: Arc<str>,
    naming: Arc<Naming>,
    /// In the order of `naming.members`.
    members: Vec<Arc<dyn Member>>,
    stand_ins: Arc<StandIns>,
    account: Account,
}

impl Group {
    /// `stand_ins` may come from the group that this one replaces.
    pub fn new(
        context: &Context,
        naming: Arc<Naming>,
        members: Vec<Arc<dyn Member>>,
        stand_ins: Arc<StandIns>,
    ) -> Self {
        Self {
            name: context.name.clone(),
            account: context.account.clone(),
            naming,
            members,
            stand_ins,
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

    /// A tool's call, as its member is to get it. That is most requests, and only the name differs, so none is taken apart.
    fn for_owner_of_tool(&self, call: &Call) -> Option<(&Arc<dyn Member>, Request, HeaderValue)> {
        let request = &call.request;
        let is_usual = request.is(&Method::CallTool)
            && request.id().is_some()
            && request.check_version().is_ok()
            && call.home.member.is_none();
        let name = request.name().filter(|_| is_usual)?;
        let (at, own) = self.naming.owner_of_tool(&name)?;
        Some((
            self.members.get(at)?,
            request.renamed(own)?,
            header::encode(own),
        ))
    }

    async fn serve(&self, call: Call) -> Result<Answer, Fault> {
        let Some(request) = call.parts()? else {
            self.notify_isolated(&call).await;
            return Ok(answer::empty(StatusCode::ACCEPTED));
        };
        let result = match request.method {
            Method::List(catalog) => self.list(catalog, &request.params, &call).await?,
            Method::Discover => self.discover(&request.params, &call.credential).await,
            // One with a home is for the tasks of one member.
            Method::Listen if call.home.member.is_none() => {
                let listen = self.open(listen_call::ask_in(&call)?).await?;
                return Ok(listen_call::into_answer(request.id, listen));
            }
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
            if credential.instance().is_some() {
                // Nobody waits for what becomes of a notification.
                let _ = member.call(call.clone().made_as(&credential)).await;
            }
        }
    }

    /// The member that a request's name, URI or task belongs to. The name loses its prefix.
    fn member_for(
        &self,
        request: &mut RequestParts,
        call: &Call,
    ) -> Result<&Arc<dyn Member>, Refusal> {
        let (method, params) = (&request.method, &mut request.params);
        let home = call.home.member.as_deref();
        let member = match method {
            Method::CallTool => self.unprefix(params, List::Tools, "name")?,
            Method::GetPrompt => self.unprefix(params, List::Prompts, "name")?,
            // Only for a caller who uses a member's webhooks directly.
            Method::SubscribeEvents | Method::UnsubscribeEvents => {
                self.unprefix(params, List::Events, "name")?
            }
            Method::ReadResource => self.unprefix(params, List::Resources, "uri")?,
            Method::Complete => params.edit("ref", |reference| {
                match reference.string("type").as_deref() {
                    Some("ref/prompt") => self.unprefix(reference, List::Prompts, "name"),
                    _ => self.unprefix(reference, List::Resources, "uri"),
                }
            })?,
            _ if method.is_about_task() || *method == Method::Listen => {
                let member = self
                    .members
                    .iter()
                    .find(|member| Some(member.name()) == home);
                member.ok_or_else(|| call.not_found())?
            }
            _ => {
                let message = "a group cannot tell which server this method is for";
                let error = RpcError::new(code::METHOD_NOT_FOUND, message);
                return Err(Refusal::rpc(StatusCode::NOT_FOUND, error));
            }
        };
        match home {
            Some(home) if home != member.name() => Err(call.not_found()),
            _ => Ok(member),
        }
    }

    async fn route(&self, mut request: RequestParts, mut call: Call) -> Result<Answer, Fault> {
        let member = self.member_for(&mut request, &call)?;
        let headers = std::mem::take(&mut call.headers);
        let own = rpc::modern(headers, request.id, &request.method, request.params);
        (call.headers, call.request) = (own.headers, own.request);
        pass_to(member, call).await
    }
}

/// Sends a call that has lost its prefixes to a member, and gives the answer its prefixes.
fn pass_to(
    member: &Arc<dyn Member>,
    mut call: Call,
) -> impl Future<Output = Result<Answer, Fault>> {
    call.credential = call.credential.of_member(member.name());
    (call.era, call.is_direct) = (Era::Modern, false);
    let (credential, owner) = (call.credential.clone(), call.owner);
    let answering = member.call(call);
    async move {
        let mut answer = answering.await?;
        let home = answer.extensions_mut().get_or_insert_default::<Home>();
        home.member = Some(member.name().into());

        // A stream is always read, so that the ids of its events, which only the member could resume, stay behind.
        let marks = (!header::is_event_stream(answer.headers())).then(|| &*prefixes::MARKS);
        let member = member.clone();
        let add_prefixes = move |mut message: Object| {
            if let Some(key) = messages::announced_in(&message) {
                if let Some(uri) = key.uri() {
                    message.edit("params", |params| {
                        params.set("uri", outer_uri(member.name(), uri))
                    });
                }
                member.overhear(&credential, owner, key);
            } else {
                prefixes::prefix_message(member.name(), &mut message);
            }
            std::future::ready(Some(message))
        };
        Ok(visit(answer, vec![Visitor::editing(marks, add_prefixes)]).await?)
    }
}

impl Calls for Group {
    fn account(&self) -> Option<&Account> {
        Some(&self.account)
    }

    fn call(&self, mut call: Call) -> BoxFuture<'_, Result<Answer, Fault>> {
        let Some((member, request, name)) = self.for_owner_of_tool(&call) else {
            return Box::pin(self.serve(call));
        };
        call.headers.insert(header::NAME, name);
        // Another charset would make the member read another name.
        call.headers.insert(CONTENT_TYPE, header::JSON);
        call.request = request;
        Box::pin(pass_to(member, call))
    }
}

impl Source for Group {
    fn listen(&self, ask: Ask) -> BoxFuture<'_, Result<Listen, Fault>> {
        Box::pin(self.open(ask))
    }
}

impl Upstream for Group {}
