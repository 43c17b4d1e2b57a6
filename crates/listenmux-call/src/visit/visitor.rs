//! What a part of the gateway can ask to see of an answer.

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use listenmux_wire::json::Object;
use memchr::memmem::Finder;
use serde::Deserialize;
use serde_json::value::RawValue;

/// How far into a message its marks are looked for.
pub(super) const SEARCHED_BYTES: usize = 32 << 10;

/// What a reply says of its call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Ok,
    ToolError,
    RpcError,
}

impl Outcome {
    /// `None` unless the message is a reply.
    fn of(message: &Object) -> Option<Self> {
        #[derive(Deserialize)]
        struct Flagged<'a> {
            #[serde(borrow, rename = "isError")]
            is_error: &'a RawValue,
        }
        if message
            .raw("error")
            .is_some_and(|error| error.get() != "null")
        {
            return Some(Self::RpcError);
        }
        let flag = message
            .get("result")
            .map(|result: Flagged| result.is_error.get());
        let outcome = if flag == Some("true") {
            Self::ToolError
        } else {
            Self::Ok
        };
        message.has("result").then_some(outcome)
    }
}

/// The words that mark a message. Only its start is searched.
pub struct Marks {
    words: Vec<Finder<'static>>,
    may_follow_bulk: bool,
}

impl Marks {
    /// For words that come before any bulk.
    pub fn new(words: &[&'static str]) -> Self {
        Self {
            words: words.iter().map(|word| Finder::new(*word)).collect(),
            may_follow_bulk: false,
        }
    }

    /// For words that may stand anywhere. A message that is too long to be searched whole counts as marked.
    pub fn anywhere(words: &[&'static str]) -> Self {
        Self {
            may_follow_bulk: true,
            ..Self::new(words)
        }
    }

    fn are_in(&self, start: &[u8]) -> bool {
        (self.may_follow_bulk && start.len() >= SEARCHED_BYTES)
            || self.words.iter().any(|word| word.find(start).is_some())
    }
}

type Edit = Box<dyn FnMut(Object) -> BoxFuture<'static, Option<Object>> + Send>;

/// One interest in one answer. A watcher that the reply never reaches is dropped without being called.
pub struct Visitor(Interest);

enum Interest {
    Outcome(Box<dyn FnOnce(Outcome) + Send>),
    Reply(Box<dyn FnOnce(&Object) + Send>),
    Edit(Option<&'static Marks>, Edit),
    /// A watcher that has been called.
    Over,
}

impl Visitor {
    /// Learns how the call went. This takes no memory, however large the answer is.
    pub fn of_outcome(watch: impl FnOnce(Outcome) + Send + 'static) -> Self {
        Self(Interest::Outcome(Box::new(watch)))
    }

    /// Sees the reply before its client has all of it, unless it is too large to keep a copy of.
    pub fn of_reply(watch: impl FnOnce(&Object) + Send + 'static) -> Self {
        Self(Interest::Reply(Box::new(watch)))
    }

    /// Gives what is to stand for each message, or `None` to drop it. With `marks`, it may be shown only those that have one.
    pub fn editing<F>(
        marks: Option<&'static Marks>,
        mut edit: impl FnMut(Object) -> F + Send + 'static,
    ) -> Self
    where
        F: Future<Output = Option<Object>> + Send + 'static,
    {
        Self(Interest::Edit(
            marks,
            Box::new(move |message| edit(message).boxed()),
        ))
    }

    pub(super) fn edits(&self) -> bool {
        matches!(self.0, Interest::Edit(..))
    }

    pub(super) fn edits_all(&self) -> bool {
        matches!(self.0, Interest::Edit(None, _))
    }

    pub(super) fn wants_reply(&self) -> bool {
        matches!(self.0, Interest::Reply(_))
    }

    /// Calls a watcher, once. `reply` is `None` if no copy was kept.
    pub(super) fn tell(
        &mut self,
        outcome: impl FnOnce() -> Option<Outcome>,
        reply: Option<&Object>,
    ) {
        match std::mem::replace(&mut self.0, Interest::Over) {
            Interest::Outcome(watch) => _ = outcome().map(watch),
            Interest::Reply(watch) => _ = reply.map(watch),
            other => self.0 = other,
        }
    }

    pub(super) fn watch(&mut self, message: &Object) {
        if message.has("result") || message.has("error") {
            self.tell(|| Outcome::of(message), Some(message));
        }
    }
}

/// Whether some editor has a mark in these bytes.
pub(super) fn is_marked(editors: &[Visitor], bytes: &[u8]) -> bool {
    editors.iter().any(|editor| match editor.0 {
        Interest::Edit(Some(marks), _) => marks.are_in(bytes),
        _ => false,
    })
}

/// Passes a message from one visitor to the next. `None` if one of them drops it.
pub(super) async fn show(visitors: &mut [Visitor], mut message: Object) -> Option<Object> {
    for visitor in visitors {
        match &mut visitor.0 {
            Interest::Edit(_, edit) => message = edit(message).await?,
            _ => visitor.watch(&message),
        }
    }
    Some(message)
}
