//! A client's requests about events, on their way to `listenmux-events`.

mod judge;
mod relay;
pub mod webhooks;

use std::time::Duration;

use http::StatusCode;
use listenmux_call::{Answer, Call, Fault, Refusal, answer};
use listenmux_config::outer_uri;
use listenmux_core::shed::Reason;
use listenmux_events::{Reader, Target};
use listenmux_hub::{Opening, endings};
use listenmux_wire::events::{EventRequest, errors};
use listenmux_wire::{Filter, Id, Key};

pub use self::judge::Judge;
pub use self::relay::Receiving;
use crate::caller::Caller;
use crate::reply::{self, Outcome};

fn parse(call: &Call) -> Result<EventRequest, Refusal> {
    call.request.check_version()?;
    EventRequest::parse(call.request.params()).map_err(Refusal::in_band)
}

/// Puts the client at its cursor in the feed that it asks for.
async fn join(
    caller: &Caller,
    call: &Call,
    request: &EventRequest,
) -> Result<(Target, Reader), Fault> {
    let resolved = caller
        .server
        .resolve_event(&request.subscription, caller.rights.as_ref());
    let (payer, config) = (caller.tenant.account.clone(), &caller.snapshot.config);
    let target = resolved
        .map_err(Refusal::in_band)?
        .into_target(&caller.credential, caller.owner, payer, config)
        .await;
    let reader = Reader::join(
        &target,
        request.subscription.clone(),
        request.cursor.clone(),
        request.max_age,
    )
    .await?;
    if !call.lacks_param_headers {
        reader.check_headers(&call.headers)?;
    }
    Ok((target, reader))
}

pub async fn poll(caller: &Caller, call: &Call, id: &Id) -> Result<Answer, Fault> {
    let request = parse(call)?;
    let max_events = request.count("maxEvents").map_err(Refusal::in_band)?;
    let (_, reader) = join(caller, call, &request).await?;
    Ok(answer::json(
        StatusCode::OK,
        listenmux_events::poll(reader, id, max_events).await?,
    ))
}

pub async fn stream(caller: &Caller, call: &Call, id: Id) -> Outcome {
    let request = parse(call)?;
    let heartbeat = request
        .count("heartbeatMs")
        .map_err(Refusal::in_band)?
        .map(Duration::from_millis);
    // It counts against the limits of a group's member as a listen to one of its resources would.
    let source = caller.server.source_of_event(&request.subscription.name);
    let of_member = Filter::from_iter(
        source.map(|(server, event)| Key::Uri(outer_uri(&server.name, &event).into())),
    );
    let admitted = caller.admit_stream(id, Some(&of_member)).await;
    let mut stream = admitted.map_err(|reason| shed(caller, reason))?;
    let joined = join(caller, call, &request).await;
    let (_, reader) = joined.inspect_err(|fault| caller.note_refusal(&fault.refusal))?;
    stream.push = Some(
        listenmux_events::stream(reader, heartbeat, caller.snapshot.config.longest_silence())
            .await?,
    );
    Ok(reply::with_stream(stream, Opening::Nothing))
}

/// Unlike a listen, a stream of events has an error for this.
pub fn shed(caller: &Caller, reason: Reason) -> Refusal {
    endings::count_as_shed(&caller.server.audience, reason);
    let message = format!(
        "the gateway cannot take this stream just now: {}",
        reason.name()
    );
    let refusal = match reason {
        Reason::Draining => Refusal::busy(StatusCode::SERVICE_UNAVAILABLE, message),
        _ => Refusal::in_band(errors::exhausted(reason.name(), None, &message)),
    };
    refusal.with_header(
        http::header::CONNECTION,
        http::HeaderValue::from_static("close"),
    )
}
