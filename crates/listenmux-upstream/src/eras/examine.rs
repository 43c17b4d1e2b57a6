//! Asking a server whether it is up.
//!
//! Over Streamable HTTP this opens no session: some servers have room for only one, and it is the client's. A child
//! and a server on the old transport are pinged on the session that the gateway keeps anyway.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::StreamExt;
use http::{HeaderMap, HeaderValue, StatusCode};
use http_body_util::BodyExt;
use listenmux_wire::json::Object;
use listenmux_wire::{Era, Method, RpcError, code, header};
use tokio::time::timeout;

use super::probe::era_of;
use super::{Endpoint, Eras, NOT_INITIALIZED};
use crate::call::Call;
use crate::cause::{Cause, Trouble};
use crate::credential::Credential;
use crate::fault::Fault;
use crate::health::{Finding, Profile};
use crate::http_transport::into_body;
use crate::legacy::{Errand, Session, SessionError};
use crate::{messages, rpc};

const HTTP_TIMEOUT: Duration = Duration::from_secs(5);
/// A child may have to be downloaded first.
const CHILD_TIMEOUT: Duration = Duration::from_secs(30);
const LARGEST_REPLY_BYTES: usize = 1 << 20;
/// Python's legacy SDK opens a session for each request that names none.
const NO_SUCH_SESSION: HeaderValue = HeaderValue::from_static("listenmux-probe");

/// As much of an answer as an examination looks at.
struct Said {
    status: StatusCode,
    result: Option<Object>,
    error: Option<RpcError>,
    /// Several SDKs refuse a request that has no session in plain text.
    misses_session: bool,
}

impl Said {
    fn is_json_rpc(&self) -> bool {
        self.result.is_some() || self.error.is_some()
    }

    /// What a reply to `server/discover` shows.
    fn profile(&self) -> Option<Profile> {
        if let Some(result) = &self.result {
            return Some(Profile::of(era_of(result, "supportedVersions"), result));
        }
        let era = match self.error.as_ref().map(|error| (error.code, &error.data)) {
            Some((code::HEADER_MISMATCH | code::MISSING_CAPABILITY, _)) => Era::Modern,
            Some((code::UNSUPPORTED_VERSION, Some(data))) => {
                era_of(&Object::parse(data.get().as_bytes())?, "supported")
            }
            Some((
                NOT_INITIALIZED
                | code::INVALID_REQUEST
                | code::INVALID_PARAMS
                | code::METHOD_NOT_FOUND,
                _,
            )) => Era::Legacy,
            _ if self.misses_session => Era::Legacy,
            _ => return None,
        };
        Some(Profile::of_era(era))
    }
}

/// A ping on the kept session.
struct Ping;

impl Errand for Ping {
    type Output = Profile;

    async fn run(&self, session: &Arc<Session>) -> Result<Profile, SessionError> {
        session.check().await?;
        Ok(Profile::of(Era::Legacy, &session.greeting))
    }
}

fn discover() -> Call {
    let (headers, params) = (HeaderMap::new(), Object::default());
    rpc::modern(headers, rpc::next_id(), &Method::Discover, params)
}

fn ping_without_session() -> Call {
    let ping = messages::notification(Method::Ping.name(), Object::default());
    let headers = HeaderMap::from_iter([(header::SESSION_ID, NO_SUCH_SESSION)]);
    rpc::post(headers, &ping.with("id", rpc::next_id()))
}

fn other_era(found: Era) -> Trouble {
    let detail = match found {
        Era::Legacy => "it is legacy, and the config says `era: modern`",
        Era::Modern => "it is modern, and the config says `era: legacy`",
    };
    Trouble::new(Cause::OtherEra, detail)
}

impl Eras {
    pub(crate) async fn find_out(&self) -> Finding {
        let (patience, finding) = match &self.endpoint {
            Endpoint::Http(_) => (
                HTTP_TIMEOUT,
                timeout(HTTP_TIMEOUT, self.without_session()).await,
            ),
            Endpoint::OldSse(_) => (
                HTTP_TIMEOUT,
                timeout(HTTP_TIMEOUT, self.on_kept_session()).await,
            ),
            Endpoint::Child(child) => {
                let finding = timeout(CHILD_TIMEOUT, self.on_kept_session()).await;
                if !matches!(finding, Ok(Ok(_)))
                    && let Some(trouble) = child.trouble().await
                {
                    return Err(trouble);
                }
                (CHILD_TIMEOUT, finding)
            }
        };
        finding
            .map_err(|_| Trouble::new(Cause::Timeout, &format!("no answer within {patience:?}")))?
    }

