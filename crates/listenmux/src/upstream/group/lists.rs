//! A group's lists and its `server/discover`, merged from its members'.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use listenmux_wire::json::Object;
use listenmux_wire::{Catalog, List, RpcError, VERSION, meta};
use parking_lot::Mutex;
use serde_json::json;
use serde_json::value::RawValue;
use tokio::time::timeout;

use super::naming::prefix_app;
use super::{Member, Roster};
use crate::fingerprint;
use crate::server::Credential;
use crate::telemetry::excerpt;
use crate::upstream::rpc::{self, Hints};

/// How long a list waits for its slowest member.
const DEADLINE: Duration = Duration::from_secs(3);
/// How long a member that missed the deadline may still take. Its answer is remembered for the next list.
const LATE_DEADLINE: Duration = Duration::from_secs(30);
/// How long a member's last list stands in for it.
const SHORT_OUTAGE: Duration = Duration::from_secs(60);
/// Many clients read only the first page, so pages are long.
const PAGE_ITEMS: usize = 10_000;
const CURSOR_PREFIX: &str = "listenmux-group-";
/// Some model APIs reject a longer tool name.
const LONGEST_NAME: usize = 64;
const MAX_REPORTED_NAMES: usize = 1_000;

type Items = Arc<[Box<RawValue>]>;

/// What a group remembers of its members, by name.
#[derive(Default)]
pub(super) struct Memory {
    lists: Mutex<HashMap<(String, Catalog), Remembered>>,
    /// When a listen last had to do without each member.
    pub(super) missed_at: Mutex<HashMap<String, Instant>>,
    /// The members that took no listens when last asked.
    pub(super) mute: Mutex<HashSet<String>>,
    long_names: Mutex<HashSet<u64>>,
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
        let served = fingerprint::of_items(&*self.items);
        if self.stand_ins.len() < 2 && !self.stand_ins.contains(&served) {
            self.stand_ins.push(served);
        }
        self.items.clone()
    }
}

impl Memory {
    async fn fetch(self: Arc<Self>, member: Member, catalog: Catalog, params: Object) -> Option<(Items, Hints)> {
        let pages =
            timeout(LATE_DEADLINE, rpc::pages(&member, &Credential::default(), catalog, params)).await.ok()?.ok()?;
        let hints = pages.iter().map(|page| page.hints).fold(Hints::WIDEST, Hints::narrowest);
        let items: Items = pages.into_iter().flat_map(|page| page.items).collect();
        let mut lists = self.lists.lock();
        let remembered = lists.entry((member.0.name.clone(), catalog)).or_default();
        (remembered.items, remembered.failing_since) = (items.clone(), None);
        Some((items, hints))
    }

    fn stand_in(&self, member: &Member, catalog: Catalog) -> (Items, Hints) {
        let mut lists = self.lists.lock();
        let remembered = lists.entry((member.0.name.clone(), catalog)).or_default();
        if remembered.failing_since.is_none() {
            tracing::warn!(server = member.0.name, method = catalog.method(), "a group's member did not list in time");
        }
        (remembered.stand_in(Instant::now()), Hints::NARROWEST)
    }

    /// Whether clients were served something in the member's place that has now turned out to be wrong.
    pub(super) async fn needs_correction(self: &Arc<Self>, member: &Member, list: List) -> bool {
        for catalog in Catalog::of_list(list) {
            let key = (member.0.name.clone(), catalog);
            let unchecked = self
                .lists
                .lock()
                .get(&key)
                .filter(|remembered| !remembered.stand_ins.is_empty())
                .map(|remembered| remembered.times_stood_in);
            let Some(times_before) = unchecked else { continue };
            let Some((items, _)) = self.clone().fetch(member.clone(), catalog, Object::default()).await else {
                continue;
            };
            let mut lists = self.lists.lock();
            let Some(remembered) = lists.get_mut(&key) else { continue };
            let is_wrong = remembered.stand_ins.iter().any(|served| *served != fingerprint::of_items(&*items));
            // An answer cannot vouch for what was served after it was asked for.
            if is_wrong || remembered.times_stood_in == times_before {
                remembered.stand_ins.clear();
            }
            // The caller must be able to notify before it is cancelled in the next fetch.
            if is_wrong {
                return true;
            }
        }
        false
    }

    fn report_if_long(&self, name: &str) {
        let is_new = || {
            let mut reported = self.long_names.lock();
            reported.len() < MAX_REPORTED_NAMES && reported.insert(fingerprint::of(&name))
        };
        if name.len() > LONGEST_NAME && is_new() {
            tracing::warn!(
                name = excerpt(name),
                "a name is over {LONGEST_NAME} characters, which some model APIs reject: give it one of the group's `aliases`"
            );
        }
    }
}

/// The parameters of a client's request, less what could not be answered from several members.
fn passed_on(params: &Object) -> Object {
    let mut meta = params.object("_meta");
    meta.0.retain(|key, _| key != meta::PROGRESS_TOKEN && key != meta::LOG_LEVEL);
    Object::default().with("_meta", meta)
}

