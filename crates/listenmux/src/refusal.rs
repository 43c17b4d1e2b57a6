//! Why a request is not served. Errors become responses here and nowhere else.

use http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use listenmux_wire::{Id, RpcError, code};

use crate::body::{self, Body};

/// The gateway's own refusal, or an upstream's on its way to a client.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{error} (HTTP {}, code {})", status.as_u16(), error.code)]
pub struct Refusal {
    pub status: StatusCode,
    pub error: RpcError,
    /// Whether the request certainly did not reach the server, so that another may be asked.
    pub is_unsent: bool,
    headers: Vec<(HeaderName, HeaderValue)>,
}

impl Refusal {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self::rpc(status, RpcError::new(code::gateway(status), message))
    }

    pub fn rpc(status: StatusCode, error: RpcError) -> Self {
        Self { status, error, is_unsent: false, headers: Vec::new() }
    }

    pub fn bad_gateway(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_GATEWAY, message)
    }

    pub fn too_slow(message: impl Into<String>) -> Self {
        Self::new(StatusCode::GATEWAY_TIMEOUT, message)
    }

    /// Asks the client to come back in a moment.
    pub fn busy(status: StatusCode, message: impl Into<String>) -> Self {
        Self::new(status, message).with_header(RETRY_AFTER, fastrand::u16(1..=3).into())
    }

    pub fn with_header(mut self, name: HeaderName, value: HeaderValue) -> Self {
        self.headers.push((name, value));
        self
    }

    /// Keeps the headers of an upstream's answer that tell a client what to do next.
    pub fn with_advice(mut self, headers: &HeaderMap) -> Self {
        let advice = headers.iter().filter(|(name, _)| [WWW_AUTHENTICATE, RETRY_AFTER].contains(name));
        self.headers.extend(advice.map(|(name, value)| (name.clone(), value.clone())));
        self
    }

    pub fn into_response(self, id: Option<&Id>) -> Response<Body> {
        let mut response = body::json(self.status, self.error.response(id));
        response.headers_mut().extend(self.headers);
        response
    }
}

/// A malformed request.
impl From<RpcError> for Refusal {
    fn from(error: RpcError) -> Self {
        Self::rpc(StatusCode::BAD_REQUEST, error)
    }
}
