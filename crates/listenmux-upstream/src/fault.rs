//! A call or a listen that failed, and whose fault that is.

use std::time::Duration;

use http::StatusCode;
use listenmux_core::listen::{Blame, Failure};
use listenmux_wire::{RpcError, code};

use crate::cause::{Cause, Trouble};
use crate::refusal::Refusal;

/// How the message of a failed connection begins.
pub(crate) const UNREACHABLE: &str = "the upstream is unreachable: ";

/// Why a server gave no result.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{refusal}")]
pub struct Fault {
    /// What a client is told.
    pub refusal: Refusal,
    pub failure: Failure,
    pub blame: Blame,
    /// False only if the request certainly did not reach the server, so that another may be asked.
    pub was_sent: bool,
    pub retry_after: Option<Duration>,
    /// `None` if the server has answered.
    pub cause: Option<Cause>,
}

impl Fault {
    /// There was no answer, or a broken one.
    pub fn unreachable(message: impl Into<String>) -> Self {
        Self::unanswered(Cause::Unreachable, Refusal::bad_gateway(message))
    }

    /// There was no answer in time.
    pub fn too_slow(message: impl Into<String>) -> Self {
        Self::unanswered(
            Cause::Timeout,
            Refusal::new(StatusCode::GATEWAY_TIMEOUT, message),
        )
    }

    pub(crate) fn timed_out(server: &str, timeout: Duration) -> Self {
        Self::too_slow(format!(
            "server {server} did not answer within its timeout of {timeout:?}"
        ))
    }

    /// A listen had no ack in time.
    pub fn ack_timed_out() -> Self {
        Self::too_slow("the upstream did not acknowledge within limits.ack_timeout")
    }

    /// The gateway has no credential that the server takes. No endpoint is to blame, and no client.
    pub(crate) fn of_own_credential(message: impl Into<String>) -> Self {
        Self {
            blame: Blame::Credential,
            cause: Some(Cause::Credential),
            ..Refusal::bad_gateway(message).into()
        }
    }

    /// `None` if the server has answered.
    pub fn trouble(&self) -> Option<Trouble> {
        let message = &self.refusal.error.message;
        let detail = message.strip_prefix(UNREACHABLE).unwrap_or(message);
        Some(Trouble::new(self.cause?, detail))
    }

    pub(crate) fn may_have_run(&self) -> bool {
        self.was_sent && self.cause != Some(Cause::Credential)
    }

    fn unanswered(cause: Cause, refusal: Refusal) -> Self {
        Self {
            cause: Some(cause),
            failure: Failure::Unreachable,
            ..refusal.into()
        }
    }
}

/// The one place that gives a status and an error their meaning.
fn classify(refusal: &Refusal) -> (Failure, Blame) {
    match (refusal.status.as_u16(), refusal.error.code) {
        (401, _) => (Failure::Unauthorized, Blame::Credential),
        (403, _) => (Failure::Forbidden, Blame::Credential),
        // Rates are usually limited for each credential.
        (429, _) => (Failure::Busy, Blame::Credential),
        (408 | 500.., _) | (_, code::INTERNAL_ERROR) => (Failure::Busy, Blame::Endpoint),
        // No MCP server has judged the request: one is starting, or a proxy has lost its route.
        (404 | 405 | 410, _) if refusal.is_gateways() => (Failure::Busy, Blame::Endpoint),
        (
            _,
            code::METHOD_NOT_FOUND
            | code::HEADER_MISMATCH
            | code::MISSING_CAPABILITY
            | code::UNSUPPORTED_VERSION,
        ) => (Failure::Unwilling, Blame::Endpoint),
        _ => (Failure::Rejected, Blame::Request),
    }
}

impl From<Refusal> for Fault {
    fn from(refusal: Refusal) -> Self {
        let (failure, blame) = classify(&refusal);
        Self {
            failure,
            blame,
            was_sent: true,
            cause: None,
            retry_after: refusal.retry_after(),
            refusal,
        }
    }
}

impl From<RpcError> for Fault {
    fn from(error: RpcError) -> Self {
        Refusal::from(error).into()
    }
}

impl From<Fault> for Refusal {
    fn from(fault: Fault) -> Self {
        fault.refusal
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn meaning(status: u16, code: Option<i64>) -> (Failure, Blame) {
        let status = StatusCode::from_u16(status).unwrap();
        classify(&Refusal::rpc(
            status,
            RpcError::new(code.unwrap_or(code::gateway(status)), ""),
        ))
    }

    #[test]
    fn a_404_blames_the_request_only_if_an_mcp_server_gave_it() {
        assert_eq!(meaning(404, None), (Failure::Busy, Blame::Endpoint));
        assert_eq!(
            meaning(404, Some(code::METHOD_NOT_FOUND)),
            (Failure::Unwilling, Blame::Endpoint)
        );
        assert_eq!(
            meaning(404, Some(code::INVALID_PARAMS)),
            (Failure::Rejected, Blame::Request)
        );
    }

    #[test]
    fn a_credentials_trouble_is_not_the_endpoints() {
        for status in [401, 403, 429] {
            assert_eq!(
                meaning(status, Some(code::INTERNAL_ERROR)).1,
                Blame::Credential
            );
        }
        assert_eq!(
            meaning(200, Some(code::INTERNAL_ERROR)),
            (Failure::Busy, Blame::Endpoint)
        );
    }
}
