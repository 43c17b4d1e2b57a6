//! Reading an answer, whatever form its content has.

use std::time::Duration;

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use http::response::Parts;
use http_body_util::BodyExt;
use listenmux_http::body::Body;
use listenmux_runtime::Meter;
use listenmux_wire::header;
use listenmux_wire::json::{self, Object};

use crate::answer::{Answer, Content, Item, ReadError};
use crate::payer;
use crate::sse::EventReader;

/// The items of one answer.
pub struct Reader {
    form: Form,
    max_message_bytes: usize,
}

#[expect(
    clippy::large_enum_variant,
    reason = "the readers that last are of events"
)]
enum Form {
    Events(EventReader),
    Items(BoxStream<'static, Result<Item, ReadError>>),
}

impl Reader {
    pub fn new(answer: Answer, max_message_bytes: usize) -> Self {
        let (head, content) = answer.into_parts();
        Self::of_content(&head, content, max_message_bytes)
    }

    pub(crate) fn of_content(head: &Parts, content: Content, max_message_bytes: usize) -> Self {
        let meter = payer::meter_of(&head.extensions);
        let form = match content {
            Content::Bytes(body) if header::is_event_stream(&head.headers) => {
                Form::Events(EventReader::new(body, max_message_bytes, meter))
            }
            Content::Bytes(body) => {
                let message = stream::once(read_whole(body, max_message_bytes, meter));
                Form::Items(
                    message
                        .filter_map(async |message| message.transpose())
                        .boxed(),
                )
            }
            Content::One(message) => {
                Form::Items(stream::iter([Ok(Item::Message(message))]).boxed())
            }
            Content::Many(items) => Form::Items(items),
        };
        Self {
            form,
            max_message_bytes,
        }
    }

    /// Changes the limit for the messages that are yet to come.
    pub fn set_limit(&mut self, max_message_bytes: usize) {
        self.max_message_bytes = max_message_bytes;
        if let Form::Events(events) = &mut self.form {
            events.set_limit(max_message_bytes);
        }
    }

    /// The event id and the delay with which the server has asked to be resumed.
    pub fn way_back(&self) -> (Option<&str>, Option<Duration>) {
        match &self.form {
            Form::Events(events) => (events.decoder().last_id(), events.decoder().retry()),
            Form::Items(_) => (None, None),
        }
    }

    /// `None` at the end. Safe to cancel.
    pub async fn next(&mut self) -> Result<Option<Item>, ReadError> {
        let item = match &mut self.form {
            Form::Events(events) => return events.next().await,
            Form::Items(items) => items.try_next().await?,
        };
        match item {
            Some(Item::Message(message)) if message.weight() > self.max_message_bytes => {
                Err(ReadError::TooLarge(self.max_message_bytes))
            }
            item => Ok(item),
        }
    }

    /// The next message, past any keep-alives. Safe to cancel.
    pub async fn next_message(&mut self) -> Result<Option<Object>, ReadError> {
        loop {
            match self.next().await? {
                Some(Item::Message(message)) => return Ok(Some(message)),
                Some(_) => {}
                None => return Ok(None),
            }
        }
    }
}

async fn read_whole(body: Body, limit: usize, mut meter: Meter) -> Result<Option<Item>, ReadError> {
    let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::new());
    while let Some(chunk) = chunks.try_next().await.map_err(ReadError::Broken)? {
        if bytes.len() + chunk.len() > limit {
            return Err(ReadError::TooLarge(limit));
        }
        meter.add(json::parsed_size(&chunk))?;
        bytes.extend_from_slice(&chunk);
    }
    let bytes = json::without_byte_order_mark(&bytes);
    if bytes.is_empty() {
        return Ok(None);
    }
    Object::parse_lossily(bytes)
        .map(|message| Some(Item::Message(message)))
        .ok_or(ReadError::Malformed)
}
