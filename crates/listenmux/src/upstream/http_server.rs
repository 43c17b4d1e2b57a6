//! A server that is reached over Streamable HTTP.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderMap, Method, Request, StatusCode, Uri};
use listenmux_wire::Era;

use super::{Answer, Call, Client, Upstream};
use crate::refusal::Refusal;

pub const METADATA_PATH: &str = "/.well-known/oauth-protected-resource";

pub struct HttpServer {
    client: Client,
    /// Only the path and the query.
    url: Uri,
    headers: HeaderMap,
    timeout: Duration,
}

impl HttpServer {
    pub fn new(client: Client, url: Uri, headers: HeaderMap, timeout: Duration) -> Self {
        let url = url.path_and_query().cloned().map(Uri::from).unwrap_or_default();
        Self { client, url, headers, timeout }
    }

    async fn send(&self, url: Uri, call: Call) -> Answer {
        let mut request = Request::new(call.body);
        (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) = (call.method, url, call.headers);
        for (name, value) in &self.headers {
            request.headers_mut().insert(name, value.clone());
        }
        match tokio::time::timeout(self.timeout, self.client.send(request)).await {
            Ok(Ok(response)) => Ok(response),
            Ok(Err(error)) => {
                let mut refusal = Refusal::bad_gateway(format!("the upstream is unreachable: {error}"));
                refusal.is_unsent = error.is_unsent;
                Err(refusal)
            }
            Err(_) => {
                Err(Refusal::too_slow(format!("the upstream did not answer within its timeout of {:?}", self.timeout)))
            }
        }
    }

    async fn get(&self, path: &str) -> Answer {
        let url = path.parse().map_err(|_| Refusal::bad_gateway("the upstream's path is too long"))?;
        self.send(url, Call { method: Method::GET, headers: HeaderMap::new(), body: Bytes::new(), era: Era::Modern })
            .await
    }
}

impl Upstream for HttpServer {
    fn call(&self, call: Call) -> BoxFuture<'_, Answer> {
        Box::pin(self.send(self.url.clone(), call))
    }

    /// Looks where a client would: under the server's path, and then at the root.
    fn metadata(&self) -> BoxFuture<'_, Answer> {
        Box::pin(async {
            let response = self.get(&format!("{METADATA_PATH}{}", self.url.path().trim_end_matches('/'))).await?;
            if response.status() == StatusCode::NOT_FOUND { self.get(METADATA_PATH).await } else { Ok(response) }
        })
    }
}
