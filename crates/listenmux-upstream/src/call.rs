//! A request on its way to a server.

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};
use listenmux_core::budget::Account;
use listenmux_wire::json::Object;
use listenmux_wire::{Era, Id, Method, Request, RpcError, header};

/// A request, with only the headers that may reach a server.
#[derive(Clone)]
pub struct Call {
    pub verb: http::Method,
    pub headers: HeaderMap,
    pub request: Request,
    pub era: Era,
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
            payer: None,
        }
    }

    /// The same call, on the account of the client whose call it stands for.
    pub fn paid_by(self, payer: Option<Account>) -> Self {
        Self { payer, ..self }
    }

    /// Whether it is a modern list, read or `server/discover`.
    pub fn has_cache_hints(&self) -> bool {
        self.era == Era::Modern && self.request.method().is_some_and(Method::has_cache_hints)
    }

    pub(crate) fn body(&self) -> Bytes {
        self.request.body().clone()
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

/// A client's values of the forwarded headers. Clients share a scope only if these are equal.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Credential(Box<[(HeaderName, HeaderValue)]>);

impl Credential {
    /// A request's values of these headers.
    pub fn of(headers: &HeaderMap, forwarded: &[HeaderName]) -> Self {
        let mut values = Vec::new();
        for name in forwarded {
            values.extend(
                headers
                    .get_all(name)
                    .iter()
                    .map(|value| (name.clone(), value.clone())),
            );
        }
        Self::sorted(values)
    }

    /// The order of a client's headers must not matter.
    fn sorted(mut values: Vec<(HeaderName, HeaderValue)>) -> Self {
        values.sort_by(|(a, _), (b, _)| a.as_str().cmp(b.as_str()));
        Self(values.into())
    }

    /// The credential that a call carries: its headers that are not the protocol's.
    pub fn in_call(call: &Call) -> Self {
        let forwarded = call
            .headers
            .iter()
            .filter(|(name, _)| !header::is_protocol(name));
        Self::sorted(
            forwarded
                .map(|(name, value)| (name.clone(), value.clone()))
                .collect(),
        )
    }

    /// A copy to keep. The values of a request point into its connection's whole read buffer.
    pub fn detached(&self) -> Self {
        let copy = |value: &HeaderValue| {
            HeaderValue::from_bytes(value.as_bytes()).unwrap_or_else(|_| value.clone())
        };
        Self(
            self.0
                .iter()
                .map(|(name, value)| (name.clone(), copy(value)))
                .collect(),
        )
    }

    /// Its values, one to a line.
    pub fn to_bytes(&self) -> Vec<u8> {
        let values: Vec<_> = self.0.iter().map(|(_, value)| value.as_bytes()).collect();
        values.join(&b'\n')
    }

    /// The bytes of its values.
    pub fn size(&self) -> usize {
        self.0.iter().map(|(_, value)| value.len()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn headers(&self) -> impl Iterator<Item = (HeaderName, HeaderValue)> {
        self.0.iter().cloned()
    }
}
