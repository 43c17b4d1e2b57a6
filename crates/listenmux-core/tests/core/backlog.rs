//! A stream that is far behind still gets the newest change of each of its keys.

use std::collections::HashMap;
use std::sync::Arc;

use listenmux_core::Change;
use listenmux_core::backlog::{Backlog, Behind, Step};
use listenmux_wire::Key;

const SCOPE: u64 = 7;

fn keys(count: usize) -> Vec<Key> {
    let uri = |number| Key::Uri(format!("file:///{number}").into());
    (0..count).map(uri).collect()
}

struct Reader {
    keys: Vec<Key>,
    behind: Option<Behind>,
    heard: HashMap<Key, Arc<Change>>,
    frames: usize,
}

impl Reader {
    fn new(keys: Vec<Key>) -> Self {
        Self {
            keys,
            behind: None,
            heard: HashMap::new(),
            frames: 0,
        }
    }

    fn step(&mut self, backlog: &Backlog) {
        let Some(behind) = &mut self.behind else {
            return;
        };
        match backlog.step(behind, |at| Some((SCOPE, self.keys.get(at)?))) {
            Step::Change(change) => {
                self.frames += 1;
                self.heard.insert(change.topic.clone(), change);
            }
            Step::Later => {}
            Step::CaughtUp => self.behind = None,
        }
    }

    fn catch_up(&mut self, backlog: &Backlog) {
        while self.behind.is_some() {
            self.step(backlog);
        }
    }
}

fn publish(backlog: &mut Backlog, readers: &mut [Reader], key: &Key) -> Arc<Change> {
    let change = Change::bare(key.clone());
    for reader in readers {
        if reader.keys.contains(key) {
            let behind = reader.behind.get_or_insert_with(|| backlog.fall_behind());
            backlog.announce(behind);
        }
    }
    backlog.keep(SCOPE, change.clone());
    change
}

#[test]
fn seeded_readers_end_with_the_newest_change_of_each_key_and_no_other() {
    let all = keys(12);
    for seed in 0..2_000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut some_keys = || all.iter().filter(|_| rng.bool()).cloned().collect();
        let mut readers = [(); 3].map(|()| Reader::new(some_keys()));
        let (mut backlog, mut newest) = (Backlog::default(), HashMap::new());
        for _ in 0..100 {
            if rng.u8(..3) == 0 {
                let key = &all[rng.usize(..all.len())];
                newest.insert(key, publish(&mut backlog, &mut readers, key));
            } else {
                readers[rng.usize(..3)].step(&backlog);
                backlog.tidy();
            }
        }
        for reader in &mut readers {
            reader.catch_up(&backlog);
            for key in &all {
                let expected = newest.get(key).filter(|_| reader.keys.contains(key));
                let heard = reader.heard.get(key);
                assert_eq!(heard.map(Arc::as_ptr), expected.map(Arc::as_ptr), "{seed}");
            }
        }
        backlog.tidy();
        assert!(backlog.is_empty(), "seed {seed}");
    }
}

#[test]
fn a_repair_notifies_each_key_once() {
    let (mut backlog, mut readers) = (Backlog::default(), [Reader::new(keys(3_000))]);
    for key in &keys(3_000)[1_500..] {
        publish(&mut backlog, &mut readers, key);
    }
    let [reader] = &mut readers;
    reader.catch_up(&backlog);
    assert_eq!((reader.heard.len(), reader.frames), (1_500, 1_500));

    reader.behind.insert(backlog.fall_behind()).owe_all();
    reader.catch_up(&backlog);
    assert_eq!((reader.heard.len(), reader.frames), (3_000, 4_500));
}
