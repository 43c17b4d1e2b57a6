//! The keys that a scope compares, and when each is due.

use std::collections::{BTreeSet, HashMap};

use educe::Educe;
use listenmux_wire::Key;

use crate::{SmallMap, Time};

/// A key without a time is being fetched.
type Entry<T> = (Option<Time>, T);

/// Each user's scope has one, with a list or two. Only a polled server's has URIs, and then any number.
#[derive(Debug, Educe)]
#[educe(Default)]
pub(super) struct Watchlist<T> {
    lists: SmallMap<Key, Entry<T>>,
    uris: Option<Box<Uris<T>>>,
}

#[derive(Debug, Educe)]
#[educe(Default)]
struct Uris<T> {
    entries: HashMap<Key, Entry<T>>,
    schedule: BTreeSet<(Time, Key)>,
}

impl<T> Watchlist<T> {
    pub(super) fn get(&self, key: &Key) -> Option<&Entry<T>> {
        match key {
            Key::List(_) => self.lists.get(key),
            Key::Uri(_) => self.uris.as_ref()?.entries.get(key),
        }
    }

    fn entry_mut(&mut self, key: &Key) -> Option<&mut Entry<T>> {
        match key {
            Key::List(_) => self.lists.get_mut(key),
            Key::Uri(_) => self.uris.as_mut()?.entries.get_mut(key),
        }
    }

    /// The key's time can be changed only by [`Self::set_due`].
    pub(super) fn get_mut(&mut self, key: &Key) -> Option<(Option<Time>, &mut T)> {
        self.entry_mut(key).map(|(due, value)| (*due, value))
    }

    pub(super) fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        let of_uris = (self.uris.iter_mut()).flat_map(|uris| uris.entries.values_mut());
        let entries = self.lists.values_mut().chain(of_uris);
        entries.map(|(_, value)| value)
    }

    /// The key must be new.
    pub(super) fn insert(&mut self, key: &Key, due: Time, value: T) {
        match key {
            Key::List(_) => self.lists.insert(key.clone(), (None, value)),
            Key::Uri(_) => {
                let uris = self.uris.get_or_insert_default();
                uris.entries.insert(key.clone(), (None, value));
            }
        }
        self.set_due(key, Some(due));
    }

    pub(super) fn remove(&mut self, key: &Key) {
        self.set_due(key, None);
        self.lists.remove(key);
        if let Some(uris) = &mut self.uris {
            uris.entries.remove(key);
        }
    }

    pub(super) fn set_due(&mut self, key: &Key, due: Option<Time>) {
        let Some((current, _)) = self.entry_mut(key) else {
            return;
        };
        let before = std::mem::replace(current, due);
        if let (Key::Uri(_), Some(uris)) = (key, &mut self.uris) {
            if let Some(before) = before {
                uris.schedule.remove(&(before, key.clone()));
            }
            uris.schedule.extend(due.map(|due| (due, key.clone())));
        }
    }

    fn scheduled_lists(&self) -> impl Iterator<Item = (Time, &Key)> {
        (self.lists.iter()).filter_map(|(key, (due, _))| Some(((*due)?, key)))
    }

    /// The soonest first.
    fn scheduled_uris(&self) -> impl Iterator<Item = (Time, &Key)> {
        let schedule = self.uris.iter().flat_map(|uris| &uris.schedule);
        schedule.map(|(due, key)| (*due, key))
    }

    pub(super) fn soonest(&self) -> Option<(Time, &Key)> {
        let first_uri = self.scheduled_uris().next();
        self.scheduled_lists().chain(first_uri).min()
    }

    pub(super) fn due_after(&self, deadline: Time) -> Vec<Key> {
        let scheduled = self.scheduled_lists().chain(self.scheduled_uris());
        let late = scheduled.filter(|(due, _)| *due > deadline);
        late.map(|(_, key)| key.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use listenmux_wire::List;

    use super::*;

    #[test]
    fn lists_and_uris_come_due_in_one_order() {
        let [tools, prompts] = [List::Tools, List::Prompts].map(Key::List);
        let [a, b, gone] = ["a", "b", "gone"].map(|uri| Key::Uri(uri.into()));
        let mut watchlist = Watchlist::default();
        for (key, seconds) in [(&gone, 0), (&a, 1), (&tools, 2), (&b, 3), (&prompts, 4)] {
            watchlist.insert(key, Time::from_secs(seconds), ());
        }
        watchlist.remove(&gone);
        watchlist.set_due(&a, Some(Time::from_secs(5)));
        let late = watchlist.due_after(Time::from_secs(3));
        assert_eq!(late, [prompts.clone(), a.clone()]);

        let mut order = Vec::new();
        while let Some((_, key)) = watchlist.soonest() {
            let key = key.clone();
            watchlist.set_due(&key, None);
            order.push(key);
        }
        assert_eq!(order, [tools, b, prompts, a]);
    }
}
