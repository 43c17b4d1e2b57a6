//! Sends a subscription's one pending message, and notes what came of each attempt.

use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use listenmux_core::Time;
use listenmux_core::events::{Attempts, Message, Outcome, Verdict};
use listenmux_runtime::{clock, random};
use listenmux_wire::RpcError;
use listenmux_wire::events::{Cursor, Mode};
use listenmux_wire::json::Object;

use super::Delivery;
use crate::event::{Entry, timestamp_of};
use crate::metrics::Handed;
use crate::webhooks::record::Progress;
use crate::webhooks::sender::{Category, Post, category_of};

/// A receiver that takes longer waits with those that fail.
const PROMPT: Duration = Duration::from_millis(400);

/// The one message that is under way.
pub(super) struct Pending {
    kind: Message,
    id: String,
    body: Bytes,
    /// The cursor once it is done with.
    after: Cursor,
    handed: Handed,
    attempts: Attempts,
}

impl Pending {
    fn new(kind: Message, body: String, after: Cursor) -> Self {
        let prefix = match kind {
            Message::Event => "msg",
            Message::Gap => "msg_gap",
            Message::Terminated => "msg_terminated",
        };
        let id = format!("{prefix}_{}", random::token());
        Self {
            kind,
            id,
            body: body.into(),
            after,
            handed: Handed::default(),
            attempts: Attempts::default(),
        }
    }

    fn gap(after: Cursor) -> Self {
        Self::new(
            Message::Gap,
            format!(r#"{{"type":"gap","cursor":{}}}"#, after.to_json()),
            after,
        )
    }

    pub(super) fn of(entry: &Entry, name_json: &str) -> Self {
        let Some(event) = &entry.event else {
            return Self::gap(entry.after.clone());
        };
        let mut body = String::new();
        event
            .occurrence
            .write(name_json, Some(&entry.cursor_json), &mut body);
        let mut pending = Self::new(Message::Event, body, entry.after.clone());
        pending.handed.add(entry);
        pending
    }
}

impl Delivery {
    async fn post(&self, pending: &Pending) -> Result<StatusCode, Category> {
        let ((url, trust), terms) = (
            self.receiver.as_ref().ok_or("connection_refused")?,
            &self.webhook.terms,
        );
        let former = terms
            .former_secret
            .iter()
            .filter(|(_, until)| clock::unix_seconds() < *until);
        let secrets = Vec::from_iter(
            [&terms.secret]
                .into_iter()
                .chain(former.map(|(secret, _)| secret)),
        );
        let post = Post {
            url,
            trust: *trust,
            subscription_id: &self.webhook.id,
            message_id: &pending.id,
            secrets: &secrets,
            body: pending.body.clone(),
        };
        Ok(self.courier.sender.send(&post).await?.0)
    }

    pub(super) async fn attempt(&mut self) {
        let Some(mut pending) = self.pending.take() else {
            return;
        };
        let began = clock::now();
        let (outcome, error) = match self.post(&pending).await {
            Ok(status) if status.is_success() => (Outcome::Accepted, None),
            Ok(StatusCode::GONE) => (Outcome::Declined, None),
            Ok(status @ StatusCode::PAYLOAD_TOO_LARGE) => {
                (Outcome::TooLarge, Some(category_of(status)))
            }
            Ok(status) => (Outcome::Failed, Some(category_of(status))),
            Err(category) => (Outcome::Failed, Some(category)),
        };
        self.is_prompt = error.is_none() && clock::now() - began < PROMPT;
        let verdict = pending
            .attempts
            .after(pending.kind, outcome, &mut fastrand::Rng::new());
        self.note(&pending, outcome, error, &verdict);
        self.pending = match verdict {
            Verdict::Done => None,
            Verdict::ReplaceWithGap => {
                self.target
                    .iter()
                    .for_each(|target| target.feeds.counts().gaps.inc());
                Some(Pending::gap(pending.after))
            }
            Verdict::RetryIn(delay) => {
                self.not_before = clock::now() + delay;
                Some(pending)
            }
            Verdict::Suspend => {
                self.not_before = Time::MAX;
                Some(pending)
            }
        };
    }

    /// Brings the progress and the metrics up to date with an attempt.
    fn note(
        &mut self,
        pending: &Pending,
        outcome: Outcome,
        error: Option<Category>,
        verdict: &Verdict,
    ) {
        let now = timestamp_of(clock::unix_seconds());
        self.held.advance(|Progress { cursor, status, .. }| {
            if *verdict == Verdict::Done {
                *cursor = pending.after.to_string();
            }
            status.active = *verdict != Verdict::Suspend;
            status.last_error = error.map(str::to_owned);
            status.failed_since =
                error.map(|_| status.failed_since.take().unwrap_or_else(|| now.clone()));
            if outcome == Outcome::Accepted {
                status.last_delivery_at = Some(now);
            }
        });
        self.count_state();
        let Some(counts) = self.target.as_ref().map(|target| target.feeds.counts()) else {
            return;
        };
        let [accepted, declined, failed] = &counts.attempts;
        match outcome {
            Outcome::Accepted => {
                accepted.inc();
                counts.note_delivery(Mode::Webhook, &pending.handed);
            }
            Outcome::Declined | Outcome::TooLarge => declined.inc(),
            Outcome::Failed => failed.inc(),
        }
    }

    /// It stops if the client subscribes again meanwhile, since the envelope would then be wrong.
    pub(super) async fn send_last(&mut self, error: &RpcError) {
        let body = Object::default()
            .with("type", "terminated")
            .with("error", error);
        self.pending = Some(Pending::new(
            Message::Terminated,
            body.to_line(),
            Cursor::default(),
        ));
        let courier = self.courier.clone();
        while self.pending.is_some() && courier.held(&self.webhook.id).is_none() {
            let turn = courier.sender.turn(self.is_prompt).await;
            self.not_before = Time::ZERO;
            self.attempt().await;
            self._counted = None;
            drop(turn);
            clock::sleep_until(Some(self.not_before)).await;
        }
    }
}
