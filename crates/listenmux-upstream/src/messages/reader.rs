//! Reading an answer, whatever form its content has.

use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt, TryStreamExt};
use http::HeaderMap;
use listenmux_wire::header;
use listenmux_wire::json::Object;

use crate::answer::{Answer, Content, Item, ReadError};
use crate::body::{self, Body};
use crate::http_transport::sse::EventReader;

/// The items of one answer.
pub struct Reader {
    form: Form,
    max_message_bytes: usize,
}

enum Form {
    Events(EventReader),
    Items(BoxStream<'static, Result<Item, ReadError>>),
}

impl Reader {
    pub fn new(answer: Answer, max_message_bytes: usize) -> Self {
        let (head, content) = answer.into_parts();
        Self::of_content(&head.headers, content, max_message_bytes)
    }

    pub(super) fn of_content(
        headers: &HeaderMap,
        content: Content,
        max_message_bytes: usize,
    ) -> Self {
        let form = match content {
            Content::Bytes(body) if header::is_event_stream(headers) => {
                Form::Events(EventReader::new(body, max_message_bytes))
            }
            Content::Bytes(body) => {
                let message = stream::once(read_whole(body, max_message_bytes));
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

    /// Ends after the first error.
    pub fn into_stream(self) -> impl Stream<Item = Result<Item, ReadError>> {
        stream::try_unfold(self, async |mut reader| {
            Ok(reader.next().await?.map(|item| (item, reader)))
        })
    }
}

async fn read_whole(body: Body, limit: usize) -> Result<Option<Item>, ReadError> {
    let bytes = body::collect(body, limit)
        .await
        .map_err(ReadError::Broken)?;
    if bytes.is_empty() {
        return Ok(None);
    }
    Object::parse(&bytes)
        .map(|message| Some(Item::Message(message)))
        .ok_or(ReadError::Malformed)
}
