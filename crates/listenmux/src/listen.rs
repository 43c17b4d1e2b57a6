//! A client's `subscriptions/listen`.

use http::HeaderValue;
use http::header::CONNECTION;
use listenmux_core::shed::Reason;
use listenmux_core::supervisor::Denial;
use listenmux_hub::{Hubs, Stream, endings};
use listenmux_upstream::{Call, Fault};
use listenmux_wire::Id;

use crate::caller::Caller;
use crate::relay::unshared;
use crate::reply::{self, Outcome};

pub async fn serve(hubs: &Hubs, caller: &Caller, call: Call, id: Id) -> Outcome {
    let (filter, is_extended) = call.request.filter(*caller.limits().max_uris)?;
    let version = call.request.check_version();
    let is_understood = version.is_ok() && !is_extended;
    // Rules cannot judge what the gateway does not understand, so under them that is not honoured.
    if caller.rights.is_some() {
        version?;
    }
    let filter = caller.audible(filter);
    let shed = |reason: Reason| {
        let mut answer = endings::shed(&caller.server.audience, &id, &filter, reason);
        // An idle connection would hold the descriptor that shedding is meant to save.
        answer
            .headers_mut()
            .insert(CONNECTION, HeaderValue::from_static("close"));
        Ok(reply::with_answer(answer))
    };
    let (permit, terms) = match caller.admit_stream(Some(&filter)) {
        Ok(admitted) => admitted,
        Err(reason) => return shed(reason),
    };
    // What the gateway does not understand, it cannot merge with anything else.
    if caller.rights.is_none() && !is_understood {
        let stream = Stream {
            id,
            lease: None,
            permit,
            terms,
            legacy: None,
        };
        return unshared::listen(hubs, caller, call, stream)
            .await
            .map(reply::with_answer);
    }
    match caller.join(&filter).await {
        Ok(lease) if lease.honoured().is_empty() => {
            Ok(reply::with_answer(endings::nothing_honoured(&id)))
        }
        Ok(lease) => Ok(reply::with_stream(Stream {
            id,
            lease: Some(lease),
            permit,
            terms,
            legacy: None,
        })),
        Err(Denial::Shed(reason)) => shed(reason),
        Err(Denial::Refused(fault)) => Err(fault.refusal.clone()),
        Err(Denial::Timeout) => Err(Fault::ack_timed_out().into()),
    }
}
