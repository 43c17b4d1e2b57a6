//! The fuzzer's property for what servers send, on damaged copies of its starting input.

mod property;

use std::fs;

use self::property::Rig;

const SEEDS: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../../fuzz/seeds/server_answer"
);
const TOKENS: [&str; 10] = [
    "",
    "\"",
    "{",
    "]",
    "\n",
    "null",
    "1e999",
    "\\ud800",
    "$ID",
    r#""id":7,"#,
];

#[tokio::test]
async fn no_answer_of_a_server_leaves_a_bridged_call_without_its_reply() {
    let rig = Rig::start().await;
    let mut paths: Vec<_> = (fs::read_dir(SEEDS).unwrap())
        .map(|entry| entry.unwrap().path())
        .collect();
    paths.sort();
    let samples: Vec<_> = paths.iter().map(|path| fs::read(path).unwrap()).collect();
    let (rounds, mut results) = (200, 0);
    for seed in 0..rounds {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut input = rng.choice(&samples).unwrap().clone();
        input[0] = (input[0] & 0x1c) | (rng.u8(..) & 0x83);
        let from = rng.usize(1..input.len());
        let to = input.len().min(from + rng.usize(..3));
        input.splice(from..to, rng.choice(TOKENS).unwrap().bytes());
        results += u64::from(rig.check(&input).await);
    }
    assert!((rounds / 20..rounds).contains(&results), "{results}");
}
