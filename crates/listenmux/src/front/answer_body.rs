//! An answer on its way out, charged to its client until that has read it.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::response::Parts;
use hyper::body::{Body as _, Frame, SizeHint};
use listenmux_call::payer::{Payer, Prepaid, paid};
use listenmux_call::sse::into_body;
use listenmux_call::{Content, Refusal};
use listenmux_core::budget::{Account, Kind, NoRoom};
use listenmux_http::body::{self, Body, BoxError};

/// A call's own charge covers a smaller piece.
const INCLUDED_BYTES: usize = 4 << 10;
/// A relayed piece is at most this.
const MAX_PIECE_BYTES: usize = 128 << 10;

/// Fails if it is already plain that the client has no room for the answer. `guard` lasts until the last piece.
pub(super) fn charged(
    head: &mut Parts,
    content: Content,
    payer: Account,
    guard: impl Send + Unpin + 'static,
) -> Result<Content, Refusal> {
    let no_room = |_| Refusal::no_room_for_answer();
    let (body, payer) = match content {
        Content::One(message) => {
            let whole = charge_for(message.to_line().into(), &payer).map_err(no_room)?;
            (body::full(whole), None)
        }
        content if head.extensions.get::<Prepaid>().is_some() => (into_body(content), None),
        content => {
            let body = into_body(content);
            let first_piece = body.size_hint().lower().min(MAX_PIECE_BYTES as u64) as usize;
            if first_piece > INCLUDED_BYTES {
                payer
                    .charge(Kind::Answers, cost_of(first_piece))
                    .map_err(no_room)?;
            }
            // Whoever writes it charges for a stall.
            if (body.size_hint().upper()).is_none_or(|size| size > INCLUDED_BYTES as u64) {
                head.extensions.insert(Payer(payer.clone()));
            }
            (body, Some(payer))
        }
    };
    let charged = Charged {
        body,
        payer,
        _guard: guard,
    };
    Ok(Content::Bytes(body::boxed(charged)))
}

/// A piece may keep a buffer of up to twice its length.
fn cost_of(piece: usize) -> usize {
    piece + piece.min(MAX_PIECE_BYTES / 2)
}

fn charge_for(piece: Bytes, payer: &Account) -> Result<Bytes, NoRoom> {
    if piece.len() <= INCLUDED_BYTES {
        return Ok(piece);
    }
    let charge = payer.charge(Kind::Answers, cost_of(piece.len()))?;
    Ok(paid(piece, charge))
}

struct Charged<Guard> {
    body: Body,
    /// `None` if the bytes are paid for already.
    payer: Option<Account>,
    _guard: Guard,
}

impl<Guard: Unpin> hyper::body::Body for Charged<Guard> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let mut frame = ready!(Pin::new(&mut self.body).poll_frame(cx)).transpose()?;
        if let Some(payer) = &self.payer
            && let Some(piece) = frame.as_mut().and_then(Frame::data_mut)
        {
            *piece = charge_for(std::mem::take(piece), payer)?;
        }
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
