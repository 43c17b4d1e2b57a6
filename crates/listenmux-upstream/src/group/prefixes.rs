//! Giving the URIs in a member's results their prefix.

use std::sync::LazyLock;

use listenmux_call::visit::Marks;
use listenmux_config::outer_uri;
use listenmux_wire::json::Object;
use serde_json::value::RawValue;

/// A message without any of these has nothing to prefix, and announces nothing. The last could spell one of the others.
pub(super) static MARKS: LazyLock<Marks> =
    LazyLock::new(|| Marks::anywhere(&["ri\"", "outputTemplate", "\"method\"", "\\u00"]));

/// Prefixes a member of an object that holds a URI.
fn prefix(member: &str, object: &mut Object, field: &str) {
    if let Some(own) = object.get::<String>(field) {
        object.set(field, outer_uri(member, &own));
    }
}

/// Edits a member that is an object, or each object of a member that is a list.
fn each(object: &mut Object, field: &str, edit: &dyn Fn(&mut Object)) {
    let edited = |raw: &RawValue| {
        let mut item = Object::parse(raw.get().as_bytes())?;
        edit(&mut item);
        serde_json::value::to_raw_value(&item).ok()
    };
    if let Some(items) = object.get::<Vec<Box<RawValue>>>(field) {
        object.set(
            field,
            items
                .into_iter()
                .map(|item| edited(&item).unwrap_or(item))
                .collect::<Vec<_>>(),
        );
    } else if let Some(item) = object.raw(field).and_then(edited) {
        object.set(field, item);
    }
}

/// Prefixes the app resource that an item, a result or a part of one names.
pub(super) fn prefix_app(member: &str, holder: &mut Object) {
    each(holder, "_meta", &|meta| {
        prefix(member, meta, "ui/resourceUri");
        prefix(member, meta, "openai/outputTemplate");
        each(meta, "ui", &|ui| prefix(member, ui, "resourceUri"));
    });
}

/// Prefixes the URIs wherever the protocol has them in a result. A tool's own data is left alone.
pub(super) fn prefix_message(member: &str, message: &mut Object) {
    // A task's notification has the shape of its result.
    let part = match message.has("result") {
        true => "result",
        false if message.object("params").has("taskId") => "params",
        false => return,
    };
    message.edit(part, |result| {
        prefix_complete(member, result);
        // A finished task holds the result of its call.
        if result.has("taskId") {
            each(result, "result", &|inner| prefix_complete(member, inner));
        }
    });
}

fn prefix_complete(member: &str, result: &mut Object) {
    let resource = |resource: &mut Object| {
        prefix(member, resource, "uri");
        prefix_app(member, resource);
    };
    let block = |block: &mut Object| {
        prefix_app(member, block);
        match block.string("type").as_deref() {
            Some("resource_link") => prefix(member, block, "uri"),
            Some("resource") => each(block, "resource", &resource),
            _ => {}
        }
    };
    prefix_app(member, result);
    each(result, "content", &block);
    each(result, "messages", &|message| {
        each(message, "content", &block)
    });
    each(result, "contents", &resource);
}
