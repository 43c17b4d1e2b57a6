//! Taking out of a server's messages what one client may not see.

use listenmux_wire::json::Object;
use listenmux_wire::{Catalog, Key, List};
use serde_json::value::RawValue;

use crate::rights::Rights;

/// Narrows one message from a server. Returns false if none of it may be shown.
///
/// A result is judged by its shape and not by its request, because a legacy session may send it on any stream.
pub fn narrow(rights: &Rights, message: &mut Object) -> bool {
    if let Some(method) = message.string("method") {
        return Key::of_notification(&method, &message.object("params"))
            .is_none_or(|key| rights.allows_key(&key));
    }
    let Some(mut result) = message.get::<Object>("result") else {
        return true;
    };
    for catalog in Catalog::ALL {
        retain(&mut result, catalog.items_field(), |item| {
            rights.shows(catalog, item)
        });
    }
    if let Some(instructions) = result.get::<String>("instructions") {
        result.set("instructions", rights.visible_instructions(&instructions));
    }
    // Reading a folder may return its children.
    retain(&mut result, "contents", |item| {
        item.string("uri")
            .is_none_or(|uri| rights.allows(List::Resources, &uri))
    });
    if rights.is_personal() && (result.has("resultType") || result.has("cacheScope")) {
        result.set("cacheScope", "private");
    }
    message.set("result", result);
    true
}

fn retain(result: &mut Object, field: &str, keep: impl Fn(&Object) -> bool) {
    if result.has(field) {
        let mut items: Vec<Box<RawValue>> = result.get(field).unwrap_or_default();
        items.retain(|item| Object::parse(item.get().as_bytes()).is_some_and(|item| keep(&item)));
        result.set(field, items);
    }
}
