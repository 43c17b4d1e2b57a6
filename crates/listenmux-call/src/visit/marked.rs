//! Searching the start of a JSON answer for marks. If none has come by then, the rest passes unread and costs no memory.

use bytes::{Bytes, BytesMut};
use futures_util::stream::{self, StreamExt};
use http_body_util::BodyExt;
use hyper::body::Body as _;
use listenmux_http::body::{self, Body};
use listenmux_wire::header;

use super::visitor::{SEARCHED_BYTES, Visitor, is_marked};
use crate::answer::{Answer, Content};
use crate::sse::into_body;

/// Whether it is plain at once that no editor has work to do.
pub(super) fn is_whole_and_unmarked(answer: &Answer, visitors: &[Visitor]) -> bool {
    let Content::Bytes(Body::Whole(bytes)) = answer.body() else {
        return false;
    };
    !visitors.iter().any(Visitor::edits_all)
        && !header::is_event_stream(answer.headers())
        && !is_marked(visitors, bytes)
}

/// Returns the answer as if untouched, and whether its start is marked.
pub(super) async fn search_start(answer: Answer, editors: &mut [Visitor]) -> (Answer, bool) {
    let (head, content) = answer.into_parts();
    let (start, body) = read_start(into_body(content)).await;
    (
        Answer::from_parts(head, Content::Bytes(body)),
        is_marked(editors, &start),
    )
}

/// Returns the start, and the whole body again.
async fn read_start(mut body: Body) -> (Bytes, Body) {
    let (mut start, mut failure) = (BytesMut::new(), None);
    while start.len() < SEARCHED_BYTES && failure.is_none() {
        match body
            .frame()
            .await
            .map(|frame| frame.map(|frame| frame.into_data().unwrap_or_default()))
        {
            // Most answers are one piece, which needs no copy.
            Some(Ok(whole)) if start.is_empty() && body.is_end_stream() => {
                return (whole.clone(), body::full(whole));
            }
            Some(Ok(piece)) => start.extend_from_slice(&piece),
            Some(Err(error)) => failure = Some(Err(error)),
            None => {
                let whole = start.freeze();
                return (whole.clone(), body::full(whole));
            }
        }
    }
    let start = start.freeze();
    let read = stream::iter([Ok(start.clone())]).chain(stream::iter(failure));
    (
        start,
        body::from_stream(read.chain(body.into_data_stream())),
    )
}
