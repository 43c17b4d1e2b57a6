//! A notification reaches a client as one frame, under the client's id, and otherwise unchanged.

use listenmux_wire::meta::SUBSCRIPTION_ID;
use listenmux_wire::{Id, ListenMessage, Notice, frame};
use serde_json::{Value, json};

const ID: u64 = 77;

fn data_of(frame: &[u8]) -> &[u8] {
    let data = frame
        .strip_prefix(b"event: message\ndata: ")
        .and_then(|rest| rest.strip_suffix(b"\n\n"));
    data.filter(|data| !data.contains(&b'\n') && !data.contains(&b'\r'))
        .expect("one event on one line")
}

fn written(notice: &Notice) -> Vec<u8> {
    let mut frame = Vec::new();
    notice.write(&Id::from(ID), &mut frame);
    let data = data_of(&frame);
    assert!(
        matches!(ListenMessage::parse(data), Some(ListenMessage::Change(again)) if again.key == notice.key)
    );
    data.to_vec()
}

fn object<'a>(parent: &'a mut Value, member: &str) -> &'a mut Value {
    if !parent[member].is_object() {
        parent[member] = json!({});
    }
    &mut parent[member]
}

/// Returns whether the input was an ack or a change.
pub fn check(input: &[u8]) -> bool {
    match ListenMessage::parse(input) {
        Some(ListenMessage::Ack(filter)) => {
            let again =
                ListenMessage::parse(data_of(frame::ack(&Id::from(ID), &filter).as_bytes()));
            assert!(matches!(again, Some(ListenMessage::Ack(again)) if again == filter));
        }
        Some(ListenMessage::Change(notice)) => {
            written(&Notice::bare(notice.key.clone()));
            let data = written(&notice);
            if let Ok(mut expected) = serde_json::from_slice::<Value>(input) {
                expected
                    .as_object_mut()
                    .expect("a message is an object")
                    .remove("id");
                object(object(&mut expected, "params"), "_meta")[SUBSCRIPTION_ID] = json!(ID);
                assert_eq!(serde_json::from_slice::<Value>(&data).ok(), Some(expected));
            }
            let uri = notice.key.uri().unwrap_or_default();
            assert!(notice.key.ancestors().all(|key| {
                key.uri()
                    .is_some_and(|part| uri.starts_with(part) && part != uri)
            }));
        }
        _ => return false,
    }
    true
}
