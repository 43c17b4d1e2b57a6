//! The one way to see or change an answer on its way to a client.
//!
//! Each part of the gateway that cares about an answer brings a [`Visitor`], and [`visit`] shows the answer to all of them
//! in one pass, in their order. It does the least that they need between them:
//!
//! - With none, bytes stay bytes.
//! - For those that only watch, the bytes pass untouched and unhindered. Watching never fails an answer.
//! - For those that edit marked messages, only these are parsed.
//! - Otherwise every message is parsed. What cannot be is not passed on, since an editor may be what keeps a secret.
//!
//! A message that was parsed stays parsed, so a group's answer is read once however many steps it passes.

mod events;
mod marked;
mod peek;
mod scan;
mod visitor;
mod watch;

use futures_util::future::{Either, ready};
use futures_util::stream::{self, StreamExt};
use http::header::{CONTENT_LENGTH, ETAG};
use listenmux_wire::header;

pub use self::peek::peek_reply;
use self::visitor::show;
pub use self::visitor::{Marks, Outcome, Visitor};
use self::watch::watch;
use crate::answer::{Answer, Content, Item, ReadError};
use crate::messages::{MAX_ANSWER_BYTES, Reader};
use crate::payer::Prepaid;
use crate::refusal::Refusal;

/// Shows an answer to its visitors. An HTTP error is watched, but never edited.
pub fn visit(
    answer: Answer,
    mut visitors: Vec<Visitor>,
) -> impl Future<Output = Result<Answer, Refusal>> {
    if marked::is_whole_and_unmarked(&answer, &visitors) {
        visitors.retain(|visitor| !visitor.edits());
    }
    match answer.status().is_success() && visitors.iter().any(Visitor::edits) {
        true => Either::Left(Box::pin(edit(answer, visitors))),
        false => Either::Right(ready(Ok(watch(answer, visitors)))),
    }
}

async fn edit(answer: Answer, visitors: Vec<Visitor>) -> Result<Answer, Refusal> {
    let is_parsed = !matches!(answer.body(), Content::Bytes(_));
    if is_parsed || visitors.iter().any(Visitor::edits_all) {
        return edit_all(answer, visitors).await;
    }
    let mut editors = visitors;
    let watchers = Vec::from_iter(editors.extract_if(.., |visitor| !visitor.edits()));
    let answer = watch(answer, watchers);
    if header::is_event_stream(answer.headers()) {
        return Ok(events::edit_marked(without_length(answer), editors));
    }
    match marked::search_start(answer, &mut editors).await {
        (answer, true) => edit_all(answer, editors).await,
        (answer, false) => Ok(answer),
    }
}

async fn edit_all(answer: Answer, mut visitors: Vec<Visitor>) -> Result<Answer, Refusal> {
    let (head, content) = without_length(answer).into_parts();
    let mut reader = Reader::of_content(&head, content, MAX_ANSWER_BYTES);
    if header::is_event_stream(&head.headers) {
        let edited = stream::try_unfold((reader, visitors), next_edited);
        return Ok(Answer::from_parts(head, Content::Many(edited.boxed())));
    }
    let unreadable = |error| match error {
        ReadError::NoRoom(_) => Refusal::no_room_for_answer(),
        _ => Refusal::bad_gateway("the upstream's answer is too large or not a JSON-RPC message"),
    };
    let shown = match reader.next_message().await.map_err(unreadable)? {
        Some(message) => show(&mut visitors, message).await,
        None => None,
    };
    Ok(Answer::from_parts(
        head,
        shown.map(Content::One).unwrap_or_default(),
    ))
}

type Editing = (Reader, Vec<Visitor>);

async fn next_edited(
    (mut reader, mut visitors): Editing,
) -> Result<Option<(Item, Editing)>, ReadError> {
    while let Some(item) = reader.next().await? {
        let kept = match item {
            Item::Message(message) => show(&mut visitors, message).await.map(Item::Message),
            other => Some(other),
        };
        if let Some(item) = kept {
            return Ok(Some((item, (reader, visitors))));
        }
    }
    Ok(None)
}

/// Drops what was said of the bytes, which are about to change.
fn without_length(mut answer: Answer) -> Answer {
    answer.headers_mut().remove(CONTENT_LENGTH);
    answer.headers_mut().remove(ETAG);
    answer.extensions_mut().remove::<Prepaid>();
    answer
}
