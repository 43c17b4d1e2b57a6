use std::borrow::Cow;
use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::json::{self, Object};
use crate::{Filter, Id, Message, Method, RpcError, VERSION, envelope};

/// A client's message with its bytes, parsed once and then carried as far as the server.
///
/// The default is the empty body of a GET or a DELETE.
#[derive(Clone, Debug, Default)]
pub struct Request {
    body: Bytes,
    id: Option<Id>,
    method: Option<Method>,
    is_batch: bool,
    /// Where each of these is in `body`, as JSON text.
    name: Span,
    notifications: Span,
    arguments: Span,
    client_info: Span,
    version: Span,
}

/// Empty for a member that is absent, since no JSON value is.
type Span = Range<usize>;

impl Request {
    /// Keeps what was read of `body`. `message` must have been parsed from it.
    pub fn new(body: &Bytes, message: &Message<'_>) -> Self {
        let span = |member: Option<&RawValue>| {
            let text = member?.get();
            let start = text.as_ptr().addr().checked_sub(body.as_ptr().addr())?;
            Some(start..start + text.len())
        };
        Self {
            body: body.clone(),
            id: message.id.clone(),
            method: message.method.as_deref().map(Method::named),
            is_batch: message.is_batch,
            name: span(message.raw_name()).unwrap_or_default(),
            notifications: span(message.notifications()).unwrap_or_default(),
            arguments: span(message.params.arguments).unwrap_or_default(),
            client_info: span(message.params.meta.client_info).unwrap_or_default(),
            version: span(message.params.meta.version).unwrap_or_default(),
        }
    }

    /// Reads a body, with the checks of [`Message::parse`].
    pub fn parse(body: Bytes) -> Result<Self, RpcError> {
        Ok(Self::new(&body, &Message::parse(&body)?))
    }

    /// A message that the gateway has written itself.
    pub fn write(message: &impl Serialize) -> Self {
        let body = Bytes::from(json::to_line(message));
        // What a client's limits would refuse, such as a server's deeply nested state, is still sent as it is.
        Self::parse(body.clone()).unwrap_or(Self {
            body,
            ..Self::default()
        })
    }

    /// The message as it arrived.
    pub fn body(&self) -> &Bytes {
        &self.body
    }

    /// `None` for a notification, and for an id that is not allowed.
    pub fn id(&self) -> Option<&Id> {
        self.id.as_ref()
    }

    /// `None` for a response, a batch or an empty body.
    pub fn method(&self) -> Option<&Method> {
        self.method.as_ref()
    }

    /// Whether it has this method.
    pub fn is(&self, method: &Method) -> bool {
        self.method() == Some(method)
    }

    /// Whether it asks for a listen or for a stream of events.
    pub fn is_stream(&self) -> bool {
        self.method().is_some_and(Method::is_stream)
    }

    pub fn is_about_event(&self) -> bool {
        self.method().is_some_and(Method::is_about_event)
    }

    /// Whether the body is an array of messages.
    pub fn is_batch(&self) -> bool {
        self.is_batch
    }

    /// The tool, prompt, URI, event or task that the request is about.
    pub fn name(&self) -> Option<Cow<'_, str>> {
        json::unquote(self.text(&self.name)?)
    }

    /// The revision named in `_meta`.
    pub fn version(&self) -> Option<Cow<'_, str>> {
        json::unquote(self.text(&self.version)?)
    }

    /// Refuses a revision that the gateway could pass on, but cannot translate or merge.
    pub fn check_version(&self) -> Result<(), RpcError> {
        match self.version().unwrap_or_default().as_ref() {
            VERSION => Ok(()),
            other => Err(RpcError::unsupported_version(other)),
        }
    }

    /// All of `params`, one level deep.
    pub fn params(&self) -> Object {
        envelope::all_params(&self.body)
    }

    /// The arguments of a tool or a prompt, as they were written.
    pub fn arguments(&self) -> Option<&RawValue> {
        serde_json::from_str(self.text(&self.arguments)?).ok()
    }

    /// The same request about another tool, prompt or URI. All its other bytes stay, and none is parsed again.
    ///
    /// `None` if it names nothing.
    pub fn renamed(&self, name: &str) -> Option<Self> {
        let old = Some(&self.name).filter(|span| !span.is_empty())?;
        let quoted = serde_json::to_vec(name).ok()?;
        let (before, after) = (self.body.get(..old.start)?, self.body.get(old.end..)?);
        let new = old.start..old.start + quoted.len();
        let moved = |span: &Span| match span.start >= old.end {
            true => span.start - old.end + new.end..span.end - old.end + new.end,
            false => span.clone(),
        };
        Some(Self {
            body: [before, &quoted, after].concat().into(),
            id: self.id.clone(),
            method: self.method.clone(),
            is_batch: false,
            notifications: moved(&self.notifications),
            arguments: moved(&self.arguments),
            client_info: moved(&self.client_info),
            version: moved(&self.version),
            name: new,
        })
    }

    /// The same request, with changed `params`.
    pub fn edited(&self, edit: impl FnOnce(&mut Object)) -> Self {
        let mut message = self.to_object();
        message.edit("params", edit);
        Self::write(&message)
    }

    /// All of `params._meta`.
    pub fn meta(&self) -> Object {
        self.params().object("_meta")
    }

    /// What the client calls itself in `_meta`.
    pub fn client_name(&self) -> Option<Cow<'_, str>> {
        #[derive(Deserialize)]
        struct Info<'a> {
            #[serde(borrow)]
            name: Cow<'a, str>,
        }
        let info: Info<'_> = serde_json::from_str(self.text(&self.client_info)?).ok()?;
        Some(info.name)
    }

    /// The whole message, one level deep.
    pub fn to_object(&self) -> Object {
        Object::parse(&self.body).unwrap_or_default()
    }

    /// The filter of a listen. The flag tells whether it has a field of some extension.
    pub fn filter(&self, max_uris: usize) -> Result<(Filter, bool), RpcError> {
        let filter = self.text(&self.notifications);
        let filter = filter.and_then(|text| serde_json::from_str(text).ok());
        let filter =
            filter.ok_or_else(|| RpcError::invalid_params("params.notifications is missing"))?;
        Filter::parse(filter, max_uris)
    }

    fn text(&self, span: &Span) -> Option<&str> {
        str::from_utf8(self.body.get(span.clone())?).ok()
    }
}
