//! Looking at an answer on its way to the client, without holding it back.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::StreamExt;
use hyper::body::{Frame, SizeHint};
use listenmux_http::body::{self, Body, BoxError};
use listenmux_runtime::Meter;
use listenmux_wire::header;
use listenmux_wire::json::{self, Object};

use super::scan::{Scanner, is_plain_success};
use super::visitor::{Outcome, Visitor};
use crate::answer::{Answer, Content, Item};
use crate::payer;
use crate::sse::reply_in;

/// The most of an answer that is copied for those that want its reply.
const MAX_COPIED_BYTES: usize = 8 << 20;

pub(super) fn watch(answer: Answer, mut watchers: Vec<Visitor>) -> Answer {
    if watchers.is_empty() {
        return answer;
    }
    let (head, content) = answer.into_parts();
    let content = match content {
        Content::Bytes(body) => {
            let wants_reply = watchers.iter().any(Visitor::wants_reply);
            let mut watching = Watching {
                watchers,
                scanner: Scanner::new(header::is_event_stream(&head.headers)),
                copy: wants_reply.then(|| (Vec::new(), payer::meter_of(&head.extensions))),
                has_begun: false,
            };
            Content::Bytes(match body {
                Body::Whole(bytes) => {
                    watching.see(&bytes, true);
                    watching.finish();
                    Body::Whole(bytes)
                }
                body => body::boxed(Watched { body, watching }),
            })
        }
        Content::One(message) => {
            watchers
                .iter_mut()
                .for_each(|watcher| watcher.watch(&message));
            Content::One(message)
        }
        Content::Many(items) => {
            let see = move |item: &Result<Item, _>| {
                if let Ok(Item::Message(message)) = item {
                    watchers
                        .iter_mut()
                        .for_each(|watcher| watcher.watch(message));
                }
            };
            Content::Many(items.inspect(see).boxed())
        }
    };
    Answer::from_parts(head, content)
}

struct Watched {
    body: Body,
    watching: Watching,
}

struct Watching {
    /// Empty once the reply has passed.
    watchers: Vec<Visitor>,
    scanner: Scanner,
    /// All that has passed, while somebody wants the reply and there is room.
    copy: Option<(Vec<u8>, Meter)>,
    has_begun: bool,
}

impl Watching {
    fn see(&mut self, piece: &[u8], is_last: bool) {
        if self.watchers.is_empty() {
            return;
        }
        let has_no_room = |(bytes, meter): &mut (Vec<u8>, Meter)| {
            bytes.len() + piece.len() > MAX_COPIED_BYTES
                || meter.add(json::parsed_size(piece)).is_err()
        };
        if self.copy.take_if(has_no_room).is_some() {
            self.watchers.retain(|watcher| !watcher.wants_reply());
        }
        if let Some((bytes, _)) = &mut self.copy {
            bytes.extend_from_slice(piece);
        }
        let is_whole = !std::mem::replace(&mut self.has_begun, true) && is_last;
        // Those who want the reply must have it by its last brace, which skimming does not notice.
        let may_skim = self.copy.is_none();
        let outcome = match is_whole && is_plain_success(piece) {
            true => Some(Outcome::Ok),
            false => self.scanner.feed(piece, may_skim),
        };
        if let Some(outcome) = outcome {
            self.conclude(outcome);
        }
    }

    /// The body has ended.
    fn finish(&mut self) {
        if !self.watchers.is_empty()
            && let Some(outcome) = self.scanner.finish()
        {
            self.conclude(outcome);
        }
    }

    fn conclude(&mut self, outcome: Outcome) {
        let reply =
            self.copy
                .take()
                .and_then(|(bytes, _meter)| match self.scanner.reads_events() {
                    true => reply_in(bytes),
                    false => Object::parse(json::without_byte_order_mark(&bytes)),
                });
        for mut watcher in self.watchers.drain(..) {
            watcher.tell(|| Some(outcome), reply.as_ref());
        }
    }
}

impl hyper::body::Body for Watched {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Self { body, watching } = &mut *self;
        let frame = ready!(Pin::new(&mut *body).poll_frame(cx));
        if let Some(Ok(frame)) = &frame
            && let Some(piece) = frame.data_ref()
        {
            watching.see(piece, body.is_end_stream());
        }
        if matches!(frame, Some(Err(_))) {
            // A body that has failed may go on to say that it has ended.
            watching.scanner = Scanner::new(watching.scanner.reads_events());
        }
        if frame.is_none() || body.is_end_stream() {
            watching.finish();
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
