//! A server whose changes are found by comparing.

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::stream::{self, StreamExt};
use listenmux_core::listen::{Event, Failure, Honoured};

use crate::fault::Fault;
use crate::seams::{Ask, Listen, Source};

/// Honours every key, because the scope's comparisons stand in for whatever the server does not say.
pub struct Polled(pub Arc<dyn Source>);

impl Polled {
    async fn open(&self, ask: Ask) -> Result<Listen, Fault> {
        let filter = ask.filter.clone();
        let Listen { honoured, events } = match self.0.listen(ask).await {
            Ok(listen) if listen.honoured != Honoured::default() => listen,
            Err(fault) if fault.failure != Failure::Unwilling => return Err(fault),
            _ => {
                return Ok(Listen {
                    honoured: filter.into(),
                    events: stream::pending().boxed(),
                });
            }
        };
        // What the server would announce, given time, is asked for again.
        let deferred: HashSet<_> = honoured.deferred.keys().iter().collect();
        let keys = filter.narrowed(|key| !deferred.contains(key));
        let events =
            events.filter(|event| std::future::ready(!matches!(event, Event::Narrowed(_))));
        Ok(Listen {
            honoured: Honoured { keys, ..honoured },
            events: events.boxed(),
        })
    }
}

impl Source for Polled {
    fn listen(&self, ask: Ask) -> BoxFuture<'_, Result<Listen, Fault>> {
        Box::pin(self.open(ask))
    }
}