pub(super) async fn merge(
    memory: &Arc<Memory>,
    roster: &Roster,
    catalog: Catalog,
    params: &Object,
) -> Result<Object, RpcError> {
    let start = match params.raw("cursor").filter(|cursor| cursor.get() != "null") {
        Some(_) => params.string("cursor").and_then(|cursor| cursor.strip_prefix(CURSOR_PREFIX)?.parse::<usize>().ok()),
        None => Some(0),
    };
    let start = start.ok_or_else(|| RpcError::invalid_params("this cursor is not one of the group's"))?;
    let fetch = async |member: &Member| {
        let fetching = tokio::spawn(memory.clone().fetch(member.clone(), catalog, passed_on(params)));
        timeout(DEADLINE, fetching)
            .await
            .ok()
            .and_then(Result::ok)
            .flatten()
            .unwrap_or_else(|| memory.stand_in(member, catalog))
    };
    let parts = join_all(roster.members.iter().map(fetch)).await;
    memory.lists.lock().retain(|(member, _), _| roster.naming.members.contains(member));

    let (mut merged, mut names) = (Vec::new(), HashSet::new());
    for (Member(member), (items, _)) in roster.members.iter().zip(&parts) {
        for mut item in items.iter().filter_map(|item| Object::parse(item.get().as_bytes())) {
            let name =
                item.string(catalog.name_field()).map(|own| roster.naming.outer(catalog.list(), &member.name, &own));
            let Some(name) = name.filter(|name| names.insert(name.clone())) else { continue };
            if catalog.list() != List::Resources {
                memory.report_if_long(&name);
                prefix_app(&member.name, &mut item);
            }
            merged.push(item.with(catalog.name_field(), name));
        }
    }
    let end = start.saturating_add(PAGE_ITEMS).min(merged.len());
    let mut result = Object::default().with(catalog.items_field(), merged.get(start..end).unwrap_or_default());
    if end < merged.len() {
        result.set("nextCursor", format!("{CURSOR_PREFIX}{end}"));
    }
    Ok(parts.iter().map(|(_, hints)| *hints).fold(Hints::WIDEST, Hints::narrowest).complete(result))
}

/// A group always offers the three lists, since a member may return or be added at any time.
pub(super) async fn discover(name: &str, roster: &Roster, params: &Object) -> Object {
    let nobody = Credential::default();
    let ask = async |member: &Member| {
        timeout(DEADLINE, rpc::ask(member, &nobody, "server/discover", passed_on(params))).await.ok()?.ok()
    };
    let parts = join_all(roster.members.iter().map(ask)).await;
    let (mut capabilities, mut extensions, mut instructions) = (Object::default(), Object::default(), Vec::new());
    for (Member(member), part) in roster.members.iter().zip(&parts) {
        let Some(part) = part else { continue };
        let mut offered = part.object("capabilities");
        // Other extensions have methods that the group could not route.
        let is_routable =
            |extension: &str| matches!(extension, "io.modelcontextprotocol/tasks" | "io.modelcontextprotocol/ui");
        extensions.0.extend(offered.object("extensions").0.into_iter().filter(|(extension, _)| is_routable(extension)));
        capabilities.0.extend(
            ["completions", "logging"].into_iter().filter_map(|name| Some((name.to_owned(), offered.remove(name)?))),
        );
        instructions.extend(
            part.string("instructions").map(|text| format!("# {0} (names start with {0}__)\n\n{text}", member.name)),
        );
    }
    let can_subscribe = parts.iter().any(|part| {
        part.as_ref().is_none_or(|part| part.object("capabilities").object("resources").get("subscribe") == Some(true))
    });
    List::ALL.into_iter().for_each(|list| capabilities.set(list.name(), json!({"listChanged": true})));
    capabilities.edit("resources", |resources| resources.set("subscribe", can_subscribe));
    if !extensions.0.is_empty() {
        capabilities.set("extensions", extensions);
    }
    let server = json!({"name": name, "version": env!("CARGO_PKG_VERSION")});
    let mut result = Object::default().with("supportedVersions", [VERSION]).with("capabilities", capabilities);
    result.set("_meta", Object::default().with(meta::SERVER_INFO, server));
    if !instructions.is_empty() {
        result.set("instructions", instructions.join("\n\n"));
    }
    parts
        .iter()
        .map(|part| part.as_ref().map_or(Hints::NARROWEST, Hints::of))
        .fold(Hints::WIDEST, Hints::narrowest)
        .complete(result)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_last_list_stands_in_for_a_minute_from_the_first_failure() {
        let items = serde_json::from_str::<Vec<_>>(r#"[{"name":"search"}]"#).unwrap().into();
        let mut remembered = Remembered { items, ..Remembered::default() };
        let start = Instant::now();
        let served = [0, 30, 60, 61].map(|seconds| remembered.stand_in(start + Duration::from_secs(seconds)).len());
        assert_eq!(served, [1, 1, 1, 0]);
        assert_eq!(remembered.stand_ins.len(), 2, "both answers are checked when the member returns");
    }
}
