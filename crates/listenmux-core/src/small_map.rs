//! A map for a few entries, of which there may be one for every user.

/// It takes only the room of its entries, where the standard maps make room for four or eleven. They are in order of key.
///
/// Each insertion and removal moves all of them, so the caller must bound their number.
#[derive(Debug)]
pub struct SmallMap<K, V>(Box<[(K, V)]>);

impl<K, V> Default for SmallMap<K, V> {
    fn default() -> Self {
        Self(Box::default())
    }
}

impl<K: Ord, V> SmallMap<K, V> {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn position(&self, key: &K) -> Result<usize, usize> {
        self.0.binary_search_by(|(held, _)| held.cmp(key))
    }

    pub fn get(&self, key: &K) -> Option<&V> {
        let (_, value) = self.0.get(self.position(key).ok()?)?;
        Some(value)
    }

    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        let (_, value) = self.0.get_mut(self.position(key).ok()?)?;
        Some(value)
    }

    /// Replaces any value that the key had.
    pub fn insert(&mut self, key: K, value: V) {
        self.remove(&key);
        let (Ok(position) | Err(position)) = self.position(&key);
        let mut entries = std::mem::take(&mut self.0).into_vec();
        entries.reserve_exact(1);
        entries.insert(position, (key, value));
        self.0 = entries.into();
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        let position = self.position(key).ok()?;
        let mut before = std::mem::take(&mut self.0).into_vec();
        let (_, value) = before.remove(position);
        // A new allocation, since the allocator would keep the old one for half the entries.
        let mut after = Vec::with_capacity(before.len());
        after.append(&mut before);
        self.0 = after.into();
        Some(value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.0.iter().map(|(key, value)| (key, value))
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.0.iter().map(|(_, value)| value)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.0.iter_mut().map(|(_, value)| value)
    }

    pub fn into_keys(self) -> impl Iterator<Item = K> {
        self.0.into_iter().map(|(key, _)| key)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn it_agrees_with_a_tree() {
        let (mut small, mut tree) = (SmallMap::default(), BTreeMap::new());
        let mut rng = fastrand::Rng::with_seed(1);
        for value in 0..1_000 {
            let key = rng.u8(..8);
            assert_eq!(small.get(&key), tree.get(&key));
            if rng.bool() {
                small.insert(key, value);
                tree.insert(key, value);
            } else {
                assert_eq!(small.remove(&key), tree.remove(&key));
            }
            assert!(small.iter().eq(&tree));
        }
    }
}
