//! One endpoint of a server that is reached over Streamable HTTP.

use std::time::Duration;

use futures_util::future::BoxFuture;
use http::{HeaderMap, Method, Request, StatusCode, Uri};
use hyper::body::Body;
use listenmux_core::budget::Account;

use super::Client;
use crate::answer::{Answer, Content};
use crate::call::Call;
use crate::fault::Fault;
use crate::payer::Payer;
use crate::seams::Calls;

/// Where OAuth protected-resource metadata is (RFC 9728).
pub const METADATA_PATH: &str = "/.well-known/oauth-protected-resource";
/// The call's own charge covers an answer of this size, so most answers need no payer.
const SMALL_ANSWER_BYTES: u64 = 4 << 10;

/// Sends calls as they are, with the configured headers.
pub struct HttpServer {
    client: Client,
    /// Only the path and the query.
    target: Uri,
    headers: HeaderMap,
    timeout: Duration,
    account: Option<Account>,
}

impl HttpServer {
    /// `timeout` is for the head of each response.
    pub fn new(
        client: Client,
        url: &Uri,
        headers: HeaderMap,
        timeout: Duration,
        account: Option<Account>,
    ) -> Self {
        let target = url
            .path_and_query()
            .cloned()
            .map(Uri::from)
            .unwrap_or_default();
        Self {
            client,
            target,
            headers,
            timeout,
            account,
        }
    }

    async fn send(&self, target: Uri, call: Call) -> Result<Answer, Fault> {
        let mut request = Request::new(call.body());
        *request.method_mut() = call.verb;
        *request.uri_mut() = target;
        *request.headers_mut() = call.headers;
        for (name, value) in &self.headers {
            request.headers_mut().insert(name, value.clone());
        }
        match tokio::time::timeout(self.timeout, self.client.send(request)).await {
            Ok(Ok(mut response)) => {
                let size = response.body().size_hint().upper();
                if size.is_none_or(|size| size > SMALL_ANSWER_BYTES)
                    && let Some(payer) = call.payer.or_else(|| self.account.clone())
                {
                    response.extensions_mut().insert(Payer(payer));
                }
                Ok(response.map(Content::Bytes))
            }
            Ok(Err(error)) => {
                let fault = Fault::unreachable(format!("the upstream is unreachable: {error}"));
                Err(Fault {
                    was_sent: error.was_sent,
                    ..fault
                })
            }
            Err(_) => Err(Fault::too_slow(format!(
                "the upstream did not answer within its timeout of {:?}",
                self.timeout
            ))),
        }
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
        let target = path
            .parse()
            .map_err(|_| Fault::unreachable("the upstream's path is too long"))?;
        self.send(target, Call::bodiless(Method::GET, HeaderMap::new()))
            .await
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
