//! The members' last lists, which stand in for them while they are away.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::StatusCode;
use listenmux_call::rpc::Hints;
use listenmux_call::{Credential, Refusal};
use listenmux_catalog::Listing;
use listenmux_catalog::digest::Digest;
use listenmux_config::Naming;
use listenmux_runtime::{excerpt, fingerprint};
use listenmux_wire::json::Object;
use listenmux_wire::{Catalog, List};
use parking_lot::Mutex;

use super::Member;

/// How long a list waits for its slowest member.
const DEADLINE: Duration = Duration::from_secs(3);
/// For a child at its first start, which `npx` may take a while over. A client would otherwise begin without its tools.
const STARTING_DEADLINE: Duration = Duration::from_secs(20);
const STUCK_DEADLINE: Duration = Duration::from_millis(100);
/// How many callers' late or failed lists are kept track of.
const MAX_CALLERS: usize = 10_000;
/// How long such a list is kept after it last stood in.
const CALLERS_LIST_KEPT: Duration = Duration::from_secs(600);
/// How long a member that missed a list's deadline may still take. Its answer is remembered for the next list.
const LATE_DEADLINE: Duration = Duration::from_secs(30);
/// How long a member's last list stands in for it.
const SHORT_OUTAGE: Duration = Duration::from_secs(60);
/// Some model APIs reject a longer tool name.
const LONGEST_NAME: usize = 64;
const MAX_REPORTED_NAMES: usize = 1_000;

/// One of a member's lists. The default has no items.
#[derive(Clone, Default)]
pub(super) struct Items {
    listing: Option<Arc<Listing>>,
    digest: Digest,
}

impl Items {
    fn new(listing: Listing) -> Self {
        Self {
            digest: listing.digest(),
            listing: Some(Arc::new(listing)),
        }
    }

    pub(super) fn all(&self) -> impl Iterator<Item = Object> {
        self.listing.iter().flat_map(|listing| listing.objects())
    }

    fn texts(&self) -> impl Iterator<Item = &str> {
        let items = self.listing.iter().flat_map(|listing| listing.items());
        items.map(|item| item.get())
    }
}

/// A member, and a fingerprint of the credential that it is reached with, unless that is nobody's.
type Reached = (String, Option<u64>);

fn reached(member: &str, credential: &Credential) -> Reached {
    (
        member.to_owned(),
        (!credential.is_empty()).then(|| fingerprint::of(credential)),
    )
}

/// What a group remembers of its members, by name. It outlives reloads.
///
/// A list that was fetched as one caller is kept only once that caller has had to do without, and serves nobody else.
#[derive(Default)]
pub struct StandIns {
    lists: Mutex<HashMap<(Reached, Catalog), Remembered>>,
    /// Those that have missed a deadline, and have not answered since.
    stuck: Mutex<HashSet<Reached>>,
    reported: Mutex<HashSet<u64>>,
}

#[derive(Default)]
struct Remembered {
    items: Items,
    failing_since: Option<Instant>,
    /// The digests of what was served in the member's place, and has not been checked since.
    stand_ins: Vec<Digest>,
    times_stood_in: u64,
    stood_in_at: Option<Instant>,
}

impl Remembered {
    fn stand_in(&mut self, now: Instant) -> Items {
        if now - *self.failing_since.get_or_insert(now) > SHORT_OUTAGE {
            self.items = Items::default();
        }
        self.times_stood_in += 1;
        self.stood_in_at = Some(now);
        // Two that differ are enough to call for a notification.
        let served = self.items.digest;
        if self.stand_ins.len() < 2 && !self.stand_ins.contains(&served) {
            self.stand_ins.push(served);
        }
        self.items.clone()
    }
}

impl StandIns {
    /// Waits for a member's answer. One that is stuck gets only a moment, so it delays one list and not each.
    pub(super) async fn wait_for<T>(
        &self,
        member: &dyn Member,
        credential: &Credential,
        answer: impl Future<Output = T>,
    ) -> Option<T> {
        let key = reached(member.name(), credential);
        let patience = if self.stuck.lock().contains(&key) {
            STUCK_DEADLINE
        } else if member.is_starting(credential) {
            STARTING_DEADLINE
        } else {
            DEADLINE
        };
        let answer = listenmux_runtime::timeout(patience, answer).await.ok();
        let mut stuck = self.stuck.lock();
        if answer.is_some() {
            stuck.remove(&key);
        } else {
            if stuck.len() >= MAX_CALLERS {
                stuck.clear();
            }
            stuck.insert(key);
        }
        answer
    }

