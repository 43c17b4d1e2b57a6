//! Hiding text in the messages of an answer: a child's secrets, and the patterns of `redact`.

use std::borrow::Cow;
use std::future::ready;
use std::sync::{Arc, LazyLock};

use http::StatusCode;
use http::header::CONTENT_LENGTH;
use listenmux_call::visit::{Marks, Visitor, visit};
use listenmux_call::{Answer, Content, Fault};
use listenmux_config::Pattern;
use listenmux_wire::json::{self, Object};
use serde_json::value::{RawValue, to_raw_value};

use super::lent::Lent;
use super::patterns::Patterns;
use super::search::Findings;

/// With a mark, a stream's events keep their ids, and a body that is no JSON passes.
static EVERY_MESSAGE: LazyLock<Marks> = LazyLock::new(|| Marks::new(&["{"]));

/// A client hands these back, and a changed one would break its next request.
const HANDLES: [&str; 3] = ["nextCursor", "requestState", "taskId"];
/// What places an event among the others. Events whose ids a pattern had made equal would be dropped as repeats.
const PLACE_OF_EVENT: [&str; 4] = ["cursor", "eventId", "name", "timestamp"];
const SHORTEST_BINARY: usize = 256;

/// Whether a string that follows `before` is a handle, or an image or file in base64.
fn is_opaque(before: &str, quoted: &str) -> bool {
    let key = before
        .trim_end()
        .strip_suffix(':')
        .and_then(|before| before.trim_end().strip_suffix('"')?.rsplit('"').next());
    let is_base64 = || {
        quoted.len() > SHORTEST_BINARY
            && quoted
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"+/=\\\"".contains(&byte))
    };
    key.is_some_and(|key| HANDLES.contains(&key) || (matches!(key, "data" | "blob") && is_base64()))
}

fn raw_if_changed(json: Cow<'_, str>) -> Option<Box<RawValue>> {
    match json {
        Cow::Owned(edited) => Some(RawValue::from_string(edited).unwrap_or_default()),
        Cow::Borrowed(_) => None,
    }
}

/// It is also among the extensions of the answer to `events/subscribe`, for what the server then sends by webhook.
#[derive(Clone)]
pub struct Redaction {
    lent: Lent,
    patterns: Option<Arc<Vec<Pattern>>>,
}

impl Redaction {
    /// `None` if there is nothing to hide.
    pub(crate) fn new(lent: &Lent, patterns: &Patterns) -> Option<Self> {
        let (lent, patterns) = (lent.clone(), patterns.get());
        (!lent.is_empty() || patterns.is_some()).then_some(Self { lent, patterns })
    }

    pub(crate) async fn apply(
        self,
        answering: impl Future<Output = Result<Answer, Fault>>,
        has_events: bool,
    ) -> Result<Answer, Fault> {
        let mut answer = answering.await.map_err(|fault| self.in_fault(fault))?;
        // Visitors leave an HTTP error alone.
        let status = std::mem::replace(answer.status_mut(), StatusCode::OK);
        let headers = (!status.is_success()).then(|| answer.headers().clone());
        let edit = move |message| ready(Some(self.in_message(message, has_events)));
        let mut answer = match (
            visit(answer, vec![Visitor::editing(Some(&EVERY_MESSAGE), edit)]).await,
            headers,
        ) {
            (Err(_), Some(mut headers)) => {
                let mut emptied = Answer::new(Content::default());
                headers.remove(CONTENT_LENGTH);
                *emptied.headers_mut() = headers;
                emptied
            }
            (visited, _) => visited?,
        };
        *answer.status_mut() = status;
        Ok(answer)
    }

    /// A fault may have the server's own words.
    pub(crate) fn in_fault(&self, mut fault: Fault) -> Fault {
        let error = &mut fault.refusal.error;
        let edited = self.in_json(&json::to_line(error));
        if let Some(edited) = edited.and_then(|edited| serde_json::from_str(edited.get()).ok()) {
            *error = edited;
        }
        fault
    }

    /// For a webhook, or for any other object that has an event's own members or a cursor.
    pub fn in_event(&self, mut event: Object) -> Object {
        for (key, value) in &mut event.0 {
            let edited = match PLACE_OF_EVENT.contains(&key.as_str()) {
                true => raw_if_changed(self.without_lent(value.get())),
                false => self.in_json(value.get()),
            };
            if let Some(edited) = edited {
                *value = edited;
            }
        }
        event
    }

    /// The `params` or `result` of a message about events. A poll's has a list of them.
    fn in_events(&self, mut part: Object) -> Object {
        let Some(events) = part.get::<Vec<Object>>("events") else {
            return self.in_event(part);
        };
        part.remove("events");
        let events = Vec::from_iter(events.into_iter().map(|event| self.in_event(event)));
        self.in_event(part).with("events", events)
    }

    fn in_message(&self, mut message: Object, has_events: bool) -> Object {
        for (key, value) in &mut message.0 {
            let edited = match key.as_str() {
                "jsonrpc" | "id" | "method" => None,
                "params" | "result"
                    if has_events && let Some(part) = Object::parse(value.get().as_bytes()) =>
                {
                    Some(to_raw_value(&self.in_events(part)).unwrap_or_default())
                }
                _ => self.in_json(value.get()),
            };
            if let Some(edited) = edited {
                *value = edited;
            }
        }
        message
    }

    /// `None` if there is nothing to hide.
    fn in_json(&self, original: &str) -> Option<Box<RawValue>> {
        let text = self.without_lent(original);
        raw_if_changed(self.without_patterns(&text).map_or(text, Cow::Owned))
    }

    fn without_lent<'a>(&self, json: &'a str) -> Cow<'a, str> {
        let findings = Findings::of(self.lent.all(), json.as_bytes(), true);
        if findings.hidden.is_empty() {
            return json.into();
        }
        let mut bytes = json.as_bytes().to_vec();
        findings.mask(&mut bytes);
        String::from_utf8_lossy(&bytes).into_owned().into()
    }

    /// Looks at each string as a client would read it, and leaves all else as it was written.
    fn without_patterns(&self, json: &str) -> Option<String> {
        let (mut edited, mut copied_to, mut from) = (String::new(), 0, 0);
        while self.patterns.is_some()
            && let Some(start) = json
                .get(from..)
                .and_then(|rest| rest.find('"'))
                .map(|at| from + at)
        {
            let mut values =
                serde_json::Deserializer::from_str(json.get(start..)?).into_iter::<&RawValue>();
            let quoted = values.next()?.ok()?;
            from = start + quoted.get().len();
            if !is_opaque(json.get(..start)?, quoted.get())
                && let Some(replaced) = self.replaced_in(quoted)
            {
                edited.extend([json.get(copied_to..start)?, &json::to_line(&replaced)]);
                copied_to = from;
            }
        }
        (copied_to > 0).then(|| edited + json.get(copied_to..).unwrap_or_default())
    }

    fn replaced_in(&self, quoted: &RawValue) -> Option<String> {
        // A string with half of a surrogate pair is read as it is written.
        let original =
            json::string(quoted).unwrap_or_else(|| quoted.get().trim_matches('"').into());
        let mut replaced: Option<String> = None;
        for Pattern(pattern) in self.patterns.as_deref()? {
            if let Cow::Owned(text) =
                pattern.replace_all(replaced.as_deref().unwrap_or(&original), "[redacted]")
            {
                replaced = Some(text);
            }
        }
        replaced
    }
}
