//! A server's calls, and what the gateway learns from their answers.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use listenmux_core::budget::Account;
use listenmux_hub::Scope;
use listenmux_runtime::fingerprint;
use listenmux_upstream::health::Profile;
use listenmux_upstream::{Answer, Call, Calls, Fault, messages};
use listenmux_wire::{Catalog, Era, List, Method};
use serde_json::value::RawValue;

use super::Server;

const MAX_WATCHED_LIST_BYTES: usize = 8 << 20;
const MAX_GREETING_BYTES: usize = 256 << 10;

impl Calls for Server {
    fn account(&self) -> Option<&Account> {
        self.upstream.account()
    }

    fn call(&self, call: Call) -> BoxFuture<'_, Result<Answer, Fault>> {
        match call.request.method() {
            Some(Method::CallTool) => {
                let counted = self.tools.begin(&call.request.name().unwrap_or_default());
                Box::pin(
                    self.calls
                        .call(call)
                        .map(|answered| counted.follow(answered)),
                )
            }
            Some(Method::List(catalog)) if catalog.list() == List::Tools => Box::pin(
                self.relay(call)
                    .map(|answered| Ok(self.tools.learn_from(answered?))),
            ),
            Some(Method::Initialize) => Box::pin(self.overhear_greeting(call)),
            _ => self.relay(call),
        }
    }
}

impl Server {
    /// A probe opens no session, so this is where a legacy server's name and version are learnt.
    async fn overhear_greeting(&self, call: Call) -> Result<Answer, Fault> {
        let (answer, reply) =
            messages::peek_reply(self.calls.call(call).await?, MAX_GREETING_BYTES).await;
        let is_legacy = self.health.profile().era != Some(Era::Modern);
        if let Some(greeting) = reply
            .and_then(|reply| reply.get("result"))
            .filter(|_| is_legacy)
        {
            self.health.introduce(Profile::of(Era::Legacy, &greeting));
        }
        Ok(answer)
    }

    fn relay(&self, call: Call) -> BoxFuture<'_, Result<Answer, Fault>> {
        if let Some(Method::List(catalog)) = call.request.method()
            && let Some(scope) = self.audience.scopes_of(&call.credential).next()
            && scope.awaits_relist(catalog.list())
            && !call.request.params().has("cursor")
        {
            return Box::pin(watch_relist(scope, *catalog, self.calls.call(call)));
        }
        self.calls.call(call)
    }
}

/// Tells the scope what the first listing after a notification finds.
async fn watch_relist(
    scope: Arc<Scope>,
    catalog: Catalog,
    answering: BoxFuture<'_, Result<Answer, Fault>>,
) -> Result<Answer, Fault> {
    let (answer, reply) = messages::peek_reply(answering.await?, MAX_WATCHED_LIST_BYTES).await;
    let result = reply.unwrap_or_default().object("result");
    if let Some(items) = result.get::<Vec<&RawValue>>(catalog.items_field()) {
        scope.relisted(catalog, fingerprint::of_items(items));
    }
    Ok(answer)
}
