//! The members' last lists, which stand in for them while they are away.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::StatusCode;
use listenmux_config::Naming;
use listenmux_runtime::{excerpt, fingerprint};
use listenmux_wire::json::Object;
use listenmux_wire::{Catalog, List};
use parking_lot::Mutex;
use serde_json::value::RawValue;

use super::Member;
use crate::credential::Credential;
use crate::pages::Pages;
use crate::refusal::Refusal;
use crate::rpc::Hints;

/// How long a list waits for its slowest member.
const DEADLINE: Duration = Duration::from_secs(3);
/// For a child at its first start, which `npx` may take a while over. A client would otherwise begin without its tools.
const STARTING_DEADLINE: Duration = Duration::from_secs(20);
const STUCK_DEADLINE: Duration = Duration::from_millis(100);
/// How many callers' failed lists are kept track of.
const MAX_CALLERS: usize = 10_000;
/// How long a member that missed a list's deadline may still take. Its answer is remembered for the next list.
const LATE_DEADLINE: Duration = Duration::from_secs(30);
/// How long a member's last list stands in for it.
const SHORT_OUTAGE: Duration = Duration::from_secs(60);
/// Some model APIs reject a longer tool name.
const LONGEST_NAME: usize = 64;
const MAX_REPORTED_NAMES: usize = 1_000;

/// A member's catalog. The default has no items.
#[derive(Clone, Default)]
pub(super) struct Items {
    pages: Option<Arc<Pages>>,
    fingerprint: u64,
    /// The names of the tools that have to do with an app.
    app_tools: Arc<HashSet<String>>,
}

impl Items {
    fn new(pages: Pages) -> Self {
        let candidates = pages.items().filter(|item| item.get().contains(r#""ui"#));
        let parsed = candidates.filter_map(|item| Object::parse(item.get().as_bytes()));
        let of_apps = parsed.filter(|tool| {
            ["ui", "ui/resourceUri"]
                .iter()
                .any(|key| tool.object("_meta").has(key))
        });
        Self {
            app_tools: Arc::new(of_apps.filter_map(|tool| tool.get("name")).collect()),
            fingerprint: fingerprint::of_items(pages.items()),
            pages: Some(Arc::new(pages)),
        }
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &RawValue> {
        self.pages.iter().flat_map(|pages| pages.items())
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
/// A list that was fetched as one caller is not kept. For those it only knows who is owed a correction.
#[derive(Default)]
pub struct Memory {
    lists: Mutex<HashMap<(Reached, Catalog), Remembered>>,
    /// Those that have missed a deadline, and have not answered since.
    stuck: Mutex<HashSet<Reached>>,
    reported: Mutex<HashSet<u64>>,
}

#[derive(Default)]
struct Remembered {
    items: Items,
    failing_since: Option<Instant>,
    /// The fingerprints of what was served in the member's place, and has not been checked since.
    stand_ins: Vec<u64>,
    times_stood_in: u64,
}

impl Remembered {
    fn stand_in(&mut self, now: Instant) -> Items {
        if now - *self.failing_since.get_or_insert(now) > SHORT_OUTAGE {
            self.items = Items::default();
        }
        self.times_stood_in += 1;
        // Two that differ are enough to call for a notification.
        let served = self.items.fingerprint;
        if self.stand_ins.len() < 2 && !self.stand_ins.contains(&served) {
            self.stand_ins.push(served);
        }
        self.items.clone()
    }
}

impl Memory {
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
        } else if member.is_starting() {
            STARTING_DEADLINE
        } else {
            DEADLINE
        };
        let answer = tokio::time::timeout(patience, answer).await.ok();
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
        let pages = tokio::time::timeout(
            LATE_DEADLINE,
            Pages::fetch(member, credential, catalog, params),
        )
        .await
        .ok()?;
        self.stuck.lock().remove(&key);
        let pages = match pages.map_err(Refusal::from) {
            Ok(pages) => pages,
            Err(refusal) if credential.identifies_caller() => {
                return match refusal.status {
                    StatusCode::UNAUTHORIZED => Some(Err(refusal)),
                    // That is its answer for this caller, and no outage.
                    StatusCode::FORBIDDEN => Some(Ok((Items::default(), Hints::NONE))),
                    _ => None,
                };
            }
            Err(_) => return None,
        };
        let hints = Hints::narrowest(pages.pages.iter().map(|page| page.hints));
        let items = Items::new(pages);
        if !credential.is_empty() {
            return Some(Ok((items, Hints::NONE)));
        }
        let mut lists = self.lists.lock();
        let remembered = lists.entry((key, catalog)).or_default();
        // However many clients wait for a slower member, they then hold one copy.
        let texts = items.all().map(RawValue::get);
        if !texts.eq(remembered.items.all().map(RawValue::get)) {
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
        self.lists.lock().retain(|((member, caller), _), known| {
            naming.members.contains(member) && (caller.is_none() || !known.stand_ins.is_empty())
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
        let actual = items.fingerprint;
        let mut lists = self.lists.lock();
        let remembered = lists.get_mut(&key)?;
        let is_wrong = remembered.stand_ins.iter().any(|served| *served != actual);
        // An answer cannot vouch for what was served after it was asked for.
        if is_wrong || remembered.times_stood_in == times_before {
            remembered.stand_ins.clear();
        }
        Some(is_wrong)
    }

    /// The one member that has listed an app's tool of this name.
    pub fn owner_of_app_tool(&self, name: &str) -> Option<String> {
        let lists = self.lists.lock();
        let tools = lists
            .iter()
            .filter(|((_, catalog), _)| *catalog == Catalog::Tools);
        let mut owners = tools.filter(|(_, known)| known.items.app_tools.contains(name));
        let (((member, _), _), _) = owners.next()?;
        owners.next().is_none().then(|| member.clone())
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
    use listenmux_core::budget::Kind;
    use listenmux_runtime::Meter;

    use super::*;
    use crate::pages::Page;

    #[test]
    fn a_last_list_stands_in_for_a_minute_from_the_first_failure() {
        let page = Page {
            cursor: None,
            items: serde_json::from_str(r#"[{"name":"search"}]"#).unwrap(),
            hints: Hints::NONE,
        };
        let items = Items::new(Pages {
            pages: vec![page],
            meter: Meter::new(None, Kind::Answers),
        });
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
