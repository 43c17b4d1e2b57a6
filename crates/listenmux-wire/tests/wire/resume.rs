use listenmux_wire::resume::{BadId, Keys, MAX_BYTES, ResumeId};
use listenmux_wire::{Filter, Id, Key, List};

use crate::properties::resume::check;

/// As version 1 writes it. Clients hold such ids across upgrades.
const STORED: &str = include_str!("../../../../fuzz/seeds/resume_id/listed");

fn on(uris: impl IntoIterator<Item = String>) -> ResumeId {
    let uris = uris.into_iter().map(|uri| Key::Uri(uri.into()));
    ResumeId {
        id: Id::from(7),
        keys: Keys::Listed(Filter::from_iter(
            [Key::List(List::Tools)].into_iter().chain(uris),
        )),
    }
}

#[test]
fn version_1_is_written_and_read() {
    let stream = on(["file:///a".to_owned()]);
    assert_eq!(stream.write("docs", 255).as_deref(), Some(STORED));
    assert_eq!(ResumeId::parse(STORED.as_bytes(), "docs"), Ok(stream));
}

#[test]
fn each_refusal_names_its_cause() {
    let parse = |text: &str| ResumeId::parse(text.as_bytes(), "docs").unwrap_err();
    assert_eq!(parse(&"x".repeat(MAX_BYTES + 1)), BadId::TooLong);
    assert_eq!(
        parse(&STORED.replace("lr1.", "lr2.")),
        BadId::UnknownVersion
    );
    for garbled in ["", "7", "lr1.", "lr1.0.e30", &STORED[..STORED.len() - 4]] {
        assert_eq!(parse(garbled), BadId::Garbled, "{garbled}");
    }
}

#[test]
fn an_id_is_never_written_that_would_be_refused() {
    let written: Vec<_> = (0..400)
        .map(|count| on((0..count).map(|n| format!("file:///\"é/{n}"))).write("docs", 0))
        .collect();
    assert!(written[100].is_some() && written[399].is_none());
    assert!(written.iter().flatten().all(|id| check(id.as_bytes())));
}

#[test]
fn damaged_ids_are_refused_or_understood() {
    let mut rng = fastrand::Rng::with_seed(1);
    let damaged = (0..20_000).map(|_| {
        let mut bytes = STORED.as_bytes().to_vec();
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(..bytes.len());
            bytes[at] = if rng.bool() {
                rng.alphanumeric() as u8
            } else {
                rng.u8(..)
            };
        }
        bytes
    });
    let accepted = damaged.filter(|bytes| check(bytes)).count();
    assert!((100..19_000).contains(&accepted), "{accepted} accepted");
}
