//! One endpoint of a server that is reached over Streamable HTTP.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::header::{AUTHORIZATION, LOCATION, USER_AGENT, VIA, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode, Uri};
use hyper::body::Body as _;
use listenmux_core::budget::Account;
use listenmux_wire::header;
use url::{Position, Url};

use crate::answer::{Answer, Content};
use crate::body::Body;
use crate::call::Call;
use crate::fault::{Fault, UNREACHABLE};
use crate::http_client::{Client, OWN_AGENT, Outgoing};
use crate::payer::Payer;
use crate::seams::Calls;
use crate::tokens::Keyring;

/// Where OAuth protected-resource metadata is (RFC 9728).
pub const METADATA_PATH: &str = "/.well-known/oauth-protected-resource";
/// The call's own charge covers an answer of this size, so most answers need no payer.
const SMALL_ANSWER_BYTES: u64 = 4 << 10;
const MAX_REDIRECTS: usize = 5;
const OWN_VIA: HeaderValue = HeaderValue::from_static("1.1 listenmux");

/// Sends calls as they are, with the gateway's own credentials.
pub struct HttpServer {
    client: Client,
    url: Uri,
    /// Only the path and the query.
    target: Uri,
    keyring: Arc<Keyring>,
    timeout: Duration,
    account: Option<Account>,
}

impl HttpServer {
    /// `timeout` is for the head of each response.
    pub fn new(
        client: Client,
        url: &Uri,
        keyring: Arc<Keyring>,
        timeout: Duration,
        account: Option<Account>,
    ) -> Self {
        let target = url.path_and_query().cloned().map(Uri::from);
        Self {
            client,
            url: url.clone(),
            target: target.unwrap_or_default(),
            keyring,
            timeout,
            account,
        }
    }

    /// The target that a link leads to, unless that is on another origin, which must get no credential.
    pub(crate) fn within_origin(&self, link: &str) -> Option<Uri> {
        self.follow(&self.target, link)
    }

    fn follow(&self, from: &Uri, link: &str) -> Option<Uri> {
        let own = Url::parse(&self.url.to_string()).ok()?;
        let to = own.join(&from.to_string()).ok()?.join(link).ok()?;
        let target = &to[Position::BeforePath..Position::AfterQuery];
        (to.origin() == own.origin()).then(|| target.parse().ok())?
    }

    /// A server may close an idle connection just as a request is sent on it.
    async fn exchange(&self, target: &Uri, call: &Call) -> Result<Response<Body>, Fault> {
        let request = Relayed {
            server: self,
            target,
            call,
        };
        let outcome = match self.client.send(&request).await {
            Err(error) if error.was_pooled && (!error.was_sent || call.has_no_effect()) => {
                Box::pin(self.client.send_afresh(&request)).await
            }
            outcome => outcome,
        };
        outcome.map_err(|error| Fault {
            was_sent: error.was_sent,
            cause: Some(error.kind),
            ..Fault::unreachable(format!("{UNREACHABLE}{error}"))
        })
    }

    async fn exchange_with_redirects(
        &self,
        mut target: Uri,
        call: &Call,
    ) -> Result<Response<Body>, Fault> {
        for _ in 0..=MAX_REDIRECTS {
            let response = self.exchange(&target, call).await?;
            // Only these two keep the method and the body.
            if !matches!(response.status().as_u16(), 307 | 308) {
                return Ok(response);
            }
            let link = header::text(response.headers(), &LOCATION);
            target = link.and_then(|link| self.follow(&target, link)).ok_or_else(|| {
                Fault::unreachable("the upstream redirects to another origin, which is not followed: name that in `url`")
            })?;
        }
        Err(Fault::unreachable(format!(
            "the upstream redirects more than {MAX_REDIRECTS} times"
        )))
    }

