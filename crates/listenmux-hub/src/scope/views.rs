//! Precise waking. Clients that see only part of a list are woken only when that part changes.
//!
//! Their streams are indexed under a channel of their own, so the upstream's notification passes them by. One re-list
//! then serves all views. Matching a long list against many rules is slow, so the catalog remembers the result for equal
//! rights, and a client that joins never has it worked out on a serving thread.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::time::Duration;

use listenmux_auth::Rights;
use listenmux_catalog::{Outline, digest, page_name};
use listenmux_core::{Change, PageFingerprints, ViewBaseline};
use listenmux_runtime::clock;
use listenmux_wire::{Catalog, Key, List};
use parking_lot::Mutex;
use serde_json::value::RawValue;

use super::{Scope, State};

/// Set in the channel of the streams that see only part of a list.
pub(crate) const PARTIAL: u64 = 1 << 63;
const RELIST_TIMEOUT: Duration = Duration::from_secs(10);
/// The rest after a re-list. It doubles while re-lists find nothing new.
const PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// After this many such re-lists in a row, the server is taken to announce every listing, and is not followed.
const MAX_ECHOES: u32 = 8;

/// The clients of one scope that have the same rights to one list.
pub(super) struct View {
    pub(super) id: u64,
    rights: Arc<Rights>,
    /// A stream is due a notification when this differs from what it last saw.
    pub(super) wakes: AtomicU64,
    baseline: Mutex<ViewBaseline>,
}

/// The views of one list.
#[derive(Default)]
pub(super) struct Views {
    by_id: HashMap<u64, Weak<View>>,
    announcements: u64,
    /// The list as it is, unless a change has been announced since.
    outline: Option<Arc<Outline>>,
    is_relisting: bool,
    wants_relist: bool,
}

/// It is made when it is first needed, since most scopes have no views.
#[derive(Default)]
pub(super) struct ViewsByList(Option<Box<ViewsOfEach>>);

#[derive(Default)]
struct ViewsOfEach {
    tools: Option<Views>,
    prompts: Option<Views>,
    resources: Option<Views>,
    events: Option<Views>,
}

impl ViewsOfEach {
    fn place_of(&mut self, list: List) -> &mut Option<Views> {
        match list {
            List::Tools => &mut self.tools,
            List::Prompts => &mut self.prompts,
            List::Resources => &mut self.resources,
            List::Events => &mut self.events,
        }
    }
}

impl ViewsByList {
    fn if_any(&mut self, list: List) -> Option<&mut Views> {
        self.0.as_mut()?.place_of(list).as_mut()
    }

    fn of(&mut self, list: List) -> &mut Views {
        let each = self.0.get_or_insert_default();
        each.place_of(list).get_or_insert_default()
    }
}

/// The views to judge, the announcements so far, and the list if it is known.
type Relist = (Vec<Arc<View>>, u64, Option<Arc<Outline>>);

impl Views {
    fn alive(&mut self) -> Vec<Arc<View>> {
        self.by_id.retain(|_, view| view.strong_count() > 0);
        self.by_id.values().filter_map(Weak::upgrade).collect()
    }
}

impl View {
    pub(super) fn has_baseline(&self) -> bool {
        self.baseline.lock().has_baseline()
    }
}

impl Scope {
    /// The view that these rights give, unless they show the whole list.
    pub(super) fn view(
        self: &Arc<Self>,
        list: List,
        rights: Option<&Arc<Rights>>,
    ) -> Option<Arc<View>> {
        let (rights, id) = rights.and_then(|rights| Some((rights, rights.view(list)?)))?;
        let mut state = self.state.lock();
        let views = state.views.of(list);
        if let Some(view) = views.by_id.get(&id).and_then(Weak::upgrade) {
            return Some(view);
        }
        if views.by_id.len().is_power_of_two() {
            views.alive();
        }
        // While no stream held the list, its changes were not announced.
        if views.by_id.values().all(|view| view.strong_count() == 0) {
            views.outline = None;
        }
        let catalog = &self.audience.settings.load().catalog;
        let baseline =
            (views.outline.as_ref()).and_then(|outline| catalog.part(outline, id).get().cloned());
        let needs_baseline = baseline.is_none();
        let baseline = ViewBaseline::new(baseline, views.announcements).into();
        let view = Arc::new(View {
            id,
            rights: rights.clone(),
            wakes: AtomicU64::new(0),
            baseline,
        });
        views.by_id.insert(id, Arc::downgrade(&view));
        if needs_baseline {
            self.request_relist(views, list);
        }
        Some(view)
    }

    /// Whether two views are known to show the same just now. `None` is the whole list.
    pub(super) fn show_the_same(&self, list: List, a: Option<&View>, b: Option<&View>) -> bool {
        let outline = self.state.lock().views.of(list).outline.clone();
        outline.is_some_and(|outline| self.seen(list, &outline, a) == self.seen(list, &outline, b))
    }

    /// Without a view, all of it.
    fn seen(&self, list: List, outline: &Outline, view: Option<&View>) -> PageFingerprints {
        let Some(view) = view else {
            return outline.seen(|_| true);
        };
        let part = self.audience.settings.load().catalog.part(outline, view.id);
        if let Some(known) = part.get() {
            return known.clone();
        }
        // Outside the cell, so that no other thread waits for it.
        let seen = outline.seen(|name| view.rights.allows(list, name));
        part.get_or_init(|| seen).clone()
    }

