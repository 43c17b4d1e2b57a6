//! One endpoint of a server that is reached over Streamable HTTP.
//!
//! A request is sent twice only if it cannot have had an effect. A credential never follows a redirect to another origin,
//! and neither the gateway's own credential nor a 401 for it ever reaches a client.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::header::{AUTHORIZATION, LOCATION, USER_AGENT, VIA, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode, Uri};
use hyper::body::Body as _;
use listenmux_call::payer::Payer;
use listenmux_call::{Answer, Call, Calls, Content, Credential, Fault, Refusal};
use listenmux_core::budget::{Account, Kind};
use listenmux_http::body::Body;
use listenmux_http::client::{Client, OWN_AGENT, Outgoing};
use listenmux_http::inflate::{DECODER_BYTES, inflate};
use listenmux_runtime::timeout;
use listenmux_wire::header;
use url::{Position, Url, form_urlencoded};

use crate::secrets::{Lent, mask_response};
use crate::timeout::Timeout;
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
    lent: Lent,
    timeout: Timeout,
    account: Option<Account>,
    is_cut_off: AtomicBool,
}

impl HttpServer {
    /// `timeout` is for the head of each response.
    pub fn new(
        client: Client,
        url: &Uri,
        keyring: Arc<Keyring>,
        timeout: Timeout,
        account: Option<Account>,
    ) -> Self {
        let target = url.path_and_query().cloned().map(Uri::from);
        Self {
            client,
            url: url.clone(),
            target: target.unwrap_or_default(),
            lent: Lent::over_http(keyring.all_headers(), url),
            keyring,
            timeout,
            account,
            is_cut_off: false.into(),
        }
    }

    /// The address is no longer the server's, so nothing more is sent there. Answers that are under way still arrive.
    pub(crate) fn cut_off(&self) {
        self.is_cut_off.store(true, SeqCst);
    }

    /// The secrets that a request with this credential has just now.
    pub(crate) async fn lent_with(&self, credential: &Credential) -> Result<Lent, Fault> {
        let bearer = match self.keyring.answers_for_401(credential) {
            true => self.keyring.bearer(credential).await?,
            false => None,
        };
        Ok(self.lent.with_bearer(bearer))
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
        if self.is_cut_off.load(SeqCst) {
            return Err(Fault {
                was_sent: false,
                ..Fault::unreachable("the address is no longer the server's")
            });
        }
        let query = call.credential.query();
        let extended = query.map(|query| with_query(target, query)).transpose()?;
        let request = Relayed {
            server: self,
            target: extended.as_ref().unwrap_or(target),
            call,
        };
        let outcome = match self.client.send(&request).await {
            Err(error) if error.was_pooled && (!error.was_sent || call.has_no_effect()) => {
                Box::pin(self.client.send_afresh(&request)).await
            }
            outcome => outcome,
        };
        Ok(outcome?)
    }

    async fn exchange_with_redirects(
        &self,
        first: &Uri,
        call: &Call,
    ) -> Result<Response<Body>, Fault> {
        let mut moved: Option<Box<Uri>> = None;
        for _ in 0..=MAX_REDIRECTS {
            let target = moved.as_deref().unwrap_or(first);
            let response = self.exchange(target, call).await?;
            match response.status().as_u16() {
                // Only these two keep the method and the body.
                307 | 308 => {}
                301..=303 if call.verb == Method::GET => {}
                // A client could not follow it either: the address is the server's own.
                status @ 300..=303 => {
                    return Err(Fault::unreachable(format!(
                        "the upstream redirects with {status}, which is not followed: name the final address in `url`"
                    )));
                }
                _ => return Ok(response),
            }
            let link = header::text(response.headers(), &LOCATION);
            let next = link.and_then(|link| self.follow(target, link)).ok_or_else(|| {
                Fault::unreachable("the upstream redirects to another origin, which is not followed: name that in `url`")
            })?;
            moved = Some(next.into());
        }
        Err(Fault::unreachable(format!(
            "the upstream redirects more than {MAX_REDIRECTS} times"
        )))
    }

    /// A request that got 401 has had no effect, so it may be sent again with another token.
    async fn exchange_as_gateway(
        &self,
        target: &Uri,
        call: &mut Call,
    ) -> Result<Response<Body>, Fault> {
        let mut bearer = self.keyring.bearer(&call.credential).await?;
        for is_last_try in [false, true] {
            if let Some(bearer) = &bearer {
                let _ = call.headers.try_insert(AUTHORIZATION, bearer.clone());
            }
            let mut response = self.exchange_with_redirects(target, call).await?;
            if response.status() == StatusCode::FORBIDDEN {
                self.keyring
                    .check_scope(&call.credential, response.headers())?;
            }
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
        Err(self.keyring.rejection(&call.credential))
    }

    /// No `async fn`, which would have room for the call twice.
    pub(crate) fn send(
        &self,
        target: &Uri,
        mut call: Call,
    ) -> impl Future<Output = Result<Answer, Fault>> {
        let limit = self.timeout.get();
        async move {
            let exchanged = timeout(limit, async {
                match self.keyring.answers_for_401(&call.credential) {
                    true => Box::pin(self.exchange_as_gateway(target, &mut call)).await,
                    false => self.exchange_with_redirects(target, &call).await,
                }
            });
            let response = exchanged.await.map_err(|_| {
                Fault::too_slow(format!(
                    "the upstream did not answer within its timeout of {limit:?}"
                ))
            })??;
            self.answer_of(response, call)
        }
    }

    /// Inflates a response, takes the gateway's own credential out of it, and says who pays for it.
    fn answer_of(&self, mut response: Response<Body>, mut call: Call) -> Result<Answer, Fault> {
        let is_inflated = inflate(&mut response);
        // A client's own token is in the credential, so one in the headers is the gateway's.
        let lent = self.lent.with_bearer(call.headers.remove(AUTHORIZATION));
        if !lent.is_empty() {
            response = mask_response(response, lent);
        }
        let size = response.body().size_hint().upper();
        if size.is_none_or(|size| size > SMALL_ANSWER_BYTES)
            && let Some(payer) = call.payer.or_else(|| self.account.clone())
        {
            let decoder = is_inflated.then(|| payer.charge(Kind::Answers, DECODER_BYTES));
            response.extensions_mut().insert(Payer(payer));
            if let Some(charge) = decoder {
                let charge = charge.map_err(|_| Refusal::no_room_for_answer())?;
                return Ok(response.map(|body| Content::Bytes(body).holding(charge)));
            }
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
        self.send(&path.parse().map_err(too_long)?, call).await
    }
}

/// Adds a client's parameters, but for those that the target has already, as that of a redirect may.
fn with_query(target: &Uri, query: &str) -> Result<Uri, Fault> {
    let own = target.query().unwrap_or_default();
    let is_own = |name: &str| form_urlencoded::parse(own.as_bytes()).any(|(own, _)| own == name);
    let added = form_urlencoded::parse(query.as_bytes()).filter(|(name, _)| !is_own(name));
    let mut both = form_urlencoded::Serializer::new(own.to_owned());
    let extended = format!("{}?{}", target.path(), both.extend_pairs(added).finish());
    let too_long = |_| Refusal::new(StatusCode::URI_TOO_LONG, "the query is too long").into();
    extended.parse().map_err(too_long)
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
        self.call.verb == Method::GET || self.call.request.is_stream()
    }
}

impl Calls for HttpServer {
    fn account(&self) -> Option<&Account> {
        self.account.as_ref()
    }

    fn call(&self, call: Call) -> BoxFuture<'_, Result<Answer, Fault>> {
        Box::pin(self.send(&self.target, call))
    }
}