    async fn without_session(&self) -> Finding {
        let fixed = self.detector.fixed();
        if fixed == Some(Era::Legacy) || self.keeps_sessions.swap(false, Relaxed) {
            let said = self.ask(ping_without_session()).await?;
            if said.misses_session || (fixed == Some(Era::Legacy) && said.result.is_some()) {
                self.keeps_sessions.store(true, Relaxed);
                return self.unless_of_other_era(Profile::of_era(Era::Legacy));
            }
        }
        let said = self.ask(discover()).await?;
        let is_turned_away = matches!(said.status.as_u16(), 401 | 403 | 502..);
        if let Some(profile) = said.profile().filter(|_| !is_turned_away) {
            self.keeps_sessions
                .store(profile.era == Some(Era::Legacy), Relaxed);
            return self.unless_of_other_era(profile);
        }
        // Some legacy servers break on a method that they do not know.
        if matches!(said.status.as_u16(), 400 | 422 | 500) {
            let said = self.ask(ping_without_session()).await?;
            if said.misses_session || said.result.is_some() {
                self.keeps_sessions.store(true, Relaxed);
                return self.unless_of_other_era(Profile::of_era(Era::Legacy));
            }
        }
        self.by_status(said.status, said.is_json_rpc())
    }

    async fn on_kept_session(&self) -> Finding {
        let fault = match self.on_session(&Credential::default(), &Ping).await {
            Ok(Some(profile)) => return Ok(profile),
            Ok(None) => {
                let profile = self.ask(discover()).await?.profile();
                return self.unless_of_other_era(profile.unwrap_or_default());
            }
            Err(fault) => fault,
        };
        let is_modern = matches!(
            fault.refusal.error.code,
            code::UNSUPPORTED_VERSION | code::METHOD_NOT_FOUND
        );
        match fault.trouble() {
            Some(trouble) => Err(trouble),
            None if is_modern && self.detector.is_fixed() => Err(other_era(Era::Modern)),
            None => self.by_status(fault.refusal.status, !fault.refusal.is_gateways()),
        }
    }

    fn unless_of_other_era(&self, profile: Profile) -> Finding {
        match self.detector.fixed().zip(profile.era) {
            Some((fixed, found)) if fixed != found => Err(other_era(found)),
            _ => Ok(profile),
        }
    }

    /// Judges an answer that does not show the era.
    fn by_status(&self, status: StatusCode, is_json_rpc: bool) -> Finding {
        let has_own_credential = self.context.keyring.answers_for_401(&Credential::default());
        let (cause, hint) = match status.as_u16() {
            401 | 403 if has_own_credential => {
                (Cause::Credential, " to the gateway's own credential")
            }
            401 | 403 | 429 => return Ok(Profile::default()),
            502.. => (Cause::ServerError, ""),
            _ if is_json_rpc && status != StatusCode::NOT_FOUND => return Ok(Profile::default()),
            500.. => (Cause::ServerError, ""),
            _ => (
                Cause::WrongPath,
                ", and not as an MCP server: check the path in `url`",
            ),
        };
        Err(Trouble::new(cause, &format!("it answers {status}{hint}")))
    }

    async fn ask(&self, call: Call) -> Result<Said, Trouble> {
        let unanswered = |fault: Fault| {
            let status = fault.refusal.status;
            let other = || {
                Trouble::new(
                    Cause::ServerError,
                    &format!("the request failed with {status}"),
                )
            };
            fault.trouble().unwrap_or_else(other)
        };
        let answer = self.transport.call(call).await.map_err(unanswered)?;
        let status = answer.status();
        let (answer, reply) = messages::peek_reply(answer, LARGEST_REPLY_BYTES).await;
        let reply = reply.unwrap_or_default();
        let is_page = header::text(answer.headers(), &http::header::CONTENT_TYPE)
            .is_some_and(|kind| kind.contains("html"));
        let mut misses_session = false;
        if matches!(status.as_u16(), 400 | 401 | 404 | 422) && !is_page {
            let start = into_body(answer.into_body())
                .into_data_stream()
                .next()
                .await;
            let text = String::from_utf8_lossy(&start.and_then(Result::ok).unwrap_or_default())
                .to_lowercase();
            // A 401 that speaks of a session may mean a login.
            misses_session = match status {
                StatusCode::UNAUTHORIZED => text.contains("session not found"),
                _ => text.contains("session") || text.contains("initialize"),
            };
        }
        Ok(Said {
            status,
            result: reply.get("result"),
            error: reply.get("error"),
            misses_session,
        })
    }
}
