//! The HTTP+SSE transport of 2024-11-05, made to look like a legacy server's Streamable HTTP.
//!
//! A session is one GET stream, which carries all that the server says. Its first event names where to POST.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use http::header::ACCEPT;
use http::{HeaderMap, HeaderValue, Method, StatusCode, Uri};
use listenmux_call::sse::events_of;
use listenmux_call::{Answer, Call, Calls, Credential, Fault, Refusal, answer, messages, rpc};
use listenmux_core::budget::Account;
use listenmux_wire::header;
use listenmux_wire::json::Object;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::transport::http_server::HttpServer;
use crate::transport::multiplexer::{Multiplexer, Queued};
use crate::upstream::Context;

const POSTS_AT_ONCE: usize = 64;

pub(crate) struct OldSse {
    context: Context,
    server: Arc<HttpServer>,
    /// One for each shared session, which are bounded.
    sessions: Mutex<HashMap<HeaderValue, (Arc<Multiplexer>, DropGuard)>>,
}

impl OldSse {
    pub(crate) fn new(context: &Context, server: Arc<HttpServer>) -> Self {
        Self {
            context: context.clone(),
            server,
            sessions: Mutex::default(),
        }
    }

    /// The session lasts until the guard is dropped, or the server ends its stream.
    async fn connect(
        &self,
        credential: &Credential,
    ) -> Result<(Arc<Multiplexer>, DropGuard), Fault> {
        let headers = HeaderMap::from_iter([(ACCEPT, header::EVENT_STREAM)]);
        let get = Call::bodiless(Method::GET, headers).made_as(credential);
        let answer = self.server.call(get).await?;
        if !answer.status().is_success() || !header::is_event_stream(answer.headers()) {
            return Err(rpc::refusal_of(answer).await.into());
        }
        let mut events = events_of(answer, self.context.account.clone());
        let named = events.next().await.unwrap_or_default();
        let target = str::from_utf8(&named)
            .ok()
            .filter(|named| !named.is_empty());
        let target = target.and_then(|named| self.server.within_origin(named.trim()));
        let target = target.ok_or_else(|| {
            Fault::unreachable(
                "the upstream's stream does not begin by naming an endpoint on its own origin",
            )
        })?;

        let ((multiplexer, lines), ended) = (Multiplexer::new(), CancellationToken::new());
        let poster = Poster {
            server: self.server.clone(),
            target,
            credential: credential.detached(),
            multiplexer: multiplexer.clone(),
        };
        let guard = ended.clone().drop_guard();
        self.context.tasks.control.spawn(async move {
            let read = async {
                while let Some(data) = events.next().await {
                    poster.multiplexer.take_line(&data).await;
                }
            };
            tokio::select! {
                () = read => {}
                () = poster.keep_posting(lines) => {}
                () = ended.cancelled() => {}
            }
            poster.multiplexer.close();
        });
        Ok((multiplexer, guard))
    }

    async fn send(&self, call: Call) -> Result<Answer, Fault> {
        let Some(id) = call.headers.get(header::SESSION_ID) else {
            let (multiplexer, guard) = self.connect(&call.credential).await?;
            let answer = multiplexer.exchange(call, &self.context).await?;
            let mut sessions = self.sessions.lock();
            sessions.retain(|_, (multiplexer, _)| multiplexer.is_open());
            sessions.insert(multiplexer.run.clone(), (multiplexer, guard));
            return Ok(answer);
        };
        if call.verb == Method::DELETE {
            self.sessions.lock().remove(id);
            return Ok(answer::empty(StatusCode::OK));
        }
        let multiplexer = self
            .sessions
            .lock()
            .get(id)
            .map(|(multiplexer, _)| multiplexer.clone());
        match multiplexer.filter(|multiplexer| multiplexer.is_open()) {
            Some(multiplexer) => multiplexer.exchange(call, &self.context).await,
            None => Ok(
                Refusal::new(StatusCode::NOT_FOUND, "the server's stream has ended")
                    .into_answer(None),
            ),
        }
    }
}

impl Calls for OldSse {
    fn account(&self) -> Option<&Account> {
        Some(&self.context.account)
    }

    fn call(&self, call: Call) -> BoxFuture<'_, Result<Answer, Fault>> {
        Box::pin(async {
            let timeout = self.context.timeout.get();
            let answered = listenmux_runtime::timeout(timeout, self.send(call)).await;
            answered.map_err(|_| Fault::timed_out(&self.context.name, timeout))?
        })
    }
}

#[derive(Clone)]
struct Poster {
    server: Arc<HttpServer>,
    target: Uri,
    credential: Credential,
    multiplexer: Arc<Multiplexer>,
}

impl Poster {
    /// Some servers answer a POST only when they have run it, so requests do not wait for each other.
    async fn keep_posting(&self, mut lines: mpsc::Receiver<Queued<String>>) {
        let mut requests = JoinSet::new();
        while let Some((line, charge)) = lines.recv().await {
            let message = Object::parse(line.as_bytes()).unwrap_or_default();
            if !(message.has("id") && message.has("method")) {
                self.post(message).await;
                continue;
            }
            while requests.try_join_next().is_some() {}
            if requests.len() >= POSTS_AT_ONCE {
                requests.join_next().await;
            }
            let poster = self.clone();
            requests.spawn(async move { (poster.post(message).await, drop(charge)) });
        }
    }

    async fn post(&self, message: Object) {
        let call = rpc::post(HeaderMap::new(), &message).made_as(&self.credential);
        let refusal = match self.server.send(&self.target, call).await {
            Ok(answer) if answer.status().is_success() => return,
            Ok(answer) => rpc::refusal_of(answer).await,
            Err(fault) => fault.refusal,
        };
        if let Some(id) = message.raw("id").filter(|_| message.has("method")) {
            self.multiplexer
                .deliver(messages::error(id, &refusal.error))
                .await;
        }
        if matches!(refusal.status.as_u16(), 401 | 404 | 410) {
            self.multiplexer.close();
        }
    }
}