    /// A member's whole catalog, which is remembered. `Err` is a 401 for the caller's own credential.
    pub(super) async fn fetch(
        &self,
        member: &dyn Member,
        credential: &Credential,
        catalog: Catalog,
        params: Object,
    ) -> Option<Result<(Items, Hints), Refusal>> {
        let key = reached(member.name(), credential);
        let fetching = member
            .catalog()
            .fetch_with(member, credential, catalog, params);
        let listing = listenmux_runtime::timeout(LATE_DEADLINE, fetching)
            .await
            .ok()?;
        self.stuck.lock().remove(&key);
        let (items, hints) = match listing.map_err(Refusal::from) {
            Ok(listing) if credential.is_empty() => {
                let hints = Hints::narrowest(listing.hints());
                (Items::new(listing), hints)
            }
            Ok(listing) => (Items::new(listing), Hints::NONE),
            Err(refusal) if credential.identifies_caller() => match refusal.status {
                StatusCode::UNAUTHORIZED => {
                    self.lists.lock().remove(&(key, catalog));
                    return Some(Err(refusal));
                }
                // That is its answer for this caller, and no outage.
                StatusCode::FORBIDDEN => (Items::default(), Hints::NONE),
                _ => return None,
            },
            Err(_) => return None,
        };
        let (mut lists, key) = (self.lists.lock(), (key, catalog));
        if !credential.is_empty() && !lists.contains_key(&key) {
            return Some(Ok((items, hints)));
        }
        let remembered = lists.entry(key).or_default();
        // However many clients wait for a slower member, they then hold one copy.
        if !items.texts().eq(remembered.items.texts()) {
            remembered.items = items;
        }
        remembered.failing_since = None;
        Some(Ok((remembered.items.clone(), hints)))
    }

    /// Whether the member was ever asked for this catalog.
    pub(super) fn has_tried(&self, member: &str, catalog: Catalog) -> bool {
        self.lists
            .lock()
            .contains_key(&((member.to_owned(), None), catalog))
    }

    pub(super) fn stand_in(
        &self,
        member: &str,
        credential: &Credential,
        catalog: Catalog,
    ) -> (Items, Hints) {
        let mut lists = self.lists.lock();
        if lists.len() >= MAX_CALLERS {
            // Comparing finds what these are owed, a few minutes later.
            lists.retain(|((_, caller), _), _| caller.is_none());
        }
        let remembered = lists
            .entry((reached(member, credential), catalog))
            .or_default();
        if remembered.failing_since.is_none() {
            tracing::warn!(
                server = member,
                method = catalog.method(),
                "a group's member did not list in time, or is over its max_rate"
            );
        }
        (remembered.stand_in(Instant::now()), Hints::NONE)
    }

    pub(super) fn forget_all_but(&self, naming: &Naming) {
        let is_needed = |known: &Remembered| {
            let is_recent = known
                .stood_in_at
                .is_some_and(|at| at.elapsed() < CALLERS_LIST_KEPT);
            is_recent || !known.stand_ins.is_empty()
        };
        self.lists.lock().retain(|((member, caller), _), known| {
            naming.members.contains(member) && (caller.is_none() || is_needed(known))
        });
    }

    /// Whether clients were served something in the member's place that has now turned out to be wrong.
    pub(super) async fn needs_correction(
        &self,
        member: &dyn Member,
        credential: &Credential,
        list: List,
    ) -> bool {
        for catalog in Catalog::of_list(list) {
            // At once, so that the caller can notify before it is cancelled in the next fetch.
            if self.check_stand_ins(member, credential, catalog).await == Some(true) {
                return true;
            }
        }
        false
    }

    /// Returns whether one was wrong, or `None` if there was none or the member is still away.
    async fn check_stand_ins(
        &self,
        member: &dyn Member,
        credential: &Credential,
        catalog: Catalog,
    ) -> Option<bool> {
        let key = (reached(member.name(), credential), catalog);
        let times_before = {
            let lists = self.lists.lock();
            lists
                .get(&key)
                .filter(|remembered| !remembered.stand_ins.is_empty())?
                .times_stood_in
        };
        let (items, _) = self
            .fetch(member, credential, catalog, Object::default())
            .await?
            .ok()?;
        let actual = items.digest;
        let mut lists = self.lists.lock();
        let remembered = lists.get_mut(&key)?;
        let is_wrong = remembered.stand_ins.iter().any(|served| *served != actual);
        // An answer cannot vouch for what was served after it was asked for.
        if is_wrong || remembered.times_stood_in == times_before {
            remembered.stand_ins.clear();
        }
        Some(is_wrong)
    }

    fn is_first_report(&self, about: &impl std::hash::Hash) -> bool {
        let mut reported = self.reported.lock();
        reported.len() < MAX_REPORTED_NAMES && reported.insert(fingerprint::of(about))
    }

    pub(super) fn report_malformed(&self, member: &str, name: &str) {
        if self.is_first_report(&(member, name)) {
            tracing::warn!(
                server = member,
                name = excerpt(name),
                "an item of a member's list is malformed, and is left out"
            );
        }
    }

    pub(super) fn report_if_long(&self, name: &str) {
        if name.len() > LONGEST_NAME && self.is_first_report(&name) {
            tracing::warn!(
                name = excerpt(name),
                "a name is over {LONGEST_NAME} characters, which some model APIs reject: \
                 give it one of the group's `aliases`"
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_last_list_stands_in_for_a_minute_from_the_first_failure() {
        let mut listing = Listing::new(Catalog::Tools, None);
        let page = Object::parse(br#"{"tools": [{"name": "search"}]}"#).unwrap();
        listing.add_page(None, &page).unwrap();
        let items = Items::new(listing);
        let mut remembered = Remembered {
            items,
            ..Remembered::default()
        };
        let start = Instant::now();
        let served = [0, 30, 60, 61].map(|seconds| {
            remembered
                .stand_in(start + Duration::from_secs(seconds))
                .all()
                .count()
        });
        assert_eq!(served, [1, 1, 1, 0]);
        assert_eq!(
            remembered.stand_ins.len(),
            2,
            "both answers are checked when the member returns"
        );
    }
}
