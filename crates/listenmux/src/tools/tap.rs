//! Looking at an answer on its way to the client, without holding it back.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::StreamExt;
use http_body_util::BodyExt;
use hyper::body::{Frame, SizeHint};
use listenmux_upstream::body::{Body, BoxError};
use listenmux_upstream::{Answer, Content, Item};
use listenmux_wire::header;
use listenmux_wire::json::Object;

use super::scan::{Outcome, Scanner, is_plain_success};

/// Is told what passes. It is dropped at the reply, or with the answer.
pub(super) trait Observer: Send + Unpin + 'static {
    const WANTS_TOOLS: bool = false;

    fn replied(&mut self, _outcome: Outcome) {}

    fn listed(&mut self, _tool: &str) {}
}

pub(super) fn tap(answer: Answer, observer: impl Observer) -> Answer {
    let scanner = Scanner::new(header::is_event_stream(answer.headers()));
    let mut tap = Tap {
        scanner,
        observer: Some(observer),
    };
    answer.map(|content| match content {
        Content::Bytes(body) => Content::Bytes(
            Tapped {
                body,
                tap,
                has_begun: false,
            }
            .boxed_unsync(),
        ),
        Content::One(message) => {
            tap.see_message(&message);
            Content::One(message)
        }
        Content::Many(items) => {
            let see = move |item: &Result<Item, _>| {
                if let Ok(Item::Message(message)) = item {
                    tap.see_message(message);
                }
            };
            Content::Many(items.inspect(see).boxed())
        }
    })
}

struct Tap<O> {
    scanner: Scanner,
    observer: Option<O>,
}

impl<O: Observer> Tap<O> {
    fn see(&mut self, bytes: &[u8]) {
        if let Some(observer) = &mut self.observer
            && let Some(outcome) = self.scanner.feed(bytes, &mut |tool| observer.listed(tool))
        {
            self.conclude(outcome);
        }
    }

    fn conclude(&mut self, outcome: Outcome) {
        if let Some(mut observer) = self.observer.take() {
            observer.replied(outcome);
        }
    }

    /// The message's text is not copied.
    fn see_message(&mut self, message: &Object) {
        for (key, opening) in [("result", r#"{"result":"#), ("error", r#"{"error":"#)] {
            if let Some(value) = message.raw(key) {
                self.scanner = Scanner::new(false);
                for piece in [opening, value.get(), "}"] {
                    self.see(piece.as_bytes());
                }
            }
        }
    }
}

struct Tapped<O> {
    body: Body,
    tap: Tap<O>,
    has_begun: bool,
}

impl<O: Observer> hyper::body::Body for Tapped<O> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        if let Some(Ok(frame)) = &frame
            && let Some(bytes) = frame.data_ref()
        {
            let is_whole =
                !std::mem::replace(&mut self.has_begun, true) && self.body.is_end_stream();
            if is_whole && !O::WANTS_TOOLS && is_plain_success(bytes) {
                self.tap.conclude(Outcome::Ok);
            } else {
                self.tap.see(bytes);
            }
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
