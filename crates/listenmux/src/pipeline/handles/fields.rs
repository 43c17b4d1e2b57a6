//! Where the protocol has handles in a message. A tool's own arguments and data are left alone.

use std::sync::LazyLock;

use listenmux_call::visit::Marks;
use listenmux_wire::json::Object;

use super::codec::Kind;

pub(super) const TASK_ID: &str = "taskId";
pub const TASK_IDS: &str = "taskIds";
pub(super) const REQUEST_STATE: &str = "requestState";
/// In `_meta`, by which a legacy message says that it belongs to a task.
const RELATED_TASK: &str = "io.modelcontextprotocol/related-task";

/// A request for input has its bulk in `inputRequests`, and so one of these near its start.
pub(super) static IN_ANSWERS: LazyLock<Marks> =
    LazyLock::new(|| Marks::new(&[TASK_ID, REQUEST_STATE, "inputRequests"]));
/// A finished task's result may come before its id, so an answer about a task is always edited.
pub(super) static IN_TASK_ANSWERS: LazyLock<Marks> = LazyLock::new(|| Marks::new(&["{"]));

/// Gives the text that is to stand for a handle, or `None` if there is none.
pub(super) type Convert<'a> = dyn FnMut(Kind, &str) -> Option<String> + 'a;

/// False only if no JSON parser could find a handle in the body, whatever it makes of case and escapes.
pub(super) fn may_be_in_request(body: &[u8]) -> bool {
    // An escape, and the long s and the Kelvin sign, which some parsers take for letters of ASCII.
    const DISGUISES: [&[u8]; 3] = [br"\u", b"\xc5\xbf", b"\xe2\x84\xaa"];
    let has = |word: &[u8], first: u8| {
        let mut starts = memchr::memchr2_iter(first, first.to_ascii_uppercase(), body);
        starts.any(|at| {
            (body.get(at..at + word.len())).is_some_and(|text| text.eq_ignore_ascii_case(word))
        })
    };
    let is_disguise = |at| {
        let rest = body.get(at..).unwrap_or_default();
        DISGUISES.iter().any(|bytes| rest.starts_with(bytes))
    };
    has(b"kid", b'k')
        || has(b"queststate", b'q')
        || memchr::memchr3_iter(b'\\', 0xc5, 0xe2, body).any(is_disguise)
}

/// Converts the handles in `params` or in a `result`. `Err` names a field whose handle has no other form.
pub(super) fn convert_all(body: &mut Object, convert: &mut Convert) -> Result<(), &'static str> {
    convert_field(body, TASK_ID, Kind::Task, convert)?;
    convert_field(body, REQUEST_STATE, Kind::RequestState, convert)?;
    convert_related_task(body, convert)?;
    // Where a legacy server has them.
    convert_within(body, "task", convert)?;
    if let Some(mut tasks) = body.get::<Vec<Object>>("tasks") {
        for task in &mut tasks {
            convert_field(task, TASK_ID, Kind::Task, convert)?;
        }
        body.set("tasks", tasks);
    }
    // A listen does without the tasks that are not its client's.
    if body.object("notifications").has(TASK_IDS) {
        body.edit("notifications", |filter| {
            let tasks: Vec<String> = filter.get(TASK_IDS).unwrap_or_default();
            let converted = tasks.iter().filter_map(|task| convert(Kind::Task, task));
            filter.set(TASK_IDS, Vec::from_iter(converted));
        });
    }
    Ok(())
}

pub(super) fn convert_related_task(
    body: &mut Object,
    convert: &mut Convert,
) -> Result<(), &'static str> {
    match body.object("_meta").has(RELATED_TASK) {
        true => body.edit("_meta", |meta| convert_within(meta, RELATED_TASK, convert)),
        false => Ok(()),
    }
}

fn convert_within(
    outer: &mut Object,
    key: &str,
    convert: &mut Convert,
) -> Result<(), &'static str> {
    match outer.object(key).has(TASK_ID) {
        true => outer.edit(key, |task| {
            convert_field(task, TASK_ID, Kind::Task, convert)
        }),
        false => Ok(()),
    }
}

fn convert_field(
    object: &mut Object,
    field: &'static str,
    kind: Kind,
    convert: &mut Convert,
) -> Result<(), &'static str> {
    if object.raw(field).is_some_and(|value| value.get() != "null") {
        let converted = object.string(field).and_then(|text| convert(kind, &text));
        object.set(field, converted.ok_or(field)?);
    }
    Ok(())
}
