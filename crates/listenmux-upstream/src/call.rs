//! A request on its way to a server.

use http::HeaderMap;
use listenmux_core::budget::Account;
use listenmux_wire::json::Object;
use listenmux_wire::{Era, Id, Method, Request, RpcError};

use crate::credential::Credential;

/// A request, with only those of its headers that belong to the protocol.
#[derive(Clone)]
pub struct Call {
    pub verb: http::Method,
    pub headers: HeaderMap,
    pub request: Request,
    pub era: Era,
    pub credential: Credential,
    /// Whether it is a client's own request on the server's own route.
    pub is_direct: bool,
    /// The client that caused it. `None` for the gateway's own, whose answers are on the server's account.
    pub payer: Option<Account>,
}

/// A modern request, taken apart so that it can be said in other terms.
#[derive(Clone)]
pub struct RequestParts {
    pub id: Id,
    pub method: Method,
    pub params: Object,
}

impl Call {
    /// A GET or a DELETE.
    pub fn bodiless(verb: http::Method, headers: HeaderMap) -> Self {
        Self {
            verb,
            headers,
            request: Request::default(),
            era: Era::Legacy,
            credential: Credential::default(),
            is_direct: false,
            payer: None,
        }
    }

    /// The same call, on the account of the client whose call it stands for.
    pub fn paid_by(self, payer: Option<Account>) -> Self {
        Self { payer, ..self }
    }

    pub fn made_as(self, credential: &Credential) -> Self {
        Self {
            credential: credential.clone(),
            ..self
        }
    }

    /// Whether sending it twice does no harm.
    pub(crate) fn has_no_effect(&self) -> bool {
        match self.request.method() {
            Some(method) => {
                method.has_cache_hints() || matches!(method, Method::Listen | Method::Ping)
            }
            None => self.verb == http::Method::GET,
        }
    }

    /// Whether it is a modern list, read or `server/discover`.
    pub fn has_cache_hints(&self) -> bool {
        self.era == Era::Modern && self.request.method().is_some_and(Method::has_cache_hints)
    }

    /// `None` for a notification. Another revision is refused, since only this one can be translated.
    pub(crate) fn parts(&self) -> Result<Option<RequestParts>, RpcError> {
        let (Some(id), Some(method)) = (self.request.id(), self.request.method()) else {
            return Ok(None);
        };
        self.request.check_version()?;
        Ok(Some(RequestParts {
            id: id.clone(),
            method: method.clone(),
            params: self.request.params(),
        }))
    }
}
