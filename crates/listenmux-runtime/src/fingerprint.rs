//! Hashes that tell whether something changed. They are keyed anew in each process, so nobody can aim for a collision.

use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::LazyLock;

use serde_json::value::RawValue;

static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);

pub fn of(value: &impl Hash) -> u64 {
    HASHER.hash_one(value)
}

/// The same whether or not the text has been put on one line.
pub fn of_json(value: &RawValue) -> u64 {
    of(&value.get().replace(['\n', '\r'], " "))
}

/// Replicas may list in different orders, so order does not count.
pub fn of_items<'a>(items: impl IntoIterator<Item = &'a RawValue>) -> u64 {
    items
        .into_iter()
        .fold(0, |sum, item| sum.wrapping_add(of_json(item)))
}