    /// A request that got 401 has had no effect, so it may be sent again with another token.
    async fn exchange_as_gateway(
        &self,
        target: Uri,
        call: &mut Call,
    ) -> Result<Response<Body>, Fault> {
        let mut bearer = self.keyring.bearer(&call.credential).await?;
        for is_last_try in [false, true] {
            if let Some(bearer) = &bearer {
                let _ = call.headers.try_insert(AUTHORIZATION, bearer.clone());
            }
            let mut response = self.exchange_with_redirects(target.clone(), call).await?;
            if response.status() != StatusCode::UNAUTHORIZED {
                // A challenge for more scope would send the user to log in for nothing.
                response.headers_mut().remove(WWW_AUTHENTICATE);
                self.keyring.was_accepted();
                return Ok(response);
            }
            if is_last_try {
                break;
            }
            bearer = self.keyring.replacement(&call.credential, bearer).await?;
            if bearer.is_none() {
                break;
            }
        }
        Err(self.keyring.rejection())
    }

    pub(crate) async fn send(&self, target: Uri, mut call: Call) -> Result<Answer, Fault> {
        let exchanged = tokio::time::timeout(self.timeout, async {
            match self.keyring.answers_for_401(&call.credential) {
                true => Box::pin(self.exchange_as_gateway(target, &mut call)).await,
                false => self.exchange_with_redirects(target, &call).await,
            }
        });
        let mut response = exchanged.await.map_err(|_| {
            let timeout = self.timeout;
            Fault::too_slow(format!(
                "the upstream did not answer within its timeout of {timeout:?}"
            ))
        })??;
        let size = response.body().size_hint().upper();
        if size.is_none_or(|size| size > SMALL_ANSWER_BYTES)
            && let Some(payer) = call.payer.or_else(|| self.account.clone())
        {
            response.extensions_mut().insert(Payer(payer));
        }
        Ok(response.map(Content::Bytes))
    }

    /// Looks where a client would: under the server's path, and then at the root.
    pub(crate) async fn metadata(&self) -> Result<Answer, Fault> {
        let path = self.target.path().trim_end_matches('/');
        let answer = self.get(&format!("{METADATA_PATH}{path}")).await?;
        if answer.status() == StatusCode::NOT_FOUND {
            self.get(METADATA_PATH).await
        } else {
            Ok(answer)
        }
    }

    async fn get(&self, path: &str) -> Result<Answer, Fault> {
        let too_long = |_| Fault::unreachable("the upstream's path is too long");
        let call = Call::bodiless(Method::GET, HeaderMap::new());
        self.send(path.parse().map_err(too_long)?, call).await
    }
}

/// A call as its server gets it.
struct Relayed<'a> {
    server: &'a HttpServer,
    target: &'a Uri,
    call: &'a Call,
}

impl Outgoing for Relayed<'_> {
    fn method(&self) -> &Method {
        &self.call.verb
    }

    fn target(&self) -> &Uri {
        self.target
    }

    /// The gateway's own headers replace the client's of the same names.
    fn for_each_header(&self, mut visit: impl FnMut(&HeaderName, &HeaderValue)) {
        let Call {
            headers,
            credential,
            ..
        } = self.call;
        let own = self.server.keyring.headers(credential);
        let forwarded = credential.headers().map(|(name, value)| (name, value));
        let clients = headers.iter().chain(forwarded);
        let mut has_agent = false;
        for (name, value) in clients
            .filter(|(name, _)| !own.contains_key(*name))
            .chain(own)
        {
            has_agent |= name == USER_AGENT;
            visit(name, value);
        }
        if !has_agent {
            visit(&USER_AGENT, &OWN_AGENT);
        }
        visit(&VIA, &OWN_VIA);
    }

    fn body(&self) -> &Bytes {
        self.call.request.body()
    }

    fn is_stream(&self) -> bool {
        self.call.verb == Method::GET || self.call.request.is(&listenmux_wire::Method::Listen)
    }
}

impl Calls for HttpServer {
    fn account(&self) -> Option<&Account> {
        self.account.as_ref()
    }

    fn call(&self, call: Call) -> BoxFuture<'_, Result<Answer, Fault>> {
        Box::pin(self.send(self.target.clone(), call))
    }
}
