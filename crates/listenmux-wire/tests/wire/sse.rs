use listenmux_wire::sse::{Decoder, Item};

use crate::properties::sse::decode;

fn data(text: &str) -> Item {
    Item::Data(text.into())
}

#[test]
fn any_line_ending_cut_anywhere_reads_alike() {
    let lines = "data: a\n\n: hi\nid: 1\ndata:\n\nevent: ping\ndata: no\n\nevent: message\ndata:b\ndata:  é\n\ndata: cut";
    for (mark, ending) in ["", "\u{feff}"]
        .into_iter()
        .flat_map(|mark| ["\n", "\r", "\r\n"].map(|end| (mark, end)))
    {
        let input = format!("{mark}{}", lines.replace('\n', ending)).into_bytes();
        for (from, to) in
            (0..input.len()).flat_map(|from| (from..input.len()).map(move |to| (from, to)))
        {
            let read = decode(100, [&input[..from], &input[from..to], &input[to..]]);
            assert_eq!(
                read,
                (vec![data("a"), Item::Comment, data("b\n é")], false),
                "{ending:?} at {from}, {to}"
            );
        }
    }
}

#[test]
fn only_the_first_byte_order_mark_is_skipped() {
    assert_eq!(
        decode(100, ["\n\u{feff}data: a\n\n".as_bytes()]),
        (vec![], false)
    );
}

#[test]
fn the_limit_bounds_an_event_but_not_the_stream() {
    assert_eq!(
        decode(10, ["data: 1234\n\n".repeat(50).as_bytes()]).0.len(),
        50
    );
    for input in [
        "data: 12345".to_owned(),
        "data: 1\n".repeat(9),
        ":".repeat(11),
    ] {
        assert_eq!(decode(10, [input.as_bytes()]), (vec![], true), "{input:?}");
    }
}

#[test]
fn tells_whether_it_stopped_inside_an_event() {
    let mut decoder = Decoder::new(100);
    let inside = ["da", "ta: 1\n", "\n", ": hi\n"].map(|piece| {
        decoder.next(&mut piece.as_bytes()).unwrap();
        decoder.is_mid_event()
    });
    assert_eq!(inside, [true, true, false, false]);
}
