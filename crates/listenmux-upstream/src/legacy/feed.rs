//! A session's GET stream, and the changes that it announces.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::StatusCode;
use listenmux_wire::json::Object;
use listenmux_wire::{ListenMessage, Notice, header};
use tokio::sync::{Mutex, broadcast, oneshot};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::desk::{Desk, capability_for};
use super::link::{Link, SessionError};
use crate::answer::Item;
use crate::call::Call;
use crate::listen::MAX_NOTIFICATION_BYTES;
use crate::messages::{MAX_ANSWER_BYTES, Reader};

/// Some servers send the head of a GET stream only with its first event.
const HEAD_WAIT: Duration = Duration::from_secs(2);
/// The least silence that ends a GET stream which has had keep-alive comments.
const SILENCE: Duration = Duration::from_secs(45);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
/// A listen that falls this far behind has a gap.
const BACKLOG: usize = 512;

pub(super) struct Feed {
    ear: Ear,
    state: Mutex<State>,
    session_ended: CancellationToken,
}

enum State {
    Closed,
    /// The token is cancelled when the stream ends.
    Open(CancellationToken),
    NotOffered,
}

/// Takes the messages that belong to no request of a client's.
#[derive(Clone)]
struct Ear {
    link: Link,
    changes: broadcast::Sender<Arc<Notice>>,
    desk: Option<Arc<Desk>>,
}

impl Feed {
    pub(super) fn new(
        link: Link,
        desk: Option<Arc<Desk>>,
        session_ended: CancellationToken,
    ) -> Self {
        let ear = Ear {
            link,
            changes: broadcast::Sender::new(BACKLOG),
            desk,
        };
        Self {
            ear,
            state: State::Closed.into(),
            session_ended,
        }
    }

    /// The changes that are announced from now on.
    pub(super) fn changes(&self) -> broadcast::Receiver<Arc<Notice>> {
        self.ear.changes.subscribe()
    }

    /// Takes a message that came on a call's stream, and is not about that call.
    pub(super) fn overhear(&self, message: Object) {
        if let Some(answer) = self.ear.hear(message) {
            self.ear.link.aside(answer);
        }
    }

    /// Returns a token that is cancelled when the stream ends, or `None` if the server offers none.
    pub(super) async fn open(&self) -> Result<Option<CancellationToken>, SessionError> {
        let mut state = self.state.lock().await;
        match &*state {
            State::Open(ended) if !ended.is_cancelled() => return Ok(Some(ended.clone())),
            State::NotOffered => return Ok(None),
            _ => {}
        }
        let ended = self.session_ended.child_token();
        let (head_sender, head) = oneshot::channel();
        let following = self.ear.clone().follow(head_sender, ended.clone());
        self.ear
            .link
            .control
            .spawn(ended.clone().run_until_cancelled_owned(following));
        *state = State::Open(ended.clone());

        let Ok(head) = timeout(HEAD_WAIT, head).await else {
            return Ok(Some(ended));
        };
        if head.unwrap_or(Err(SessionError::Forgotten))? {
            return Ok(Some(ended));
        }
        *state = State::NotOffered;
        Ok(None)
    }
}

impl Ear {
    /// Gives the message back, unless one of the client's own calls takes it.
    fn for_no_call(&self, message: Object) -> Option<Object> {
        let is_log = message.string("method").as_deref() == Some("notifications/message");
        match &self.desk {
            Some(desk) if is_log || capability_for(&message).is_some() => desk.offer(message).err(),
            _ => Some(message),
        }
    }

    /// Returns the answer to the message, if it calls for one.
    fn hear(&self, message: Object) -> Option<Call> {
        if message.has("method") && message.has("id") {
            return Some(self.link.answer(&message));
        }
        let is_too_large = message.weight() > MAX_NOTIFICATION_BYTES;
        if let ListenMessage::Change(notice) = ListenMessage::of(message)? {
            let notice = if is_too_large {
                Notice::bare(notice.key)
            } else {
                notice
            };
            // Without a listen, nobody needs to know.
            let _ = self.changes.send(Arc::new(notice));
        }
        None
    }

    /// Tells `head` whether the server offers a stream, and then reads it.
    async fn follow(
        self,
        head: oneshot::Sender<Result<bool, SessionError>>,
        ended: CancellationToken,
    ) {
        let _ends_with_this_task = ended.drop_guard();
        let outcome = match self.link.send(self.link.bodiless(http::Method::GET)).await {
            Ok(answer) if header::is_event_stream(answer.headers()) => {
                let _ = head.send(Ok(true));
                return self.read(Reader::new(answer, MAX_ANSWER_BYTES)).await;
            }
            Ok(_) => Ok(false),
            Err(SessionError::Failed(fault)) => match fault.refusal.status {
                StatusCode::METHOD_NOT_ALLOWED => Ok(false),
                // The server still counts the stream that was lost, and allows only one.
                StatusCode::CONFLICT => Err(SessionError::Forgotten),
                _ => Err(fault.into()),
            },
            Err(forgotten) => Err(forgotten),
        };
        let _ = head.send(outcome);
    }

    /// Returns when the stream ends, is malformed, or misses two of its usual keep-alives. No renewal would replace it.
    async fn read(&self, mut reader: Reader) {
        let mut kept_alive_at = Instant::now();
        let mut patience = Duration::MAX;
        while let Ok(Ok(Some(item))) = timeout(patience, reader.next()).await {
            match item {
                Item::Message(message) => {
                    if let Some(answer) = self
                        .for_no_call(message)
                        .and_then(|message| self.hear(message))
                    {
                        let _ = timeout(ANSWER_TIMEOUT, self.link.send(answer)).await;
                    }
                    // Listens run on this thread too, and must get their turn before the backlog is full.
                    tokio::task::coop::consume_budget().await;
                }
                Item::KeepAlive => {
                    let interval = std::mem::replace(&mut kept_alive_at, Instant::now()).elapsed();
                    if interval >= Duration::from_secs(1) {
                        patience = SILENCE.max(interval * 3);
                    }
                }
                Item::Drained { .. } => {}
            }
        }
    }
}
