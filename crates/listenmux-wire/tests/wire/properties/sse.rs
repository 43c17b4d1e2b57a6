//! However its input is cut, the decoder reads what the HTML standard's algorithm reads from the whole.

use listenmux_wire::sse::{Decoder, Item};

/// Returns the items read, and whether the limit was passed.
pub fn decode<'a>(limit: usize, pieces: impl IntoIterator<Item = &'a [u8]>) -> (Vec<Item>, bool) {
    let (mut decoder, mut items) = (Decoder::new(limit), Vec::new());
    for mut piece in pieces {
        loop {
            match decoder.next(&mut piece) {
                Ok(Some(item)) => items.push(item),
                Ok(None) => break assert!(piece.is_empty()),
                Err(_) => return (items, true),
            }
        }
    }
    (items, false)
}

fn reference(input: &[u8]) -> Vec<Item> {
    // One character for each byte, since the decoder leaves UTF-8 to the JSON parser.
    let text: String = input
        .strip_prefix(b"\xef\xbb\xbf")
        .unwrap_or(input)
        .iter()
        .copied()
        .map(char::from)
        .collect();
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let (mut items, mut data, mut kind) = (Vec::new(), Vec::new(), "");
    for line in text
        .split_inclusive('\n')
        .filter_map(|line| line.strip_suffix('\n'))
    {
        let (field, value) = line.split_once(':').unwrap_or((line, ""));
        let value = value.strip_prefix(' ').unwrap_or(value);
        match field {
            "" if line.is_empty() => {
                // The decoder drops leading empty lines, which mean nothing in JSON.
                let bytes: Vec<u8> = data
                    .join("\n")
                    .trim_start_matches('\n')
                    .chars()
                    .map(|char| char as u8)
                    .collect();
                if matches!(kind, "" | "message") && !bytes.trim_ascii().is_empty() {
                    items.push(Item::Data(bytes));
                }
                (data, kind) = (Vec::new(), "");
            }
            "" => items.push(Item::Comment),
            "event" => kind = value,
            "data" => data.push(value),
            _ => {}
        }
    }
    items
}

/// Returns whether the input held a message.
pub fn check(input: &[u8]) -> bool {
    let expected = reference(input);
    for limit in [usize::MAX, 24] {
        let (items, is_too_large) = decode(limit, [input]);
        assert!(if is_too_large {
            input.len() > limit && expected.starts_with(&items)
        } else {
            items == expected
        });
        assert!(
            items
                .iter()
                .all(|item| !matches!(item, Item::Data(data) if data.len() > limit))
        );
        for size in [1, 2, 7] {
            let (cut_items, is_cut_too_large) = decode(limit, input.chunks(size));
            assert_eq!(
                (&cut_items, is_cut_too_large),
                (&items, is_too_large),
                "in pieces of {size}"
            );
        }
    }
    expected.iter().any(|item| matches!(item, Item::Data(_)))
}
