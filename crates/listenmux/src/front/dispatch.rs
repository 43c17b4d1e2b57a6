//! Where a parsed request goes: a call down the pipeline, and a request for a stream to whoever holds that kind.

use futures_util::FutureExt;
use futures_util::future::Either;
use listenmux_call::{Call, Refusal};
use listenmux_wire::{Era, Method};

use super::Front;
use crate::listen::{self, Listens};
use crate::pipeline::authorize;
use crate::reply::{self, Outcome};
use crate::step::Client;
use crate::{bridge, events};

/// Marks a request whose client has no way to send `Mcp-Param-*` headers.
#[derive(Clone)]
pub struct Headerless;

impl Front {
    pub(super) fn dispatch(
        &'static self,
        mut client: Client,
        mut call: Call,
    ) -> impl Future<Output = Outcome> {
        // A legacy client's instances depend on its session, which the bridge reads.
        if call.era == Era::Modern {
            client.caller.find_instances_for(&call.request);
            call.lacks_param_headers = client.head.extensions.get::<Headerless>().is_some();
        }
        let is_stream = call.request.is_stream() && call.request.id().is_some();
        if is_stream || call.verb == http::Method::GET {
            return Either::Left(Box::pin(self.open_stream(client, call)));
        }
        let answering = self.listens.pipeline.answer(client.route(call));
        Either::Right(answering.map(|answer| Ok(reply::with_answer(answer?))))
    }

    async fn open_stream(&self, mut client: Client, call: Call) -> Outcome {
        client.caller.client_name = client.name(&call);
        let note = |refusal: &Refusal| client.caller.note_refusal(refusal);
        authorize::check(&self.metrics.audit, &client, &call).inspect_err(note)?;
        let (id, is_get) = (call.request.id().cloned(), call.verb == http::Method::GET);
        if let Some(id) = id.filter(|_| call.era == Era::Modern) {
            match call.request.is(&Method::StreamEvents) {
                true => events::stream(&client.caller, &call, id).await,
                false => (listen::serve(&self.listens, &client, call, id).await).inspect_err(note),
            }
        } else if is_get && listen::resume::is_resuming(&call.headers) {
            client.caller.find_instances(None);
            listen::resume::serve(self.listens.shared, &client.caller, &client.head.headers).await
        } else if is_get && bridge::takes(&client.caller, &call).await? {
            self.bridge.attach(client.caller, &call.headers).await
        } else {
            let Listens { hubs, pipeline, .. } = self.listens;
            listen::legacy_stream(hubs, pipeline, &client, call)
                .await
                .map(reply::with_answer)
        }
    }
}
