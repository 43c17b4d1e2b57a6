//! Editing the marked events of a stream, and passing on all other bytes as they are.
//!
//! An edited event keeps its other fields, so that a legacy client can still resume the stream.

use bytes::Bytes;
use futures_util::stream::{self, TryStreamExt};
use http_body_util::BodyExt;
use listenmux_http::body::{self, BoxError};
use listenmux_runtime::Meter;
use listenmux_wire::json::{self, Object};

use super::visitor::{SEARCHED_BYTES, Visitor, is_marked, show};
use crate::answer::{Answer, Content};
use crate::messages::MAX_ANSWER_BYTES;
use crate::payer;
use crate::sse::into_body;

pub(super) fn edit_marked(answer: Answer, editors: Vec<Visitor>) -> Answer {
    let editor = EventEditor {
        editors,
        held: Vec::new(),
        stage: Stage::Searching,
        last_byte: b'\n',
        meter: payer::meter_of(answer.extensions()),
    };
    answer.map(|content| {
        let start = (into_body(content).into_data_stream(), Some(editor));
        let edited = stream::try_unfold(start, |(mut chunks, editor)| async move {
            let Some(mut editor) = editor else {
                return Ok(None);
            };
            Ok(Some(match chunks.try_next().await? {
                Some(chunk) => (editor.take(&chunk).await?, (chunks, Some(editor))),
                None => (editor.held.into(), (chunks, None)),
            }))
        });
        let pieces = edited.try_filter(|piece: &Bytes| std::future::ready(!piece.is_empty()));
        Content::Bytes(body::from_stream(pieces))
    })
}

struct EventEditor {
    editors: Vec<Visitor>,
    /// The event so far, unless it is being passed on.
    held: Vec<u8>,
    stage: Stage,
    last_byte: u8,
    /// Pays for a marked event while it is held.
    meter: Meter,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Searching,
    Marked,
    Passing,
}

impl EventEditor {
    /// Returns what can be sent on now.
    async fn take(&mut self, chunk: &Bytes) -> Result<Bytes, BoxError> {
        // The bulk of a long event needs no copy.
        if self.stage == Stage::Passing && end_of_event(self.last_byte, chunk).is_none() {
            self.last_byte = chunk.last().copied().unwrap_or(self.last_byte);
            return Ok(chunk.clone());
        }
        let (mut out, mut rest) = (Vec::new(), &chunk[..]);
        while !rest.is_empty() {
            let end = end_of_event(self.last_byte, rest);
            let (piece, after) = rest.split_at(end.unwrap_or(rest.len()));
            self.last_byte = piece.last().copied().unwrap_or_default();
            self.add(piece, &mut out)?;
            if end.is_some() {
                self.finish_event(&mut out).await;
            }
            rest = after;
        }
        Ok(out.into())
    }

    fn add(&mut self, piece: &[u8], out: &mut Vec<u8>) -> Result<(), BoxError> {
        if self.stage == Stage::Passing {
            out.extend_from_slice(piece);
            return Ok(());
        }
        // The second half of an event's last CRLF is no part of the next event, and must not wait for it.
        let is_late = self.held.is_empty() && piece.starts_with(b"\n");
        let (line_feed, piece) = piece.split_at(is_late.into());
        out.extend_from_slice(line_feed);
        self.held.extend_from_slice(piece);
        if self.stage == Stage::Searching && self.held.len() > SEARCHED_BYTES {
            self.stage = match is_marked(&self.editors, &self.held) {
                true => Stage::Marked,
                false => Stage::Passing,
            };
        }
        match self.stage {
            Stage::Passing => out.append(&mut std::mem::take(&mut self.held)),
            Stage::Marked if self.held.len() > MAX_ANSWER_BYTES => {
                return Err("an event is too large".into());
            }
            Stage::Marked => self.meter.add(json::parsed_size(piece))?,
            Stage::Searching => {}
        }
        Ok(())
    }