    pub(super) fn announce_to_views(self: &Arc<Self>, state: &mut State, list: List) {
        // Until someone has asked for the count of announcements, none can be missed from it.
        let Some(views) = state.views.if_any(list) else {
            return;
        };
        views.announcements += 1;
        views.outline = None;
        if !views.by_id.is_empty() {
            self.request_relist(views, list);
        }
    }

    /// The gateway itself shows a list differently now. No re-list would find that, so every view is woken.
    pub fn announce_to_all(self: &Arc<Self>, list: List) {
        self.overhear(Key::List(list));
        let mut state = self.state.lock();
        for view in state.views.of(list).alive() {
            view.wakes.fetch_add(1, SeqCst);
        }
        self.publish_to_views(list);
    }

    fn publish_to_views(&self, list: List) {
        let (inboxes, change) = (self.audience.inboxes, Change::bare(Key::List(list)));
        for thread in self.attachments.threads() {
            inboxes.publish(thread, self.id | PARTIAL, &change, clock::now());
        }
    }

    /// How many changes to a list have been announced.
    pub fn announcements(&self, list: List) -> u64 {
        self.state.lock().views.of(list).announcements
    }

    /// Notes the narrowed page that a client was served. `announcements` is the count from before it was asked for.
    pub fn served(
        self: &Arc<Self>,
        catalog: Catalog,
        cursor: Option<&str>,
        rights: &Rights,
        items: &[Box<RawValue>],
        announcements: u64,
    ) {
        let list = catalog.list();
        let page = digest::of_items(items.iter().map(AsRef::as_ref));
        let Some(id) = rights.view(list) else { return };
        let mut state = self.state.lock();
        let views = state.views.of(list);
        let Some(view) = views.by_id.get(&id).and_then(Weak::upgrade) else {
            return;
        };
        // An answer that was overtaken by its own correction would otherwise stand until the next change.
        if view
            .baseline
            .lock()
            .served(page_name(catalog, cursor), page)
            && views.announcements != announcements
        {
            self.announce_to_views(&mut state, list);
        }
    }

    fn request_relist(self: &Arc<Self>, views: &mut Views, list: List) {
        views.wants_relist = true;
        if !std::mem::replace(&mut views.is_relisting, true) {
            self.audience.control.spawn(self.clone().relist(list));
        }
    }

    async fn relist(self: Arc<Self>, list: List) {
        let (mut echoes, mut previous) = (0, None);
        while let Some((watching, before, known)) = self.next_relist(list) {
            let is_fetched = known.is_none();
            let outline = match known {
                None if echoes < MAX_ECHOES => self.fetch_outline(list).await,
                known => known,
            };
            let is_anyone_woken = self
                .judge_views(list, watching, outline.clone(), before)
                .await;
            let whole = outline.as_ref().map(|outline| outline.seen(|_| true));
            self.finish_relist(list, outline, before, is_anyone_woken);
            if is_fetched {
                echoes = if whole.is_some() && whole == previous {
                    echoes + 1
                } else {
                    0
                };
                previous = whole;
                tokio::time::sleep((PAUSE * (1 << echoes)).min(LONGEST_PAUSE)).await;
            }
        }
    }

    /// `None` ends the re-listing.
    fn next_relist(&self, list: List) -> Option<Relist> {
        let mut state = self.state.lock();
        let views = state.views.of(list);
        let mut watching = views.alive();
        views.is_relisting = std::mem::take(&mut views.wants_relist) && !watching.is_empty();
        if views.outline.is_some() {
            watching.retain(|view| !view.has_baseline());
        }
        (views.is_relisting).then(|| (watching, views.announcements, views.outline.clone()))
    }

    async fn fetch_outline(&self, list: List) -> Option<Arc<Outline>> {
        let listings = listenmux_runtime::timeout(RELIST_TIMEOUT, self.fetch_list(list))
            .await
            .ok()??;
        let payer = self.audience.upstream().account().cloned();
        Outline::of(&listings, payer).ok().map(Arc::new)
    }

    /// Shows each view its part of a re-list, and returns whether any is to be woken.
    async fn judge_views(
        self: &Arc<Self>,
        list: List,
        views: Vec<Arc<View>>,
        outline: Option<Arc<Outline>>,
        before: u64,
    ) -> bool {
        let (scope, after) = (self.clone(), self.announcements(list));
        let judge = move |view: &&Arc<View>| {
            let seen = (outline.as_ref()).map(|outline| scope.seen(list, outline, Some(view)));
            view.baseline.lock().relisted(seen, before, after)
        };
        let wake_those_due = move || {
            let due = Vec::from_iter(views.iter().filter(judge));
            due.iter()
                .for_each(|view| _ = view.wakes.fetch_add(1, SeqCst));
            !due.is_empty()
        };
        tokio::task::spawn_blocking(wake_those_due)
            .await
            .unwrap_or(true)
    }

    fn finish_relist(
        &self,
        list: List,
        outline: Option<Arc<Outline>>,
        before: u64,
        is_anyone_woken: bool,
    ) {
        let mut state = self.state.lock();
        let views = state.views.of(list);
        views.outline = outline.filter(|_| views.announcements == before);
        if is_anyone_woken {
            self.publish_to_views(list);
        }
        self.fingerprinted.notify_waiters();
    }
}
