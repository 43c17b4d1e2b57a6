//! What the gateway answers a request with.

use futures_util::stream::{self, BoxStream, StreamExt};
use http::Response;
use listenmux_hub::{Hubs, Opening, Stream};
use listenmux_upstream::{Answer, Content, Item, Refusal, answer, body};
use listenmux_wire::json::Object;

/// The body of a response.
pub enum Reply {
    Content(Content),
    /// It leaves its connection's task, and goes to the hub.
    Stream(Box<(Stream, Opening)>),
}

impl Default for Reply {
    fn default() -> Self {
        Self::Content(Content::default())
    }
}

/// How a request turned out.
pub type Outcome = Result<Response<Reply>, Refusal>;

pub fn with_answer(answer: Answer) -> Response<Reply> {
    answer.map(Reply::Content)
}

pub fn with_stream(stream: Stream, opening: Opening) -> Response<Reply> {
    answer::event_stream(Reply::Stream(Box::new((stream, opening))))
}

/// An event stream that ends after these frames.
pub fn only_frames(frames: String) -> Response<Reply> {
    with_answer(answer::event_stream(Content::Bytes(body::full(frames))))
}

/// Gives a stream to the hub, for a reader within the process.
pub fn items_of(hubs: &Hubs, stream: Stream, opening: Opening) -> BoxStream<'static, Item> {
    let item = |line: &[u8]| Object::parse(line).map_or(Item::KeepAlive, Item::Message);
    let batches = hubs.lines_of(stream, opening).map(move |batch| {
        let lines = batch.split_inclusive(|byte| *byte == b'\n');
        stream::iter(lines.map(item).collect::<Vec<_>>())
    });
    batches.flatten().boxed()
}