    async fn finish_event(&mut self, out: &mut Vec<u8>) {
        let event = std::mem::take(&mut self.held);
        let edited = match is_marked(&self.editors, &event) {
            true => self.edited(&event).await,
            false => None,
        };
        out.extend_from_slice(edited.as_ref().unwrap_or(&event));
        self.stage = Stage::Searching;
        self.meter.clear();
    }

    /// `None` if its data is no message.
    async fn edited(&mut self, event: &[u8]) -> Option<Vec<u8>> {
        let (mut others, mut data) = (Vec::new(), Vec::new());
        let lines = event.split(|byte| matches!(byte, b'\r' | b'\n'));
        for line in lines.filter(|line| !line.is_empty()) {
            let (text, to) = match line.strip_prefix(b"data:") {
                Some(text) => (text, &mut data),
                None => (line, &mut others),
            };
            to.extend_from_slice(text);
            to.push(b'\n');
        }
        if let Some(message) = show(&mut self.editors, Object::parse_lossily(&data)?).await {
            others.extend(format!("data: {}\n", message.to_line()).bytes());
        }
        others.push(b'\n');
        Some(others)
    }
}

/// The place after the first empty line. `before` is the byte that came before `bytes`.
fn end_of_event(before: u8, bytes: &[u8]) -> Option<usize> {
    let mut breaks = memchr::memchr2_iter(b'\r', b'\n', bytes);
    let at = breaks.find(|at| {
        let previous = at.checked_sub(1).and_then(|at| bytes.get(at));
        let pair = (previous.unwrap_or(&before), bytes.get(*at));
        matches!(pair, (b'\n', _) | (b'\r', Some(b'\r')))
    })?;
    let is_crlf = bytes.get(at..at + 2) == Some(b"\r\n");
    Some(at + 1 + usize::from(is_crlf))
}

#[cfg(test)]
mod tests {
    use std::sync::LazyLock;

    use super::super::visitor::Marks;
    use super::*;
    use crate::answer;

    static MARKS: LazyLock<Marks> = LazyLock::new(|| Marks::new(&["mark"]));

    async fn edited(text: &str, chunk_bytes: usize) -> String {
        let chunks = text.as_bytes().chunks(chunk_bytes);
        let chunks = Vec::from_iter(chunks.map(|chunk| Ok(Bytes::copy_from_slice(chunk))));
        let answer = answer::event_stream(Content::Bytes(body::from_stream(stream::iter(chunks))));
        let edit = |message: Object| std::future::ready(Some(message.with("mark", 2)));
        let answer = edit_marked(answer, vec![Visitor::editing(Some(&MARKS), edit)]);
        let body = into_body(answer.into_body());
        String::from_utf8(body::collect(body, usize::MAX).await.unwrap().into()).unwrap()
    }

    #[tokio::test]
    async fn only_a_marked_event_changes_however_the_stream_is_cut() {
        for end in ["\n", "\r\n", "\r"] {
            let plain = format!(": hi{end}{end}data: {{ \"a\": 1 }}{end}{end}");
            let text = format!("{plain}id: 7{end}data: {{\"mark\":{end}data: 1}}{end}{end}{plain}");
            for chunk_bytes in [1, 2, 3, 7, 1000] {
                let out = edited(&text, chunk_bytes).await;
                let middle = out
                    .strip_prefix(&plain)
                    .and_then(|out| out.strip_suffix(&plain));
                assert_eq!(
                    middle.map(str::trim_end),
                    Some("id: 7\ndata: {\"mark\":2}"),
                    "{out:?}"
                );
            }
        }
    }

    #[tokio::test]
    async fn a_long_event_is_edited_if_its_start_is_marked() {
        let bulk = "x".repeat(4 * SEARCHED_BYTES);
        let early = format!("data: {{\"mark\":1,\"b\":\"{bulk}\"}}\n\n");
        let late = format!("data: {{\"b\":\"{bulk}\",\"mark\":1}}\n\n");
        let out = edited(&format!("{late}{early}"), 4096).await;
        assert!(out == format!("{late}{}", early.replace(":1", ":2")));
    }
}
