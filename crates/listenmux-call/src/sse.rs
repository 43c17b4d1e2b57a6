//! Between an HTTP body and the messages in it.

use bytes::{Buf, Bytes};
use futures_util::stream::{self, BoxStream, StreamExt};
use http_body_util::BodyExt;
use listenmux_core::budget::{Account, Kind};
use listenmux_http::body::{self, Body, BoxError};
use listenmux_runtime::Meter;
use listenmux_runtime::lines::MAX_LINE_BYTES;
use listenmux_wire::frame;
use listenmux_wire::json::{self, Object};
use listenmux_wire::sse::{self, Decoder};

use crate::answer::{Answer, Content, Item, ReadError};

/// Finds the items in the chunks of an event stream.
struct Parser {
    decoder: Decoder,
    unread: Bytes,
}

impl Parser {
    fn new(max_event_bytes: usize) -> Self {
        Self {
            decoder: Decoder::new(max_event_bytes),
            unread: Bytes::new(),
        }
    }

    /// Takes the next chunk, once [`Parser::next`] has given all that it had.
    fn feed(&mut self, chunk: Bytes) {
        self.unread = chunk;
    }

    fn next(&mut self) -> Result<Option<Item>, ReadError> {
        let mut rest = &self.unread[..];
        let item = self
            .decoder
            .next(&mut rest)
            .map_err(|too_large| ReadError::TooLarge(too_large.0))?;
        self.unread.advance(self.unread.len() - rest.len());
        if self.unread.is_empty() {
            // An empty rest would keep its whole buffer until the next chunk, which may be hours away.
            self.unread = Bytes::new();
        }
        Ok(match item {
            Some(sse::Item::Data(data)) => Some(Item::Message(
                Object::parse_lossily(&data).ok_or(ReadError::Malformed)?,
            )),
            Some(sse::Item::Comment) => Some(Item::KeepAlive),
            None => None,
        })
    }
}

/// The first reply in the start of an event stream, which may stop short of that event's last line break.
pub(crate) fn reply_in(mut events: Vec<u8>) -> Option<Object> {
    events.extend_from_slice(b"\n\n");
    let mut parser = Parser::new(usize::MAX);
    parser.feed(events.into());
    std::iter::from_fn(|| parser.next().ok()?).find_map(|item| match item {
        Item::Message(message) if !message.has("method") => Some(message),
        _ => None,
    })
}

/// An SSE body, read one item at a time.
pub struct EventReader {
    body: Body,
    parser: Parser,
    /// Whether a chunk has been read since the last [`Item::Drained`].
    has_news: bool,
    meter: Meter,
}

impl EventReader {
    pub fn new(body: Body, max_event_bytes: usize, meter: Meter) -> Self {
        Self {
            body,
            parser: Parser::new(max_event_bytes),
            has_news: false,
            meter,
        }
    }

    pub fn decoder(&self) -> &Decoder {
        &self.parser.decoder
    }

    pub fn set_limit(&mut self, max_event_bytes: usize) {
        self.parser.decoder.set_limit(max_event_bytes);
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> Result<Option<Item>, ReadError> {
        loop {
            if let Some(item) = self.parser.next()? {
                // A comment in the middle of an event frees nothing.
                if !self.parser.decoder.is_mid_event() {
                    self.meter.clear();
                }
                return Ok(Some(item));
            }
            if std::mem::take(&mut self.has_news) {
                let is_mid_event = self.parser.decoder.is_mid_event();
                if !is_mid_event {
                    self.meter.clear();
                }
                return Ok(Some(Item::Drained { is_mid_event }));
            }
            let Some(frame) = self.body.frame().await else {
                return Ok(None);
            };
            let chunk = frame.map_err(ReadError::Broken)?;
            let chunk = chunk.into_data().unwrap_or_default();
            self.meter.add(json::parsed_size(&chunk))?;
            self.parser.feed(chunk);
            self.has_news = true;
        }
    }
}

/// Writes an answer's content for an HTTP client.
pub fn into_body(content: Content) -> Body {
    match content {
        Content::Bytes(body) => body,
        Content::One(message) => body::full(message.to_line()),
        Content::Many(items) => {
            body::from_stream(items.filter_map(|item| std::future::ready(frame_of(item))))
        }
    }
}

fn frame_of(item: Result<Item, ReadError>) -> Option<Result<Bytes, BoxError>> {
    Some(match item {
        Ok(Item::Message(message)) => Ok(frame::event(&message.to_line()).into()),
        Ok(Item::KeepAlive) => Ok(frame::KEEP_ALIVE.into()),
        Ok(Item::Drained { .. }) => return None,
        Err(error) => Err(error.into()),
    })
}

/// The data of each event of the 2024-11-05 transport. They stop at the first that is too large.
pub fn events_of(answer: Answer, payer: Account) -> BoxStream<'static, Vec<u8>> {
    let mut decoder = Decoder::new(MAX_LINE_BYTES).also_taking("endpoint");
    let mut meter = Meter::new(Some(payer), Kind::Answers);
    let mut decode = move |mut rest: &[u8]| {
        meter.add(rest.len()).ok()?;
        let mut events = Vec::new();
        while let Some(item) = decoder.next(&mut rest).ok()? {
            if let sse::Item::Data(data) = item {
                events.push(data);
                meter.clear();
            }
        }
        if !decoder.is_mid_event() {
            meter.clear();
        }
        Some(stream::iter(events))
    };
    let chunks = into_body(answer.into_body()).into_data_stream();
    let decoded = chunks.scan((), move |(), chunk| {
        std::future::ready(chunk.ok().and_then(|chunk| decode(&chunk)))
    });
    decoded.flatten().boxed()
}
