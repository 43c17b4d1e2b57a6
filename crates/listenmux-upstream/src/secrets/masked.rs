//! An HTTP response without the secrets that its request had.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use http::{HeaderName, Response};
use hyper::body::{Frame, SizeHint};
use listenmux_http::body::{self, Body, BoxError};
use listenmux_wire::header::SESSION_ID;

use super::lent::Lent;
use super::search::Findings;

/// A header that has a secret is dropped. The body keeps its length.
pub(crate) fn mask_response(mut response: Response<Body>, lent: Lent) -> Response<Body> {
    // The gateway needs these itself.
    let is_needed = |name: &HeaderName| {
        [
            SESSION_ID,
            http::header::SET_COOKIE,
            http::header::CONTENT_TYPE,
        ]
        .contains(name)
    };
    let headers = response
        .headers()
        .iter()
        .filter(|(name, value)| value.len() >= 8 && !is_needed(name));
    let telling = headers.filter(|(_, value)| {
        !Findings::of(lent.all(), value.as_bytes(), true)
            .hidden
            .is_empty()
    });
    for name in Vec::from_iter(telling.map(|(name, _)| name.clone())) {
        response.headers_mut().remove(name);
    }
    response.map(|body| {
        body::boxed(Masked {
            body,
            lent,
            held: Bytes::new(),
            has_ended: false,
        })
    })
}

struct Masked {
    body: Body,
    lent: Lent,
    /// The end of what has arrived, which may be the start of a secret.
    held: Bytes,
    has_ended: bool,
}

impl Masked {
    /// What can be passed on, now that `piece` has arrived.
    fn decide(&mut self, piece: Bytes) -> Bytes {
        let mut text = match self.held.is_empty() {
            true => piece,
            false => [std::mem::take(&mut self.held), piece].concat().into(),
        };
        let findings = Findings::of(self.lent.all(), &text, self.has_ended);
        if !findings.hidden.is_empty() {
            let mut copy = BytesMut::from(text);
            findings.mask(&mut copy);
            text = copy.freeze();
        }
        self.held = Bytes::copy_from_slice(&text.split_off(findings.undecided_from));
        text
    }
}

impl hyper::body::Body for Masked {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        while !self.has_ended {
            let frame = ready!(Pin::new(&mut self.body).poll_frame(cx)).transpose()?;
            self.has_ended = frame.is_none() || self.body.is_end_stream();
            let piece = frame.and_then(|frame| frame.into_data().ok());
            let decided = self.decide(piece.unwrap_or_default());
            if !decided.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(decided))));
            }
        }
        Poll::Ready(None)
    }

    fn is_end_stream(&self) -> bool {
        self.has_ended || (self.held.is_empty() && self.body.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        match self.body.size_hint().exact() {
            Some(rest) => SizeHint::with_exact(rest.saturating_add(self.held.len() as u64)),
            None => SizeHint::default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::stream;
    use listenmux_http::body;

    use super::*;

    #[tokio::test]
    async fn a_secret_is_hidden_wherever_the_chunks_end() {
        let text = r#"{"a":"x nk7Qp2\/Xv9\u002bLm4Tz8RbW3yHd y","b":"Lm4Tz8RbW3yHd"}"#;
        let expected = format!(
            r#"{{"a":"x {} y","b":"{}"}}"#,
            "*".repeat(30),
            "*".repeat(13)
        );
        let lent = Lent::default().with_bearer("Bearer nk7Qp2/Xv9+Lm4Tz8RbW3yHd".parse().ok());
        for size in 1..text.len() {
            let chunks = stream::iter(
                text.as_bytes()
                    .chunks(size)
                    .map(|chunk| Ok(Bytes::from_static(chunk))),
            );
            let response = mask_response(Response::new(body::from_stream(chunks)), lent.clone());
            assert_eq!(
                body::collect(response.into_body(), 1024).await.unwrap(),
                expected,
                "{size}"
            );
        }
    }
}
